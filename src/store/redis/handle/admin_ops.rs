//! Redis as the admin API uses it.

use redis::{Cmd, FromRedisValue};

use super::RedisHandle;
use crate::algorithm::{Check, LimitStatus, Scope};
use crate::clock;
use crate::store::redis::{CallError, Op, Operation, Unavailable, script};

/// The hash tag of the keys that belong to the fleet rather than to a caller.
const FLEET_TAG: &str = "fleet";

impl RedisHandle {
    pub(in crate::store) async fn peek(&self, check: &Check) -> Result<LimitStatus, Unavailable> {
        let fallback = &self.store.fallback;
        if fallback.is_never_flushed(check) {
            return Ok(fallback.peek_in_memory(check, clock::now()));
        }
        let mut status = self.run(check, Operation::Peek).await?;
        if check.scope == Scope::Partitioned {
            // Its bans stay with the instance that began them. Only a ban makes a free request wait.
            let free = Check { cost: 0, ..check.clone() };
            status.wait = status.wait.max(fallback.peek_in_memory(&free, clock::now()).wait);
        }
        Ok(status)
    }

    pub(in crate::store) async fn reset(&self, check: &Check) -> Result<(), Unavailable> {
        self.run(check, Operation::Reset).await.map(drop)
    }

    pub(crate) fn fleet_key(&self, name: &str) -> String {
        script::key(&self.store.settings().prefix, FLEET_TAG, name, "").into()
    }

    pub(crate) async fn fleet_query<T: FromRedisValue>(
        &self,
        command: &Cmd,
    ) -> Result<T, CallError> {
        self.router.query(script::hash_slot_of_tag(FLEET_TAG.as_bytes()), command).await
    }

    async fn run(&self, check: &Check, operation: Operation) -> Result<LimitStatus, Unavailable> {
        let reply = self.call_one(&Op::new(check, operation)).await?;
        reply.status().ok_or_else(|| Unavailable("its key in Redis holds a foreign value".into()))
    }
}
