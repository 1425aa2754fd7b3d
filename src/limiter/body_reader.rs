//! Which requests' bodies the limits need, and what they need of them.

use super::{Decision, Limiter, Verdict};
use crate::body::{BodyError, FieldName, Format};
use crate::identity::IdentityResult;
use crate::llm::{self, Endpoint, ModelCall};
use crate::policy::{Body, Limit, ReadBody, Request};
use crate::store::StoreHandle;

/// It borrows nothing, so that a large body can be parsed on another thread.
pub struct BodyReader {
    format: Result<Format, BodyError>,
    query: String,
    names: Vec<FieldName>,
    endpoint: Endpoint,
    /// Whether a limit on tokens or money may apply.
    is_metered: bool,
    /// Whether such a limit is enforced, so that the client expects a model API's errors.
    pub is_model_api: bool,
}

impl BodyReader {
    /// Set if the head alone shows that a body could not be read.
    pub fn error_in_head(&self) -> Option<&BodyError> {
        self.format.as_ref().err()
    }

    pub fn read(&self, body: &[u8]) -> Result<ReadBody, BodyError> {
        let format = if body.is_empty() { Ok(&Format::Other) } else { self.format.as_ref() };
        let mut fields = format.map_err(Clone::clone)?.read(body, &self.query, &self.names)?;
        self.endpoint.add_model(&mut fields);
        let is_call = self.is_metered && !body.is_empty();
        Ok(ReadBody { call: is_call.then(|| ModelCall::of(&fields, &self.endpoint)), fields })
    }
}

impl Limiter {
    /// `None` if no limit that may apply to this head reads the body.
    pub fn body_reader(
        &self,
        request: &Request<'_>,
        identity: &IdentityResult,
    ) -> Option<BodyReader> {
        let (mut names, mut limits) = (Vec::new(), Vec::<&Limit>::new());
        for caller in
            identity.callers.iter().filter(|caller| !self.policy.exempt.contains(caller.ip))
        {
            let may_apply = |limit: &&Limit| limit.reads_body() && limit.may_apply(request, caller);
            limits.extend(self.policy.candidates(request, caller).filter(may_apply));
        }
        let is_metered = limits.iter().any(|limit| limit.unit.is_metered());
        let for_estimate = is_metered.then(|| llm::FIELDS.all()).into_iter().flatten();
        for name in limits.iter().flat_map(|limit| &limit.body_fields).chain(for_estimate) {
            if !names.contains(name) {
                names.push(name.clone());
            }
        }

        let mut metered = limits.iter().filter(|limit| limit.unit.is_metered());
        (!names.is_empty()).then(|| BodyReader {
            format: Format::of(request.headers),
            query: request.query.into(),
            endpoint: Endpoint::of(request.path().readings()),
            is_metered,
            is_model_api: metered.any(|limit| limit.is_enforced()),
            names,
        })
    }

    /// Refuses a request whose body is still to come, if that takes no call to Redis. Otherwise it
    /// gives the identity back, and has spent nothing.
    pub async fn check_head(
        &self,
        store: &StoreHandle,
        request: Request<'_>,
        identity: IdentityResult,
    ) -> Result<IdentityResult, Decision<'_>> {
        let selection = self.select(&request.with_body(Body::Pending), &identity);
        let mut enforced = selection.charges.iter().filter(|charge| charge.check.enforced);
        if selection.denial.is_none()
            && !enforced.any(|charge| store.is_known_to_refuse(&charge.check))
        {
            return Ok(identity);
        }
        // The charge starts any ban. It can still pass, if the limit has had time to refill.
        let mut decision = self.prepare(selection, identity);
        self.charge(store, &mut decision).await;
        if let Verdict::Admit { .. } = decision.verdict {
            decision.cancel();
            return Ok(decision.identity);
        }
        Err(decision)
    }
}
