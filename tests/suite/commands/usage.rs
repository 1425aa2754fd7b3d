//! The command line.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Call, Gate, Process, Redis, Upstream, eventually, run, tidegate};

#[test]
fn the_demo_does_what_it_says() {
    let mut demo = Process::spawn(tidegate().args(["demo", "--listen", "127.0.0.1:0"]));
    demo.line_with("Ctrl-C");
    let follow = |advice| {
        let line = demo.line_with(advice);
        let output = run(Command::new("sh").args(["-c", &line[line.find("curl").unwrap()..]]), "");
        String::from_utf8(output.stdout).unwrap()
    };
    assert!(follow("See the headers").contains("x-ratelimit-remaining: 4"));
    assert!(follow("Run out").starts_with("200\n200\n200\n200\n"));
    assert!(follow("Read the refusal").contains("rate_limit_exceeded"));
    assert!(follow("Call as a customer").contains("x-ratelimit-limit: 50"));
    assert_eq!(follow("Guess a password"), "401\n401\n401\n429\n429\n");
    assert!(follow("Spend on a model").contains("completion_tokens"));
    assert!(follow("Ask what is left").contains(r#""used":3000,"remaining":7000"#));
    assert!(follow("Look at the metrics").contains("result=\"refused\""));
    demo.signal(rustix::process::Signal::INT);
    assert!(demo.wait().success());
}

#[test]
fn run_needs_no_file() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let mut command = tidegate();
    command.args(["run", "--rate", "1/hour", "--burst", "3", "--listen", "127.0.0.1:0"]);
    let [upstream_url, redis_url] = [upstream.url(), redis.url()].map(|url| url.to_uppercase());
    command.args(["--upstream", &upstream_url, "--redis", &redis_url]);
    let process = Process::spawn(command.env("TIDEGATE_CONFIG", "absent.toml"));
    assert_eq!(Call::new(Gate::announced(&process, "listening"), "GET", "/").admitted(5), 3);
    eventually("Redis has the count", || redis.ask::<Vec<String>>("KEYS *per-ip*").len() == 1);
}

#[test]
fn check_says_each_limit_in_words_and_in_json() {
    let folder = TempDir::new().unwrap();
    let config = "upstream = 'http://${BACKEND}'
                  identity.tenants_file = 'tenants.toml'
                  [limits.api]
                  key = 'tenant'
                  rate = '100/min'
                  burst = 20
                  match = { method = 'post', path = '/api' }
                  plans = { pro.rate = '1000/min', trial = 'deny' }";
    fs::write(folder.path().join("a.toml"), config).unwrap();
    fs::write(folder.path().join("tenants.toml"), "[tenants.acme]\nplan = 'pro'").unwrap();
    let check = |flags: &[&str]| {
        let mut command = tidegate();
        command.env("BACKEND", "app:3000").env("TIDEGATE_CONFIG", folder.path().join("a.toml"));
        String::from_utf8(run(command.arg("check").args(flags), "").stdout).unwrap()
    };
    let words = check(&[]);
    for sentence in [
        "Forwards all requests to http://app:3000",
        "Each tenant: 20 at once, refilled at 100 per minute; at most 120 in the first minute.",
        "Plan pro: 1000 at once",
        "Applies to POST requests under /api.",
        "warning: no tenant is on plan `trial`",
    ] {
        assert!(words.contains(sentence), "{words}");
    }
    let json: serde_json::Value = serde_json::from_str(&check(&["--json"])).unwrap();
    assert_eq!(json["limits"]["api"]["plans"]["pro"]["first_period_max"], 2000);
}

#[test]
fn a_bad_config_exits_with_2_and_shows_the_place_and_the_fix() {
    let folder = TempDir::new().unwrap();
    let config = "upstream = 'http://app'\n\n[limits.a]\nrate = '1/s'\nbrust = 5\n";
    fs::write(folder.path().join("tidegate.toml"), config).unwrap();
    for command in ["check", "run"] {
        let output = run(tidegate().arg(command).current_dir(&folder), "");
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(2));
        for part in ["tidegate.toml:5:1", "brust = 5", "^^^^^", "did you mean `burst`?"] {
            assert!(said.contains(part), "{said}");
        }
    }
}

#[test]
fn replay_writes_its_page_over_nothing_but_an_earlier_page() {
    let folder = tempfile::TempDir::new().unwrap();
    let line = "192.0.2.1 - - [01/Jan/2025:00:00:00 +0000] \"GET / HTTP/1.1\" 200 1 \"-\" \"-\"\n";
    for log in ["a.log", "a.log.1"] {
        std::fs::write(folder.path().join(log), line).unwrap();
    }
    for (page, code) in [("a.log", 2), ("a.log.1", 2), ("page.html", 0), ("page.html", 0)] {
        let words = ["replay", "--html", page, "a.log.1"];
        let output = run(tidegate().args(words).current_dir(&folder), "");
        assert_eq!(output.status.code(), Some(code), "{page}: {output:?}");
    }
    assert_eq!(std::fs::read_to_string(folder.path().join("a.log")).unwrap(), line);
}
