//! A charge whose call timed out, so that the request was decided here.
//!
//! A frozen Redis runs that call once it thaws, whatever became of the request. Its late answer says
//! what it charged, and the ledger makes up the difference.

use std::sync::Arc;

use super::{Owed, Refund};
use crate::algorithm::{Check, Timestamp};
use crate::clock;
use crate::store::redis::Shared;
use crate::store::redis::failure::{Late, Miss};
use crate::store::redis::tab::Group;

pub struct Doubt {
    /// Among the request's checks.
    pub position: usize,
    check: Check,
    late: Late,
    /// Among the call's checks, of which `enforced` says whether each could refuse it.
    nth: usize,
    enforced: Arc<[bool]>,
}

enum Verdict {
    Charged { mark: Timestamp },
    NotCharged,
}

impl Doubt {
    /// One for each of the call's rates. Slots mend by their leases.
    pub fn about(checks: &[Check], call: &Group, late: &Late) -> Vec<Self> {
        let enforced: Arc<[bool]> = call.iter().map(|&nth| checks[nth].enforced).collect();
        let doubt = |(nth, &position): (usize, &usize)| {
            let check = checks[position].clone();
            Self { position, check, late: late.clone(), nth, enforced: enforced.clone() }
        };
        let matters = |Self { check, .. }: &Self| check.cost > 0 && !check.is_slot();
        call.iter().enumerate().map(doubt).filter(matters).collect()
    }

    /// Sees to it that of the up-front charge, Redis ends up with what the request's `cost` covers.
    pub fn resolve(self, shared: Arc<Shared>, cost: u64) {
        tokio::spawn(async move {
            let (verdict, check) = (self.verdict().await, self.check);
            match verdict {
                Some(Verdict::Charged { mark }) if cost < check.cost => {
                    shared.ledger.give_back(Refund { units: check.cost - cost, check, mark });
                }
                Some(Verdict::NotCharged) => {
                    let owed = Owed { admitted: cost.min(check.cost), ..Owed::default() };
                    shared.ledger.owe(&shared, &check, owed, clock::now());
                }
                Some(Verdict::Charged { .. }) | None => {}
            }
        });
    }

    async fn verdict(&self) -> Option<Verdict> {
        let outcomes = match self.late.clone().answer().await {
            Ok(reply) => reply.outcomes,
            Err(Miss::Lost) => return None,
            Err(_) => return Some(Verdict::NotCharged),
        };
        let own = (*outcomes.get(self.nth)?)?;
        let waits = outcomes.iter().map(|outcome| outcome.and_then(|outcome| outcome.wait));
        let refused =
            waits.zip(&*self.enforced).any(|(wait, &enforced)| enforced && wait.is_some());
        Some(match own.wait {
            None if !refused => Verdict::Charged { mark: own.reset },
            _ => Verdict::NotCharged,
        })
    }
}
