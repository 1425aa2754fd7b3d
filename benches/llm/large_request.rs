//! A request of 1 MB: how much later its answer comes than from the model server itself.

use std::time::Instant;

use anyhow::Result;

use crate::chat::{Chat, Client};
use crate::common::client;
use crate::common::report::Report;
use crate::common::tally::median;
use crate::lab::{self, Lab, Unit};
use crate::stand_in::Model;

const KILOBYTES: usize = 1000;
const REQUESTS_IN_A_ROUND: u32 = 100;

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let chats = [
        ("plain", Chat::plain(KILOBYTES, 1)),
        ("streamed", Chat::streamed(Model::Quick, KILOBYTES, 1)),
    ];
    for (kind, chat) in chats {
        let (relaying, counting) = (lab.tidegate(Unit::Requests)?, lab.tidegate(Unit::Tokens)?);
        let requests = lab.rounds * REQUESTS_IN_A_ROUND;
        let [direct, relayed, counted] = client::runtime()?.block_on(async {
            let mut clients = Vec::new();
            for server in [&lab.stand_in, &relaying.server, &counting.server] {
                clients.push(Client::open(server.address).await?);
            }
            // They take turns, so that a slow spell of the machine falls on all three.
            let mut micros = [const { Vec::new() }; 3];
            for _ in 0..requests {
                for (client, micros) in clients.iter_mut().zip(&mut micros) {
                    let started = Instant::now();
                    client.complete(&chat).await?;
                    micros.push(started.elapsed().as_secs_f64() * 1e6);
                }
            }
            anyhow::Ok(micros.map(median))
        })?;
        lab::require_counted(&counting, u64::from(requests) * chat.tokens())?;

        let name = |figure| format!("1 MB request, {kind}: {figure}");
        report.note(&name("latency with no proxy"), direct, "µs");
        report.note(&name("added when relayed"), relayed - direct, "µs");
        report.at_most(&name("added when counted"), counted - direct, 2000.0, "µs");
    }
    Ok(())
}
