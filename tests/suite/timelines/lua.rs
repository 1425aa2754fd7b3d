//! The script as it ships, in a real Redis, but on the test's clock.

use std::cell::RefCell;
use std::cmp::Ordering;

use redis::{Cmd, Connection, cmd};
use tidegate::algorithm::{Check, LimitStatus, Timestamp};
use tidegate::store::redis::script::{self, ScriptOp, ScriptOps};
use tidegate::store::redis::{Op, Operation};

use super::lua54::Lua54;
use crate::support::Redis;

/// Answers `TIME` from two more arguments, and keeps the real clock from expiring any key.
const CLOCK: &str = "
    local real = redis
    local redis = { pcall = real.pcall }
    function redis.call(command, key, ...)
      if command == 'TIME' then return { ARGV[#ARGV - 1], ARGV[#ARGV] } end
      if command == 'SET' then return real.call(command, key, (...)) end
      if command == 'PEXPIRE' and ... ~= '0' then return 1 end
      return real.call(command, key, ...)
    end
";

pub enum Lua {
    Redis { connection: Box<RefCell<Connection>>, hash: String, _redis: Box<Redis> },
    Lua54(Lua54),
}

impl Lua {
    pub fn start() -> Self {
        let redis = Redis::start();
        let mut connection = redis.connect();
        let source = [CLOCK, &script::SOURCE].concat();
        let hash = cmd("SCRIPT").arg("LOAD").arg(source).query(&mut connection).unwrap();
        Self::Redis { connection: Box::new(connection.into()), hash, _redis: redis.into() }
    }

    pub fn clear(&self) {
        match self {
            Self::Redis { connection, .. } => {
                cmd("FLUSHALL").exec(&mut connection.borrow_mut()).unwrap()
            }
            Self::Lua54(lua) => lua.clear(),
        }
    }

    pub fn charge(&self, batch: &[Vec<Check>], now: Timestamp) -> Vec<Vec<LimitStatus>> {
        let orders = |checks: &Vec<Check>| {
            checks
                .iter()
                .map(|check| ScriptOp::new("t", &Op::new(check, Operation::Charge), || now))
                .collect()
        };
        self.run(1, &batch.iter().map(orders).collect::<Vec<_>>(), now)
    }

    pub fn peek(&self, check: &Check, now: Timestamp) -> LimitStatus {
        self.apply(check, Operation::Peek, now)
    }

    pub fn settle(&self, check: &Check, mark: Timestamp, cost: u64, now: Timestamp) {
        match cost.cmp(&check.cost) {
            Ordering::Less => {
                _ = self.apply(check, Operation::Refund(check.cost - cost, mark), now)
            }
            Ordering::Greater => _ = self.apply(check, Operation::Add(cost - check.cost), now),
            Ordering::Equal => {}
        }
    }

    /// Says which slots are held, as an instance does before their leases end.
    pub fn renew<'a>(&self, open: impl Iterator<Item = &'a Check>, now: Timestamp) {
        let slots: Vec<_> = open.filter(|check| check.is_slot()).collect();
        for check in &slots {
            let held =
                slots.iter().filter(|other| other.key() == check.key()).map(|slot| slot.cost).sum();
            self.apply(check, Operation::Renew(held), now);
        }
    }

    fn apply(&self, check: &Check, operation: Operation, now: Timestamp) -> LimitStatus {
        self.run_op(1, &Op::new(check, operation), now)
    }

    pub fn run_op(&self, holder: u64, op: &Op, now: Timestamp) -> LimitStatus {
        self.run(holder, &[[ScriptOp::new("t", op, || now)].into()], now)[0][0]
    }

    fn run(&self, holder: u64, batch: &[ScriptOps], now: Timestamp) -> Vec<Vec<LimitStatus>> {
        let packed: Vec<u8> = match self {
            Self::Redis { connection, hash, .. } => {
                let mut command = cmd("EVALSHA");
                command.arg(hash);
                let mut command = script::encode(command, holder, batch);
                command.arg(now.as_micros() / 1_000_000).arg(now.as_micros() % 1_000_000);
                command.query(&mut connection.borrow_mut()).unwrap()
            }
            Self::Lua54(lua) => lua.run(&script::encode(Cmd::new(), holder, batch), now),
        };
        let replies = script::decode(&packed, batch).unwrap();
        replies
            .into_iter()
            .map(|reply| reply.statuses.into_iter().map(Option::unwrap).collect())
            .collect()
    }
}
