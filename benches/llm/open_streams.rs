//! Streams that wait for their next event: the memory that each holds.

use anyhow::{Result, ensure};

use crate::chat::{Chat, Client};
use crate::common::client;
use crate::common::report::Report;
use crate::lab::{Lab, Unit};
use crate::stand_in::Model;

const STREAMS: usize = 5000;
const PROMPT_KILOBYTES: usize = 4;
const EVENTS_SO_FAR: u64 = 20;

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    let name = |kind| format!("{STREAMS} open streams, {kind}: memory for each");
    report.note(&name("relayed"), kilobytes_each(lab, Unit::Requests)?, "KB");
    report.at_most(&name("counted"), kilobytes_each(lab, Unit::Tokens)?, 60.0, "KB");
    Ok(())
}

fn kilobytes_each(lab: &Lab, unit: Unit) -> Result<f64> {
    let tidegate = lab.tidegate(unit)?;
    let server = &tidegate.server;
    client::runtime()?.block_on(async {
        // This pages in the code, which would otherwise count as the streams' memory.
        let whole = Chat::streamed(Model::Quick, PROMPT_KILOBYTES, EVENTS_SO_FAR);
        Client::open(server.address).await?.complete(&whole).await?;
        let before = server.memory()?;

        let chat = Chat::streamed(Model::Stalled, PROMPT_KILOBYTES, EVENTS_SO_FAR);
        let mut held = Vec::new();
        for _ in 0..STREAMS {
            let mut client = Client::open(server.address).await?;
            let response = client.hold(&chat).await?;
            if let Unit::Tokens = unit {
                let is_counted = response.headers().contains_key("x-ratelimit-remaining-tokens");
                ensure!(is_counted, "the limit on tokens did not match a stream");
            }
            held.push((client, response));
        }

        let each = (server.memory()? - before) / STREAMS as f64 / 1e3;
        // Each stream has a connection from its client, and one to the model server.
        let open = server.descriptors()?;
        ensure!(open >= 2 * STREAMS, "{STREAMS} streams left only {open} descriptors open");
        Ok(each)
    })
}
