//! Tells the fleet that this instance is alive and how it is, and learns the same of the others.

use std::collections::HashMap;
use std::sync::{Arc, Once};
use std::time::Duration;

use redis::cmd;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use tracing::{info, warn};

use super::RedisHandle;
use crate::algorithm::Timestamp;
use crate::clock;
use crate::store::redis::fallback::{HeartbeatReply, LimitHashes, MEMBER_LIFETIME, Member, Phase};
use crate::store::redis::{CallError, Unavailable};

const SCRIPT: &str = include_str!("../../../../lua/heartbeat.lua");
const READ_REPORTS: &str = "return { redis.call('TIME')[1], redis.call('HGETALL', KEYS[1]) }";

type ById = HashMap<String, String>;
type ScriptReply = (u64, bool, Vec<(String, u64)>, ById, ById, HashMap<String, Vec<u8>>);

/// What another instance said with its last heartbeat.
pub struct InstanceReport {
    pub id: String,
    pub text: String,
    pub age: Duration,
}

impl RedisHandle {
    /// Sends a heartbeat if one is due, and returns how long it took. An instance that `is_leaving`
    /// is no longer counted. `report` may give nothing, if it has been sent lately.
    pub async fn heartbeat(
        &self,
        name: &str,
        is_leaving: bool,
        limits: impl Iterator<Item = [u8; 8]>,
        report: impl FnOnce() -> Option<String>,
    ) -> Option<Duration> {
        let fallback = &self.store.fallback;
        let phase = fallback.start_heartbeat(clock::now())?;
        let (report, before, sent) = (report(), fallback.share().instances, Instant::now());
        let report = report.as_deref().map(|report| (report, name));
        let result = self.send_heartbeat(!is_leaving, phase, limits.collect(), report).await;
        let took = sent.elapsed();
        fallback.on_heartbeat(result.as_ref().ok(), clock::now());

        let instances = fallback.share().instances;
        if instances != before {
            info!(instances, "the fleet's size has changed");
            self.store.transport.health.fleet_instances.set(instances.into());
        }
        match &result {
            Ok(_) => self.store.fleet_size.lock().update(instances, Instant::now()),
            Err(CallError::Failed(cause)) if cause.is_rejection() => {
                static WARNING: Once = Once::new();
                WARNING.call_once(|| warn!(%cause, "cannot count the fleet's instances"));
            }
            Err(_) => {}
        }
        result.is_ok().then_some(took)
    }

    /// The last word before a stop. Failing that, the others notice by themselves.
    pub async fn leave(&self) {
        let _ = self.send_heartbeat(false, Phase::Ready, LimitHashes::new(), Some(("", ""))).await;
    }

    pub fn fleet_size(&self) -> u32 {
        self.store.fallback.share().instances
    }

    pub async fn reports_of_others(&self) -> Result<Vec<InstanceReport>, Unavailable> {
        let mut reports = self.read_others("reports").await?;
        reports.retain(|report| report.age < MEMBER_LIFETIME);
        Ok(reports)
    }

    /// Those that fell silent without leaving, and have not been replaced. The text is the name.
    pub async fn missing_instances(&self) -> Result<Vec<InstanceReport>, Unavailable> {
        let mut roster = self.read_others("roster").await?;
        roster.retain(|entry| entry.age >= MEMBER_LIFETIME);
        Ok(roster)
    }

    pub async fn dismiss(&self, id: &str) -> Result<(), Unavailable> {
        Ok(self.fleet_query(cmd("HDEL").arg(self.fleet_key("roster")).arg(id)).await?)
    }

    async fn read_others(&self, hash: &str) -> Result<Vec<InstanceReport>, Unavailable> {
        let mut command = cmd("EVAL");
        command.arg(READ_REPORTS).arg(1).arg(self.fleet_key(hash));
        let (seconds, reports): (u64, HashMap<String, String>) = self.fleet_query(&command).await?;

        let read = |(id, stored): (&String, &String)| {
            let (times, text) = stored.split_once(' ')?;
            let written = Duration::from_millis(times.rsplit(':').next()?.parse().ok()?);
            let age = Duration::from_secs(seconds).saturating_sub(written);
            Some(InstanceReport { id: id.clone(), text: text.into(), age })
        };
        let others = reports.iter().filter(|(id, _)| **id != self.store.id);
        Ok(others.filter_map(read).collect())
    }

    async fn send_heartbeat(
        &self,
        is_listed: bool,
        phase: Phase,
        own_limits: LimitHashes,
        report_and_name: Option<(&str, &str)>,
    ) -> Result<HeartbeatReply, CallError> {
        let phase = match phase {
            Phase::Restoring => "restoring",
            Phase::Flushing => "flushing",
            Phase::Ready => "",
        };
        let list: Vec<u8> = own_limits.iter().flatten().copied().collect();
        let hash = Sha256::digest(&list);
        let list_name = format!("{:016x}", u64::from_be_bytes(std::array::from_fn(|i| hash[i])));

        let keys = ["instances", "phases", "reports", "list-names", "limit-lists", "roster"]
            .map(|name| self.fleet_key(name));
        let mut command = cmd("EVAL");
        command.arg(SCRIPT).arg(keys.len()).arg(&keys).arg(&self.store.id);
        command.arg(MEMBER_LIFETIME.as_millis() as u64).arg(is_listed).arg(phase);
        command.arg(list_name).arg(list).arg(report_and_name);
        let (now, was_listed, listed, phases, list_names, lists): ScriptReply =
            self.fleet_query(&command).await?;

        let read = |list: Vec<u8>| Arc::new(list.as_chunks().0.iter().copied().collect());
        let lists: HashMap<String, Arc<LimitHashes>> =
            lists.into_iter().map(|(name, list)| (name, read(list))).collect();
        let from_millis = |millis| Timestamp::EPOCH + Duration::from_millis(millis);
        let member = |(id, expires)| {
            let phase = match phases.get(&id).map(String::as_str) {
                Some("restoring") => Phase::Restoring,
                Some("flushing") => Phase::Flushing,
                _ => Phase::Ready,
            };
            let limits = list_names.get(&id).and_then(|name| lists.get(name)).cloned();
            Member { id, last_heartbeat: from_millis(expires) - MEMBER_LIFETIME, phase, limits }
        };
        let members = listed.into_iter().map(member).collect();
        Ok(HeartbeatReply { now: from_millis(now), was_listed, members, own_limits })
    }
}
