//! How many instances are alive, which limits each has, and which of them this is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::algorithm::{LimitId, Share, Timestamp};

/// How long an instance is still counted after its last heartbeat.
pub const MEMBER_LIFETIME: Duration = Duration::from_secs(10);
/// The others need a moment to be listed again after an outage, or to load a limit that is new, so
/// the count does not fall at once.
const REJOIN_GRACE: Duration = Duration::from_secs(3);

/// The hashes of an instance's limits.
pub type LimitHashes = BTreeSet<[u8; 8]>;

/// How far an instance has come in catching up after an outage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Redis has lost its data, and this instance is sending the last replies that it had.
    Restoring,
    /// It is sending what it admitted or refunded by itself.
    Flushing,
    #[default]
    Ready,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: String,
    /// By Redis's clock.
    pub last_heartbeat: Timestamp,
    pub phase: Phase,
    /// `None` if it has the same as this instance, or is of a release that does not say.
    pub limits: Option<Arc<LimitHashes>>,
}

impl Member {
    fn has(&self, limit: &[u8; 8]) -> bool {
        self.limits.as_ref().is_none_or(|limits| limits.contains(limit))
    }
}

#[derive(Clone, Debug)]
pub struct HeartbeatReply {
    /// By Redis's clock.
    pub now: Timestamp,
    /// Whether Redis still had this instance's previous heartbeat.
    pub was_listed: bool,
    pub members: Vec<Member>,
    /// Those that the heartbeat announced.
    pub own_limits: LimitHashes,
}

pub struct Membership {
    id: String,
    share: Share,
    /// Each is among the instances that have the limit.
    limit_shares: BTreeMap<[u8; 8], Share>,
    /// `None` until the first heartbeat has got through or failed.
    may_shrink_at: Option<Timestamp>,
}

impl Membership {
    pub fn new(id: String, share: Share) -> Self {
        Self { id, share, limit_shares: BTreeMap::new(), may_shrink_at: None }
    }

    /// During an outage, this stays what it last was.
    pub fn share(&self) -> Share {
        self.share
    }

    /// Until a heartbeat has told otherwise, every instance is taken to have the limit.
    pub fn share_of(&self, limit: &LimitId) -> Share {
        self.limit_shares.get(&limit.hash()).copied().unwrap_or(self.share)
    }

    pub fn others<'r>(&self, reply: &'r HeartbeatReply) -> impl Iterator<Item = &'r Member> {
        reply.members.iter().filter(|member| member.id != self.id)
    }

    pub fn on_heartbeat(&mut self, reply: Option<&HeartbeatReply>, now: Timestamp) {
        let is_first = self.may_shrink_at.is_none();
        let may_shrink_at = self.may_shrink_at.get_or_insert(now);
        let is_known = |limit| self.limit_shares.contains_key(limit);
        let others_may_be_missing = match reply {
            None => true,
            Some(_) if is_first => false,
            Some(reply) => !reply.was_listed || !reply.own_limits.iter().all(is_known),
        };
        if others_may_be_missing {
            *may_shrink_at = now + REJOIN_GRACE;
        }
        let may_shrink = now >= *may_shrink_at;
        let Some(reply) = reply else { return };

        let next = |old: Share, new: Share| {
            if new.instances >= old.instances || may_shrink { new } else { old }
        };
        self.share = next(self.share, self.share_among(self.others(reply)));
        let limit_share = |limit: &[u8; 8]| {
            let old = self.limit_shares.get(limit).copied().unwrap_or(self.share);
            let new = self.share_among(self.others(reply).filter(|other| other.has(limit)));
            (*limit, next(old, new))
        };
        self.limit_shares = reply.own_limits.iter().map(limit_share).collect();
    }

    fn share_among<'r>(&self, others: impl Iterator<Item = &'r Member>) -> Share {
        others.fold(Share::WHOLE, |share, other| Share {
            rank: share.rank + u32::from(other.id < self.id),
            instances: share.instances + 1,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::algorithm::Algorithm;

    fn limit(name: &str) -> Arc<LimitId> {
        LimitId::new(name, Algorithm::TokenBucket)
    }

    fn hashes(names: &str) -> LimitHashes {
        names.split(' ').map(|name| limit(name).hash()).collect()
    }

    fn hear(membership: &mut Membership, second: u64, own: &str, others: &[(&str, Option<&str>)]) {
        let now = Timestamp::EPOCH + Duration::from_secs(second);
        let member = |&(id, limits): &(&str, Option<&str>)| Member {
            id: id.into(),
            last_heartbeat: now,
            phase: Phase::Ready,
            limits: limits.map(|names| Arc::new(hashes(names))),
        };
        let members = others.iter().map(member).collect();
        let reply = HeartbeatReply { now, was_listed: true, members, own_limits: hashes(own) };
        membership.on_heartbeat(Some(&reply), now);
    }

    #[test]
    fn a_limit_divides_among_those_who_have_it_or_do_not_say() {
        let mut membership = Membership::new("b".into(), Share::WHOLE);
        hear(&mut membership, 0, "api login", &[("a", Some("api jobs")), ("c", None)]);
        assert_eq!(membership.share_of(&limit("api")), Share { rank: 1, instances: 3 });
        assert_eq!(membership.share_of(&limit("login")), Share { rank: 0, instances: 2 });
        assert_eq!(membership.share().instances, 3);
    }

    #[test]
    fn the_others_get_a_moment_to_load_a_new_limit() {
        let mut membership = Membership::new("b".into(), Share::WHOLE);
        hear(&mut membership, 0, "api", &[("a", None)]);
        for (second, instances) in [(10, 2), (12, 2), (13, 1)] {
            hear(&mut membership, second, "api new", &[("a", Some("api"))]);
            assert_eq!(membership.share_of(&limit("new")).instances, instances, "at {second} s");
        }
    }
}
