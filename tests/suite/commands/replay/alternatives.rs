//! Each figure for other numbers is what a replay with those numbers gives.

use serde_json::{Value, json};

use super::{clock, crowd, line, replay, report};

fn figures(limit: &Value) -> Value {
    json!([limit["refused"], limit["keys_refused"]])
}

/// Tidegate's own log, of callers with plans, costs, durations and tokens.
fn own_log() -> String {
    let mut random = fastrand::Rng::with_seed(11);
    let mut seconds: Vec<_> = (0..600).map(|_| random.u64(..600)).collect();
    seconds.sort_unstable();
    let entry = |second| {
        let tenant = random.u8(..12) * random.u8(..12) / 10;
        let (plan, path) = (
            ["free", "pro", "wide"][usize::from(tenant % 3)],
            random.choice(["/a", "/b", "/a/../b"]),
        );
        let entry = json!({
            "time": format!("2026-03-05T{}Z", clock(second)), "client": format!("192.0.2.{tenant}"), "method": "GET",
            "path": path, "route": "default", "verdict": "allowed", "status": random.choice([200, 200, 401]), "duration_ms": random.u64(..20_000),
            "tenant": tenant.to_string(), "plan": plan, "stated_costs": { "a": random.u64(..9) },
            "llm": { "model": "m", "tokens": { "input": random.u64(..40) }, "estimated": false },
        });
        format!("{entry}\n")
    };
    seconds.into_iter().map(entry).collect()
}

#[test]
fn every_alternative_of_a_lone_limit_is_what_a_replay_with_its_numbers_gives() {
    let log = own_log();
    for (rate, fields) in [
        ("rate = '6/min'", "ban = '2min'\ncount_status = 401"),
        (
            "rate = '6/min'\nburst = 4",
            "key = 'tenant'\nplans = { pro = '9/min', wide = { burst = 7 }, free = { queue = 1 } }\nalgorithm = 'leaky-bucket'",
        ),
        (
            "rate = '40/min'",
            "key = 'global'\ncost = 2\nreserve = { share = 0.3, match.path = '/a' }",
        ),
        (
            "rate = '20/min'",
            "key = ['ip', 'path:id']\nmatch.path = '/{id}'\ncost_header = 'x-cost'",
        ),
        ("rate = '60 tokens/min'", "key = 'tenant'\nplans.free = 'deny'\nmatch.path = '/'"),
        ("rate = '6/min'", "algorithm = 'fixed-window'\nmode = 'shadow'"),
        ("rate = '6/min'", "algorithm = 'sliding-window'\nrefund_status = 401"),
        ("rate = '6/min'", "algorithm = 'sliding-log'"),
        ("rate = '20 tokens/min'", "match.path = '/'"),
        ("concurrency = 2", ""),
    ] {
        let config = |numbers: &str| {
            format!("identity.lookup.url = 'http://127.0.0.1:1'\n[limits.a]\n{numbers}\n{fields}")
        };
        let found = report(&config(rate), &log)["limits"]["a"].take();
        let all = found["alternatives"].as_array().unwrap();
        assert_eq!(all.len(), if all[0]["burst"].is_null() { 5 } else { 25 }, "{fields}");
        assert!(
            all.iter().any(|it| figures(it) == figures(&found))
                && figures(&all[0]) != figures(&all[all.len() - 1]),
            "{found}"
        );

        let roomiest = &found["recommended"][2];
        assert!(fields.contains("plans") || roomiest["refused"] == 0, "{roomiest}");

        for it in all.iter().step_by(all.len() / 8 + 1) {
            let given =
                ["rate", "burst", "concurrency"].into_iter().filter(|field| !it[field].is_null());
            let numbers =
                given.fold(String::new(), |text, field| format!("{text}{field} = {}\n", it[field]));
            let (_, printed) =
                replay(&config(&numbers), &[log.as_bytes()], &["--json", "--no-alternatives"]);
            let again: Value =
                serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"));
            assert_eq!(figures(&again["limits"]["a"]), figures(it), "{numbers}{fields}");
            assert_eq!(again["limits"]["a"]["alternatives"], json!([]));
        }
    }
}

#[test]
fn beside_other_limits_the_present_numbers_agree_with_the_replay() {
    let found = report(
        "[limits]\na = { rate = '60/min', burst = 20 }\nb.rate = '200/hour'\nc = { key = 'global', rate = '3/s' }",
        &crowd(),
    );
    let (limit, all) =
        (&found["limits"]["a"], found["limits"]["a"]["alternatives"].as_array().unwrap());
    let same = all.iter().find(|it| it["rate"] == "60/min" && it["burst"] == 20).unwrap();
    assert_eq!(figures(same), figures(limit));
    assert!(
        all[0]["refused"].as_u64() > Some(0)
            && found["notes"].to_string().contains("other limits' verdicts")
    );
}

#[test]
fn a_recommended_block_is_the_whole_limit_and_bears_out_its_claim_and_nothing_smaller_would_do() {
    let log = crowd() + &line("192.0.2.1", 4000, "/health", 200).repeat(2000);
    for fields in [
        "",
        "cost = 3",
        "count_status = 401",
        "algorithm = 'fixed-window'",
        "algorithm = 'sliding-window'",
        "algorithm = 'sliding-log'",
    ] {
        let config = format!("[limits.per-ip]\nrate = '9/min'\nexcept.path = '/health'\n{fields}");
        let (config, log) = if fields.is_empty() { ("", &crowd()) } else { (&*config, &log) };
        let of = |config: &str| {
            let (_, printed) = replay(config, &[log.as_bytes()], &["--json", "--no-alternatives"]);
            serde_json::from_str::<Value>(&printed).unwrap()["limits"]["per-ip"].take()
        };
        let recommended = of(config)["recommended"].take();
        assert_eq!(recommended.as_array().unwrap().len(), 3);
        for (it, allowed) in recommended.as_array().unwrap().iter().zip([20, 4, 0]) {
            let toml = it["toml"].as_str().unwrap();
            let again = of(toml);
            assert_eq!(
                (figures(&again), &again["mode"], &again["keys"]),
                (figures(it), &json!("shadow"), &json!(400))
            );
            assert!(it["keys_refused"].as_u64().unwrap() <= allowed, "{fields} {it}");
            if let Some(burst) = it["burst"].as_u64() {
                let smaller =
                    toml.replace(&format!("burst = {burst}"), &format!("burst = {}", burst - 1));
                assert!(of(&smaller)["keys_refused"].as_u64().unwrap() > allowed, "{fields} {it}");
            }
        }
    }
}

#[test]
fn a_recording_that_outgrows_memory_gives_the_same_figures() {
    let log: String =
        (0..150_000).map(|nth| line(&format!("192.0.2.{}", nth % 7), nth / 50, "/", 200)).collect();
    let (_, printed) = replay(
        "limits.a = { rate = '500/min', algorithm = 'fixed-window' }",
        &[log.as_bytes()],
        &["--json", "--no-alternatives"],
    );
    let found: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(
        [&found["limits"]["a"]["peak"]["max"], &found["limits"]["a"]["recommended"][0]["refused"]],
        [429, 0]
    );
}
