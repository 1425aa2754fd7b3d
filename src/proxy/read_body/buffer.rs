//! Collects one body.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;
use tokio::time::{Instant, timeout};

use crate::body::BodyError;
use crate::proxy::body_budget::{BodyBudget, BudgetGuard};
use crate::proxy::upstream::Upload;
use crate::proxy::{BodyLimits, RuntimeConfig};

pub struct Buffer {
    pub bytes: Vec<u8>,
    guard: BudgetGuard,
}

impl Buffer {
    pub fn new(budget: &BodyBudget) -> Self {
        Self { bytes: Vec::new(), guard: budget.guard() }
    }

    /// After a failure, what has been read is still here and the rest is in `upload`. A limit that
    /// is not enforced must not keep the request from being forwarded.
    pub async fn fill(
        &mut self,
        upload: &mut Upload,
        rules: &RuntimeConfig,
    ) -> Result<(), BodyError> {
        let filled = self.read(upload, rules).await;
        self.guard.complete();
        filled
    }

    /// The budget is given back when the last of the bytes has been sent.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    async fn read(&mut self, upload: &mut Upload, rules: &RuntimeConfig) -> Result<(), BodyError> {
        let BodyLimits { each, total } = rules.bodies;
        let Some(body) = &mut upload.incoming else { return Ok(()) };
        if body.size_hint().lower() > each as u64 {
            return Err(BodyError::TooLarge(each));
        }

        loop {
            let next = self.guard.evicted.run_until_cancelled(body.frame());
            let frame = timeout(rules.timeouts.stall, next).await.or(Err(BodyError::Stalled))?;
            let Some(frame) = frame.ok_or(BodyError::Busy)? else { break };
            let data = match frame.or(Err(BodyError::Incomplete))?.into_data() {
                Ok(data) => data,
                Err(frame) => {
                    upload.trailers = frame.into_trailers().ok().map(Box::new);
                    break;
                }
            };
            self.bytes.extend_from_slice(&data);
            if self.bytes.len() > each {
                return Err(BodyError::TooLarge(each));
            }
            if !self.guard.grow(data.len(), total, Instant::now()) {
                return Err(BodyError::Busy);
            }
        }
        upload.incoming = None;
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
