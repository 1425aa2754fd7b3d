//! `tidegate replay`, on small logs that are made here.

mod alternatives;
mod formats;
mod page;

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Stack, eventually, run, tidegate};

/// Gives the exit status and all that was printed. An empty config stands for none.
fn replay(config: &str, logs: &[&[u8]], flags: &[&str]) -> (i32, String) {
    let (folder, mut command) = (TempDir::new().unwrap(), tidegate());
    command.current_dir(&folder).arg("replay").args(flags);
    if !config.is_empty() {
        fs::write(folder.path().join("tidegate.toml"), config).unwrap();
    }
    for (nth, log) in logs.iter().enumerate() {
        fs::write(folder.path().join(format!("{nth}.log")), log).unwrap();
        command.arg(format!("{nth}.log"));
    }
    let output = run(&mut command, "");
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[track_caller]
fn report(config: &str, log: &str) -> Value {
    let (status, printed) = replay(config, &[log.as_bytes()], &["--json"]);
    assert_eq!(status, 0, "{printed}");
    serde_json::from_str(&printed).unwrap()
}

fn clock(second: u64) -> String {
    format!("{:02}:{:02}:{:02}", second / 3600, second / 60 % 60, second % 60)
}

fn line(client: &str, second: u64, path: &str, status: u16) -> String {
    format!(
        "{client} - - [05/Mar/2026:{} +0000] \"GET {path} HTTP/1.1\" {status} 5 \"-\" \"curl/8\"\n",
        clock(second)
    )
}

/// Four hundred callers of very different appetites.
fn crowd() -> String {
    let (mut random, mut lines) = (fastrand::Rng::with_seed(7), Vec::new());
    for caller in 1..=400 {
        let (start, spread) = (random.u64(..3000), random.u64(1..600));
        lines.extend(
            (0..1 + 1000 / caller).map(|_| (start + random.u64(..spread), caller, random.bool())),
        );
    }
    lines.sort_unstable();
    let status = |failed| if failed { 401 } else { 200 };
    lines
        .iter()
        .map(|&(second, caller, failed)| {
            line(&format!("2001:db8:{caller:x}::1"), second, "/", status(failed))
        })
        .collect()
}

#[test]
fn a_replay_reports_who_is_hit_and_when_and_what_a_shadow_limit_would_do() {
    let config = "limits.a = { rate = '1/min', burst = 2 }
                  limits.trial = { rate = '1/hour', mode = 'shadow', match.path = '/x' }";
    let log = [(1, 0, "/x"), (1, 0, "/x"), (1, 10, "/"), (2, 15, "/"), (1, 20, "/"), (1, 60, "/")];
    let found = report(
        config,
        &log.map(|(who, second, path)| line(&format!("192.0.2.{who}"), second, path, 200)).concat(),
    );
    let totals =
        ["requests", "skipped", "admitted", "refused"].map(|field| found[field].as_u64().unwrap());
    let of = |limit: &str| {
        ["matched", "refused", "keys", "keys_refused"]
            .map(|field| found["limits"][limit][field].as_u64().unwrap())
    };
    assert_eq!((totals, of("a"), of("trial")), ([6, 0, 4, 2], [6, 2, 2, 1], [2, 1, 1, 1]));
    let hit = json!([{ "who": "ip 192.0.2.1", "requests": 5, "refused": 2, "first": "2026-03-05T00:00:10Z", "last": "2026-03-05T00:00:20Z" }]);
    assert_eq!(found["limits"]["a"]["hardest_hit"], hit);
    assert_eq!(found["limits"]["a"]["peak"], json!({ "p50": 1, "p95": 4, "p99": 4, "max": 4 }));
}

#[test]
fn a_limit_names_the_callers_whom_it_refused_whatever_its_key() {
    let config = "[limits]
        agent = { key = 'header:user-agent', rate = '1/hour', mode = 'shadow' }
        all = { key = 'global', rate = '1/hour', mode = 'shadow' }
        rooms = { key = ['ip', 'path:id'], rate = '1/hour', match.path = '/{id}', mode = 'shadow' }
        backstop.rate = '100/min'
        closed = { rate = 'deny', match.path = '/z' }";
    let log = [(1, "/x"), (1, "/x"), (1, "/y"), (1, "/y"), (2, "/x"), (3, "/z"), (4, "/z")];
    let found = report(
        config,
        &log.map(|(who, path)| line(&format!("192.0.2.{who}"), 0, path, 200)).concat(),
    );
    for (limit, callers, hits) in [
        ("agent", 1, json!([[r#"header:user-agent "curl/8""#, 4, 5]])),
        ("all", 2, json!([["ip 192.0.2.1", 3, 4], ["ip 192.0.2.2", 1, 1]])),
        ("rooms", 1, json!([["ip 192.0.2.1", 2, 4]])),
        ("closed", 2, json!([["ip 192.0.2.3", 1, 1], ["ip 192.0.2.4", 1, 1]])),
    ] {
        let limit = &found["limits"][limit];
        let listed = limit["hardest_hit"].as_array().unwrap().iter();
        let listed = Value::from_iter(
            listed.map(|hit| json!([hit["who"], hit["refused"], hit["requests"]])),
        );
        assert_eq!((&limit["keys_refused"], listed), (&json!(callers), hits));
    }
}

#[test]
fn requests_that_are_not_refused_are_still_accounted_for() {
    let config = "client.deny = '192.0.2.9'
        limits.queue = { algorithm = 'leaky-bucket', rate = '1/s', queue = 5 }
        limits.trial = { rate = '1/hour', mode = 'shadow' }";
    let log = line("192.0.2.1", 0, "/", 200).repeat(4) + &line("192.0.2.9", 0, "/", 200);
    let (_, said) = replay(config, &[log.as_bytes()], &[]);
    for expected in [
        "1 of the refused were blocked",
        "3 of the admitted (60.0%) would be refused",
        "3 stood in the queue, for 2.00 s on average and 3.00 s at most",
    ] {
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn the_log_of_a_sequential_live_run_gives_the_same_verdicts() {
    let config = "log.access = 'access.log'
        tenants.acme = { plan = 'pro', api_keys = ['k1', 'k2'] }
        [limits]
        api = { key = 'tenant', rate = '20/hour', plans.pro.rate = '45/hour', refund_status = 304, cost_header = 'x-cost' }
        key = { key = 'api_key', rate = '30/hour', algorithm = 'sliding-log', ban = '1h' }
        room = { key = ['ip', 'path:id'], rate = '4/hour', match.path = '/rooms/{id}' }
        slots = { concurrency = 2 }";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let (mut random, mut statuses) = (fastrand::Rng::with_seed(3), Vec::new());
    for _ in 0..200 {
        let call = gate
            .get(random.choice(["/", "/rooms/1", "/Rooms/2/"]).unwrap())
            .from(&format!("192.0.2.{}", random.u8(..4)));
        let call = call
            .key(random.choice(["k1", "k2", "none"]).unwrap())
            .header("x-status", random.choice(["200", "304"]).unwrap());
        statuses.push(
            call.header("x-reply", &format!("x-cost: {}", random.u8(..4))).begin().head().status(),
        );
    }
    let path = gate.folder.path().join("access.log");
    eventually("all is logged", || fs::read_to_string(&path).unwrap().lines().count() == 200);

    let config =
        tidegate::config::Config::load_limits(&gate.folder.path().join("tidegate.toml")).unwrap();
    let (options, progress) = (Default::default(), indicatif::ProgressBar::hidden());
    let logs = tidegate::replay::read::Logs::open(&[path], &options, &progress).unwrap();
    let (mut replay, mut replayed) =
        (tidegate::replay::Replay::new(&config.rules.limiter), Vec::new());
    logs.for_each(|entry| {
        replayed.push(replay.play(entry)?.unwrap());
        Ok(())
    })
    .unwrap();
    assert_eq!(replayed, statuses.iter().map(|&status| status != 429).collect::<Vec<_>>());
    assert!((40..160).contains(&replayed.iter().filter(|&&admitted| admitted).count()));
}

#[test]
fn a_replay_says_when_a_limit_needs_what_the_log_lacks() {
    let config = "tenants.a.api_keys = 'k'
        [limits]
        plain = { rate = '1/min', match.header.user-agent = 'curl' }
        keyed = { key = 'api_key', rate = '1/min' }
        slots = { concurrency = 1 }
        hosted = { rate = '1/min', match.host = 'a.test' }
        fast = { rate = '5/s' }";
    let found = report(config, &line("192.0.2.1", 0, "/", 200));
    for (limit, lack) in [
        ("keyed", "no API key"),
        ("slots", "no duration"),
        ("hosted", "no host"),
        ("fast", "whole seconds"),
    ] {
        assert!(found["limits"][limit]["notes"].to_string().contains(lack), "{found}");
    }
    assert_eq!(
        (&found["limits"]["plain"]["notes"], &found["limits"]["plain"]["matched"]),
        (&json!([]), &json!(1))
    );
    assert_eq!(found["limits"]["slots"]["recommended"], json!([]));
}

#[test]
fn slots_are_held_for_as_long_as_the_log_says() {
    let log = [(10, "9.000"), (11, "9.000"), (12, "9.000"), (30, "1.000")]
        .map(|(end, took)| line("192.0.2.1", end, "/", 200).replace('\n', &format!(" {took}\n")));
    let slots = report("limits.a.concurrency = 2", &log.concat())["limits"]["a"].take();
    assert_eq!(
        [&slots["refused"], &slots["peak"]["max"], &slots["recommended"][0]["concurrency"]],
        [1, 3, 3]
    );
}
