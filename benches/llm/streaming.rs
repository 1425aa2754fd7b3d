//! A long stream: the CPU time of counting it, over that of only relaying it.

use anyhow::Result;

use crate::chat::Chat;
use crate::common::report::Report;
use crate::common::tally::median;
use crate::lab::{Lab, Unit};
use crate::stand_in::Model;

pub const EVENTS: u64 = 500;

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    for (pace, model) in [("paced", Model::Paced), ("back to back", Model::Quick)] {
        let chat = Chat::streamed(model, 1, EVENTS);
        // Each round has both, so that a slow spell of the machine falls on both.
        let round = |_| Ok((lab.micros(Unit::Requests, &chat)?, lab.micros(Unit::Tokens, &chat)?));
        let rounds: Vec<_> = (0..lab.rounds).map(round).collect::<Result<_>>()?;

        let name = |figure| format!("{EVENTS} events, {pace}: {figure}");
        report.note(&name("CPU, relayed"), median(rounds.iter().map(|round| round.0)), "µs");
        report.note(&name("CPU, counted"), median(rounds.iter().map(|round| round.1)), "µs");
        let ratio = median(rounds.iter().map(|(relayed, counted)| counted / relayed));
        report.at_most(&name("counted over relayed"), ratio * 100.0, 130.0, "%");
    }
    Ok(())
}
