//! The script as it ships, in a real Redis, but on the test's clock.

use std::cell::RefCell;

use redis::{Connection, cmd};
use tidegate::algorithm::{Check, Outcome, Timestamp};
use tidegate::store::redis::script::{self, Decoder, Order, Orders};

use crate::support::Redis;

/// Answers `TIME` from two more arguments.
const CLOCK: &str = "
    local real = redis
    local redis = { pcall = real.pcall }
    function redis.call(command, ...)
      if command == 'TIME' then return { ARGV[#ARGV - 1], ARGV[#ARGV] } end
      return real.call(command, ...)
    end
";

pub struct Lua {
    connection: RefCell<Connection>,
    hash: String,
    _redis: Redis,
}

impl Lua {
    pub fn start() -> Self {
        let redis = Redis::start();
        let mut connection = redis.connect();
        let source = [CLOCK, &script::SOURCE].concat();
        let hash = cmd("SCRIPT").arg("LOAD").arg(source).query(&mut connection).unwrap();
        Self { connection: RefCell::new(connection), hash, _redis: redis }
    }

    pub fn clear(&self) {
        cmd("FLUSHALL").exec(&mut self.connection.borrow_mut()).unwrap();
    }

    pub fn charge(&self, batch: &[Vec<Check<'_>>], now: Timestamp) -> Vec<Vec<Outcome>> {
        let orders =
            |checks: &Vec<Check<'_>>| checks.iter().map(|check| Order::new("t", check)).collect();
        let batch: Vec<Orders> = batch.iter().map(orders).collect();
        let mut command = cmd("EVALSHA");
        command.arg(&self.hash);
        let mut command = script::encode(command, &batch.iter().collect::<Vec<_>>());
        command.arg(now.as_micros() / 1_000_000).arg(now.as_micros() % 1_000_000);
        let packed: Vec<u8> = command.query(&mut self.connection.borrow_mut()).unwrap();
        let mut decoder = Decoder::new(&packed).unwrap();
        batch
            .iter()
            .map(|orders| decoder.next(orders).unwrap().outcomes.unwrap().to_vec())
            .collect()
    }
}
