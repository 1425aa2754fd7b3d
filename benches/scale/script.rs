//! Redis's time for a token bucket, beside that of a script that only gets and sets the same keys.

use anyhow::Result;
use redis::{Connection, cmd, pipe};
use tidegate::algorithm::{CallerKey, Check, Quota, Rate, Timestamp};
use tidegate::store::redis::script::{self, ScriptOp, ScriptOps};
use tidegate::store::redis::{Op, Operation};

use crate::common::redis::{script_time, start};
use crate::common::report::Report;
use crate::common::tally::median;
use crate::lab::Lab;

const KEYS: u32 = 12_000;
const ROUNDS: usize = 15;
const GET_AND_SET: &str = "for i = 1, #KEYS do
  redis.call('SET', KEYS[i], redis.call('GET', KEYS[i]) or '', 'PX', '60000')
end";

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let server = start(&lab.cores.proxy)?;
    let connection =
        &mut redis::Client::open(format!("redis://{}", server.address))?.get_connection()?;
    let mut load = |source: &str| cmd("SCRIPT").arg("LOAD").arg(source).query::<String>(connection);
    let (ours, plain) = (load(&script::SOURCE)?, load(GET_AND_SET)?);
    let requests: Vec<_> = (0..KEYS).filter_map(charge).collect();

    for batch_size in [24, 1] {
        let micros = |hash: &str, connection: &mut Connection| -> Result<f64> {
            let (before, mut calls) = (script_time(server.address).unwrap_or(0.0), pipe());
            for batch in requests.chunks(batch_size) {
                let mut call = cmd("EVALSHA");
                call.arg(hash);
                calls.add_command(script::encode(call, 1, batch)).ignore();
            }
            calls.exec(connection)?;
            Ok((script_time(server.address)? - before) / f64::from(KEYS))
        };
        let round = |_| Ok([micros(&ours, connection)?, micros(&plain, connection)?]);
        let rounds: Vec<_> = (0..ROUNDS).map(round).collect::<Result<_>>()?;

        let figure = format!("token buckets, {batch_size} to a call: Redis's time for a key");
        report.note(&figure, median(rounds.iter().map(|[ours, _]| *ours)), "µs");
        let ratio = median(rounds.iter().map(|[ours, plain]| ours / plain));
        // Reading Redis's clock is a third command, which a batch shares.
        let bound = if batch_size == 1 { 2.3 } else { 1.8 };
        report.at_most("the same, over only GET and SET", ratio, bound, "x");
    }
    Ok(())
}

/// Under a limit that is never reached, and whose keys stay live.
fn charge(caller: u32) -> Option<ScriptOps> {
    let quota = Quota::token_bucket(Rate::new(1, std::time::Duration::from_secs(60))?, 10_000)?;
    let caller = CallerKey(std::array::from_fn(|nth| caller.to_le_bytes()[nth % 4]));
    let op = Op::new(&Check::new("per-ip", caller, quota), Operation::Charge);
    Some([ScriptOp::new("tidegate", &op, Timestamp::default)].into())
}
