//! LiteLLM's proxy in Tidegate's place. It has no database, so it checks a key and keeps no budget.

use anyhow::Result;

use crate::chat::{API_KEY, Chat};
use crate::common::report::Report;
use crate::common::server::{self, Server};
use crate::common::tally::median;
use crate::common::{loopback, machine};
use crate::lab::{Lab, Unit};
use crate::stand_in::Model;
use crate::streaming::EVENTS;

const CONFIG: &str = "litellm.yaml";
/// LiteLLM fetches these from the internet, unless it is told to use the copies that it came with.
const BUNDLED_LISTS: [&str; 5] = [
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "MODEL_COST_MAP",
    "POLICY_TEMPLATES",
];

pub fn run(lab: &Lab, report: &mut Report) -> Result<()> {
    if let Err(error) = machine::require(&[("litellm", "`pip install 'litellm[proxy]'`")]) {
        eprintln!("The comparison with LiteLLM was not run: {error}");
        return Ok(());
    }
    let litellm = start(lab)?;
    let chats = [
        ("Plain chat".into(), Chat::plain(1, EVENTS)),
        (format!("{EVENTS} events"), Chat::streamed(Model::Quick, 1, EVENTS)),
    ];
    for (kind, chat) in chats {
        let round = |_| Ok((lab.micros(Unit::Tokens, &chat)?, lab.cost(&litellm, &chat)?.micros));
        let rounds: Vec<_> = (0..lab.rounds).map(round).collect::<Result<_>>()?;

        let name = |whose| format!("{kind}: requests per CPU-second, {whose}");
        report.note(&name("Tidegate"), 1e6 / median(rounds.iter().map(|round| round.0)), "");
        report.note(&name("LiteLLM"), 1e6 / median(rounds.iter().map(|round| round.1)), "");
        let ratio = median(rounds.iter().map(|(ours, theirs)| theirs / ours));
        report.at_least(&name("Tidegate over LiteLLM"), ratio, 30.0, "times");
    }
    Ok(())
}

fn start(lab: &Lab) -> Result<Server> {
    let [address] = loopback::free_addresses()?;
    let values = [("@UPSTREAM@", lab.stand_in.address.to_string()), ("@API_KEY@", API_KEY.into())];
    let config = server::fill(include_str!("litellm.yaml"), &values);
    let mut command = lab.cores.proxy.command("litellm")?;
    command
        .args(["--config", CONFIG, "--num_workers", "1"])
        .args(["--host", &address.ip().to_string(), "--port", &address.port().to_string()])
        .envs(BUNDLED_LISTS.map(|list| (format!("LITELLM_LOCAL_{list}"), "True")))
        // Logging would count against it, and Tidegate logs no requests either.
        .envs([("LITELLM_MODE", "PRODUCTION"), ("LITELLM_LOG", "ERROR")]);
    let is_ready = || loopback::get(address, "/health/liveliness").is_ok();
    Server::start(&mut command, &[(CONFIG, &config)], address, is_ready)
}
