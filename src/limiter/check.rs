//! The limiter itself.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::{HeaderMap, Response};

use super::multi_identity::select_for_all;
use super::response::ProblemBodyCache;
use super::select::select;
use super::tracking::Tracker;
use super::verdict::verdict;
use super::{
    ClientHints, Decision, Denial, Page, Problem, ResponseStyle, RuntimeOverrides, Selection,
    Templates, Verdict,
};
use crate::algorithm::Timestamp;
use crate::identity::{IdentityResolver, IdentityResult};
use crate::policy::{Caller, Policy, Request};
use crate::store::{MemoryStore, Reservation, StoreHandle};

/// One config's limits. The counts are in a store, so they outlive it.
pub struct Limiter {
    pub policy: Policy,
    pub identity: IdentityResolver,
    pub overrides: RuntimeOverrides,
    pub style: ResponseStyle,
    pub templates: Templates,
    pub tracker: Arc<Tracker>,
    bodies: ProblemBodyCache,
}

impl Limiter {
    pub fn new(
        policy: Policy,
        identity: IdentityResolver,
        style: ResponseStyle,
        templates: Templates,
    ) -> Self {
        let bodies = ProblemBodyCache::new(style.documentation.clone());
        let (overrides, tracker) = (RuntimeOverrides::new(&policy, None), Arc::default());
        Self { policy, identity, overrides, style, templates, tracker, bodies }
    }

    /// For a reload: keeps the overrides, the adaptive factors, the cached keys and unsaved usage.
    pub fn inherit(&mut self, old: &Self) {
        self.identity.inherit(&old.identity);
        self.tracker = old.tracker.clone();
        self.overrides = RuntimeOverrides::new(&self.policy, Some((&old.policy, &old.overrides)));
    }

    /// Decides a request, and charges it if it is admitted.
    pub fn check<'p, 's>(
        &'p self,
        store: &'s StoreHandle,
        request: &Request<'_>,
        identity: IdentityResult,
    ) -> impl Future<Output = Decision<'p>> + use<'p, 's> {
        let mut decision = self.prepare(self.select(request, &identity), identity);
        async move {
            self.charge(store, &mut decision).await;
            decision
        }
    }

    /// The second half of [`Self::check`].
    pub async fn charge<'p>(&'p self, store: &StoreHandle, decision: &mut Decision<'p>) {
        if let Verdict::Admit { .. } = decision.verdict {
            let started = Instant::now();
            decision.reservation.charge(store, None).await;
            decision.store_time = started.elapsed();
            decision.verdict = verdict(&self.policy, decision.reservation.charges());
            if self.policy.tracks_usage {
                decision.track(&self.tracker);
            }
        }
    }

    /// The same for a replay, which has a store and a clock of its own.
    pub fn check_at(
        &self,
        memory: &MemoryStore,
        request: &Request<'_>,
        identity: IdentityResult,
        now: Timestamp,
    ) -> Decision<'_> {
        let mut decision = self.prepare(self.select(request, &identity), identity);
        if let Verdict::Admit { .. } = decision.verdict {
            decision.reservation.charge_at(memory, now);
            decision.verdict = verdict(&self.policy, decision.reservation.charges());
        }
        decision
    }

    pub fn identify<'a>(
        &'a self,
        headers: &'a HeaderMap,
        peer: IpAddr,
    ) -> impl Future<Output = IdentityResult> {
        self.identity.identify(peer, headers, &self.policy)
    }

    /// What a request would be charged. This spends nothing.
    #[inline]
    pub fn select(&self, request: &Request<'_>, identity: &IdentityResult) -> Selection<'_> {
        // A blocked key is refused whether or not it is a valid one.
        if self.overrides.blocks_any(|| self.identity.presented_keys(request.headers)) {
            return Selection::denied(Denial::Caller);
        }
        let select = || select_for_all(&self.policy, &self.overrides, request, &identity.callers);
        let Some(why) = identity.skipped else { return select() };
        match select() {
            // Whoever is blocked hears that, and is not asked to try again.
            blocked @ Selection { denial: Some(Denial::Caller), .. } => blocked,
            _ => Selection::denied(Denial::Unverified(why)),
        }
    }

    /// The same, as if `caller` were the only one that its credentials name.
    pub fn select_for(&self, request: &Request<'_>, caller: &Caller) -> Selection<'_> {
        select(&self.policy, &self.overrides, request, caller)
    }

    /// `headers` may have anything in it. Only its memory is used.
    pub fn respond(
        &self,
        problem: &Problem<'_>,
        hints: &ClientHints,
        page: Option<Page>,
        headers: HeaderMap,
    ) -> Response<Bytes> {
        problem.response(headers, &self.style, hints, page, || self.bodies.of(problem))
    }

    /// The first half of [`Self::check`]. It spends nothing.
    pub fn prepare<'p>(
        &'p self,
        selection: Selection<'p>,
        identity: IdentityResult,
    ) -> Decision<'p> {
        let Selection { denial, charges, would_deny, denied_caller, is_metered, uncounted } =
            selection;
        Decision {
            verdict: denial
                .map_or(Verdict::Admit { info: None, delay: Duration::ZERO }, Verdict::Deny),
            reservation: Reservation::new(charges),
            policy: &self.policy,
            identity,
            would_deny,
            denied_caller,
            is_metered,
            uncounted,
            pending_usage: None,
            store_time: Duration::ZERO,
        }
    }
}
