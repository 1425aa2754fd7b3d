//! What an instance decides by itself: repeat refusals, unshared limits, and everything in an outage.

use smallvec::SmallVec;

use super::Shared;
use super::heard::Recall;
use super::tab::{Group, Tab};
use crate::algorithm::{Answer, Check, OnFailure, Outcome, Portion, Scope, Share, Timestamp};
use crate::store::receipt::Via;

impl Shared {
    /// Gives the refusals that need no asking. Returns the other checks that may well refuse too.
    pub(super) fn refuse_unasked(&self, tab: &mut Tab<'_>, now: Timestamp) -> Group {
        let mut doubtful = Group::new();
        for nth in tab.select(|_, check| check.enforced && check.scope == Scope::Shared) {
            let check = &tab.checks[nth];
            if check.is_slot() {
                // This instance alone may hold them all.
                let here = Some(self.local.peek(check, now)).filter(|it| it.wait.is_some());
                if let Some(refusal) = here.or_else(|| self.crowded.recall(check, now)) {
                    tab.answer(nth, refusal);
                }
                continue;
            }
            match self.heard.recall(check, now) {
                Recall::Refused(outcome) => tab.answer(nth, outcome),
                Recall::Doubtful => doubtful.push(nth),
                Recall::Nothing => {}
            }
        }
        doubtful
    }

    pub(super) fn charge_unshared(&self, tab: &mut Tab<'_>, now: Timestamp) {
        let unshared = tab.select(|_, check| check.scope != Scope::Shared);
        if !unshared.is_empty() {
            self.charge_here(tab, unshared.into_iter().map(|nth| (nth, true)), now);
        }
    }

    /// The checks that stay with this instance's share a moment after an outage. Redis would hand
    /// out again what the fleet has admitted and not yet told it of.
    pub(super) fn held_back(&self, tab: &Tab<'_>, now: Timestamp) -> Group {
        if !(self.ledger.is_catching_up(now) && tab.admits()) {
            return Group::new();
        }
        let in_use =
            |Portion { check, .. }| self.local.peek(&check, now).remaining < check.quota.capacity();
        tab.select(|_, check| {
            (check.scope, check.on_failure) == (Scope::Shared, OnFailure::Local)
                && !check.is_slot()
                && self.fleet.share().of(check).is_some_and(in_use)
        })
    }

    /// Decides each check as its `on_failure` says. With each goes whether Redis is owed it.
    pub(super) fn fall_back(&self, tab: &mut Tab<'_>, stranded: &[(usize, bool)], now: Timestamp) {
        let checks = tab.checks;
        for &(nth, _) in stranded {
            self.health.fell_back(checks[nth].on_failure);
            if checks[nth].on_failure == OnFailure::Closed && checks[nth].enforced {
                tab.answers[nth] = Answer::Unavailable;
            }
        }
        let local = stranded.iter().filter(|&&(nth, _)| checks[nth].on_failure == OnFailure::Local);
        self.charge_here(tab, local.copied(), now);
    }

    /// Counts a further cost that Redis could not be told of.
    pub(super) fn add_unheard(&self, check: &Check, units: u64, now: Timestamp) {
        if let Some(portion) = self.portion(check, now) {
            self.local.add(&portion.check, units.saturating_mul(portion.scale), now);
            self.ledger.owe(self, check, units, now);
        }
    }

    fn charge_here(
        &self,
        tab: &mut Tab<'_>,
        group: impl Iterator<Item = (usize, bool)>,
        now: Timestamp,
    ) {
        let mut portions = SmallVec::<[(usize, bool, Portion); 2]>::new();
        for (nth, owed) in group {
            let check = &tab.checks[nth];
            let Some(portion) = self.portion(check, now) else {
                tab.answer(nth, Share::nothing(check, now));
                continue;
            };
            if portion.ration.is_some_and(|it| it.opens(self.rationed_since(check, now), now) > now)
            {
                // The caller has not overspent, so this starts no ban.
                let outcome = self.local.peek(&portion.check, now);
                let outcome = Outcome { wait: Some(outcome.wait.unwrap_or_default()), ..outcome };
                tab.answer(nth, self.rationed(check, &portion, outcome, now));
            } else {
                portions.push((nth, owed, portion));
            }
        }
        let checks: SmallVec<[Check; 2]> =
            portions.iter().map(|(.., portion)| portion.check.clone()).collect();
        let answers = self.local.decide(&checks, tab.admits(), now);
        for ((nth, _, portion), outcome) in
            portions.iter().zip(answers.iter().filter_map(|it| it.outcome()))
        {
            tab.answer(*nth, self.rationed(&tab.checks[*nth], portion, outcome, now));
        }
        if tab.admits() {
            for (nth, owed, portion) in portions {
                let whole = tab.checks[nth].scope == Scope::Local;
                tab.spent(
                    nth,
                    if whole {
                        Via::Memory
                    } else {
                        Via::Share { portion: Box::new(portion), owed }
                    },
                );
            }
        }
    }

    /// `outcome` as the caller is told it: in its units, and with any wait for the ration.
    fn rationed(
        &self,
        check: &Check,
        portion: &Portion,
        outcome: Outcome,
        now: Timestamp,
    ) -> Outcome {
        let mut outcome = portion.unscale(outcome);
        if let Some(ration) = portion.ration {
            let since = self.rationed_since(check, now);
            if outcome.wait.is_some() {
                outcome = ration.refusal(outcome, since, now);
            }
            self.arrivals.keep(check, ration, since, outcome, now);
        }
        outcome
    }

    fn rationed_since(&self, check: &Check, now: Timestamp) -> Timestamp {
        let outage = self.health.out_since().filter(|_| check.scope == Scope::Shared);
        outage.unwrap_or_else(|| self.arrivals.first(check, now))
    }

    /// This instance's part of a check. A shared limit carries on from what Redis last said of it.
    pub(super) fn portion(&self, check: &Check, now: Timestamp) -> Option<Portion> {
        let share = if check.scope == Scope::Local { Share::WHOLE } else { self.fleet.share() };
        let portion = share.of(check)?;
        if let Some(usage) =
            (check.scope == Scope::Shared).then(|| self.heard.usage(check, now)).flatten()
        {
            self.local.adopt(&portion.check, usage, now);
        }
        Some(portion)
    }
}
