//! Which server holds which keys: one for good, the one that the sentinels name, or by hash slot.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use futures_util::future::select_ok;
use parking_lot::Mutex;
use redis::{Cmd, ConnectionAddr, FromRedisValue, Value, cmd};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use crate::store::redis::error::Misconfigured;
use crate::store::redis::health::Health;
use crate::store::redis::{ConnectionError, Servers, Settings, script};

const POLL: Duration = Duration::from_millis(500);
/// Between looks, however many redirects ask for one.
const MIN_POLL: Duration = Duration::from_millis(50);
/// How long one server has to answer before the next is asked as well.
const STAGGER: Duration = Duration::from_millis(100);
/// Finds a tag on any node with 1% of the hash slots. The search holds up a worker's requests.
const MAX_GUESSES: u32 = 1024;

#[derive(Default, PartialEq)]
pub struct HashSlotMap {
    nodes: Vec<ConnectionAddr>,
    /// In order. Empty unless it is a cluster.
    ranges: Vec<HashSlotRange>,
}

#[derive(PartialEq)]
struct HashSlotRange {
    hash_slots: RangeInclusive<u16>,
    /// The owner's position among the map's nodes.
    node: usize,
}

impl HashSlotMap {
    fn single(address: ConnectionAddr) -> Self {
        Self { nodes: vec![address], ranges: Vec::new() }
    }

    fn cluster(mut owners: Vec<(RangeInclusive<u16>, ConnectionAddr)>) -> Self {
        owners.sort_unstable_by_key(|(hash_slots, _)| *hash_slots.start());

        let mut map = Self::default();
        for (hash_slots, address) in owners {
            let known = map.nodes.iter().position(|node| *node == address);
            map.ranges.push(HashSlotRange { hash_slots, node: known.unwrap_or(map.nodes.len()) });
            if known.is_none() {
                map.nodes.push(address);
            }
        }
        map
    }

    pub fn nodes(&self) -> &[ConnectionAddr] {
        &self.nodes
    }

    /// A hash tag whose keys `node` holds. Any, if it holds next to none.
    pub fn tag_on(&self, node: &ConnectionAddr) -> String {
        let is_held =
            |tag: &String| self.node(script::hash_slot_of_tag(tag.as_bytes())) == Some(node);
        (0..MAX_GUESSES).map(|n| n.to_string()).find(is_held).unwrap_or_else(|| "0".into())
    }

    pub fn node(&self, hash_slot: u16) -> Option<&ConnectionAddr> {
        if self.ranges.is_empty() {
            return self.nodes.first();
        }
        let position = self.ranges.partition_point(|range| *range.hash_slots.end() < hash_slot);
        let range =
            self.ranges.get(position).filter(|range| range.hash_slots.contains(&hash_slot))?;
        self.nodes.get(range.node)
    }
}

pub struct Topology {
    map: ArcSwap<HashSlotMap>,
    refresh_requested: Notify,
    is_sharded: AtomicBool,
    discovery: Arc<Discovery>,
}

impl Topology {
    pub fn new(settings: &Settings) -> Self {
        let map = match &settings.servers {
            Servers::Single(address) => HashSlotMap::single(address.clone()),
            _ => HashSlotMap::default(),
        };
        Self {
            map: ArcSwap::from_pointee(map),
            refresh_requested: Notify::new(),
            is_sharded: settings.is_cluster().into(),
            discovery: Arc::new(Discovery { settings: settings.clone(), open: Mutex::default() }),
        }
    }

    pub fn map(&self) -> Guard<Arc<HashSlotMap>> {
        self.map.load()
    }

    /// Whether all the keys of a call have to be in one hash slot.
    pub fn is_sharded(&self) -> bool {
        self.is_sharded.load(Relaxed)
    }

    pub fn set_sharded(&self) {
        self.is_sharded.store(true, Relaxed);
    }

    /// Asks for a fresh look.
    pub fn request_refresh(&self) {
        self.refresh_requested.notify_one();
    }

    /// Keeps the map up to date. While nobody can say, the last one stands.
    pub async fn follow(&self, health: &Health) {
        if let Servers::Single(_) = self.discovery.settings.servers {
            return;
        }
        let (mut outage, mut is_requested) = (None, false);
        loop {
            match self.refresh(is_requested).await {
                Err(error) if self.map().nodes.is_empty() => {
                    _ = outage.insert(health.on_failure(&error))
                }
                _ => drop(outage.take()),
            }
            sleep(MIN_POLL).await;
            is_requested = timeout(POLL, self.refresh_requested.notified()).await.is_ok();
        }
    }

    pub async fn refresh(&self, is_requested: bool) -> Result<(), ConnectionError> {
        let servers = &self.discovery.settings.servers;
        let mut addresses = match servers {
            Servers::Single(_) => return Ok(()),
            Servers::Sentinel { .. } => Vec::new(),
            Servers::Cluster(_) => self.map().nodes.clone(),
        };
        if is_requested {
            // A node that is cut off from the rest should not be the only one that we hear.
            fastrand::shuffle(&mut addresses);
        }
        for seed in servers.seeds() {
            if !addresses.contains(seed) {
                addresses.push(seed.clone());
            }
        }
        self.discovery.open.lock().retain(|(address, _)| addresses.contains(address));

        let ask = |(address, nth)| {
            let discovery = self.discovery.clone();
            Box::pin(async move {
                sleep(STAGGER * nth).await;
                // In a task of its own, a slow server's connection still opens and can be kept.
                let asked = tokio::spawn(async move { discovery.map_from(&address).await });
                asked.await.unwrap_or(Err(ConnectionError::NoPrimary))
            })
        };
        let (map, _) = select_ok(addresses.into_iter().zip(0..).map(ask)).await?;
        if **self.map() != map {
            self.map.store(Arc::new(map));
        }
        Ok(())
    }
}

/// Asks sentinels and Cluster nodes for the map, over connections that it keeps open.
struct Discovery {
    settings: Settings,
    open: Mutex<Vec<(ConnectionAddr, Connection)>>,
}

impl Discovery {
    async fn map_from(&self, address: &ConnectionAddr) -> Result<HashSlotMap, ConnectionError> {
        let Servers::Sentinel { master, .. } = &self.settings.servers else {
            return cluster_map(
                address,
                &self.ask::<Vec<_>>(address, cmd("CLUSTER").arg("SLOTS")).await?,
            );
        };
        let mut command = cmd("SENTINEL");
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
        let primary: Option<(String, u16)> = self.ask(address, &command).await?;
        let (host, port) = primary.ok_or(Misconfigured::UnknownMaster)?;
        Ok(HashSlotMap::single(with_host_port(address, &host, port)))
    }

    async fn ask<T: FromRedisValue>(
        &self,
        address: &ConnectionAddr,
        command: &Cmd,
    ) -> Result<T, ConnectionError> {
        let kept = self.open.lock().extract_if(.., |(own, _)| own == address).next();
        let mut connection = match kept {
            Some((_, connection)) => connection,
            None => Connection::dial(&self.settings, address).await?,
        };
        let answer = connection.run(&self.settings, command).await?;
        self.open.lock().push((address.clone(), connection));
        Ok(answer)
    }
}

/// From the reply of `node` to `CLUSTER SLOTS`.
fn cluster_map(node: &ConnectionAddr, rows: &[Vec<Value>]) -> Result<HashSlotMap, ConnectionError> {
    let owner = |row: &Vec<Value>| {
        let [first, last, Value::Array(primary), ..] = &row[..] else { return None };
        let host = Option::<String>::from_redis_value_ref(primary.first()?).ok()?;
        let number = |value| u16::from_redis_value_ref(value).ok();
        let address = with_host_port(node, &host.unwrap_or_default(), number(primary.get(1)?)?);
        Some((number(first)?..=number(last)?, address))
    };
    let owners: Vec<_> =
        rows.iter().map(owner).collect::<Option<_>>().ok_or(ConnectionError::Garbled)?;
    if owners.is_empty() {
        Err(ConnectionError::NoPrimary)
    } else {
        Ok(HashSlotMap::cluster(owners))
    }
}

/// A server that `known` has named: reached the same way, and on the same host if it named none.
pub fn with_host_port(known: &ConnectionAddr, host: &str, port: u16) -> ConnectionAddr {
    let mut address = known.clone();
    match &mut address {
        ConnectionAddr::Tcp(own_host, own_port)
        | ConnectionAddr::TcpTls { host: own_host, port: own_port, .. } => {
            if !host.is_empty() {
                *own_host = host.into();
            }
            *own_port = port;
            address
        }
        _ => ConnectionAddr::Tcp(host.into(), port),
    }
}
