//! What operators are told is true, or says what is not known.

use std::fs;
use std::net::TcpListener;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::support::{
    ADMIN, Gate, Port, Redis, Stack, TRUSTING, Upstream, eventually, root, tidegate, tidegate_after,
};

/// A lookup endpoint that puts every key of `acme` on one plan, or fails while that is empty.
fn application() -> (Upstream, Arc<Mutex<&'static str>>) {
    let plan = Arc::new(Mutex::new("free"));
    let chosen = plan.clone();
    let application = Upstream::answering(move |request| {
        let (status, body) = match (*chosen.lock(), request.header("x-api-key")) {
            ("", _) => (500, String::new()),
            (plan, Some("acme-key")) => {
                (200, json!({ "tenant": "acme", "plan": plan }).to_string())
            }
            _ => (404, String::new()),
        };
        format!("HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    });
    (application, plan)
}

fn with_plans(application: &Upstream, cache: &str) -> Stack {
    Stack::in_memory(&format!(
        "{ADMIN}identity.lookup = {{ url = '{}', cache = '{cache}' }}
         limits.api = {{ key = 'tenant', rate = '10/300days', plans.pro = '100/300days' }}",
        application.url()
    ))
}

#[test]
fn inspect_has_a_tenants_plan_from_the_lookup_or_gives_the_usage_with_no_verdict() {
    let (application, plan) = application();
    *plan.lock() = "pro";
    let Stack { gate, .. } = &mut with_plans(&application, "1h");
    assert_eq!(gate.get("/").key("acme-key").admitted(12), 12);
    let usage = &gate.operate("inspect --tenant acme")["limits"][0]["usage"];
    assert_eq!((&usage["remaining"], &usage["capacity"]), (&json!(88), &json!(100)));

    gate.stop();
    gate.restart();
    let limit = &gate.operate("inspect --tenant acme")["limits"][0];
    assert_eq!((&limit["usage"], &limit["used"]), (&json!(null), &json!(12)));
    let (_, printed) = gate.command("inspect --tenant acme");
    assert!(printed.contains("12 used") && printed.contains("plan unknown"), "{printed}");
    assert!(!printed.contains("refused"), "{printed}");
    assert!(gate.command("inspect --tenant acme --part plan=pro").1.contains("88 of 100"));
}

#[test]
fn inspect_of_an_upgraded_key_says_what_its_next_request_meets() {
    let (application, plan) = application();
    let Stack { gate, .. } = &with_plans(&application, "1ms");
    assert_eq!(gate.get("/").key("acme-key").admitted(11), 10);
    assert_eq!(gate.operate("inspect --tenant acme")["limits"][0]["source"], "unknown");

    *plan.lock() = "pro";
    let inspection = gate.operate("inspect --api-key acme-key");
    let usage = &inspection["limits"][0]["usage"];
    assert_eq!((&inspection["plan"], &usage["retry_after"]), (&json!("pro"), &json!(0)));
    assert_eq!(usage["remaining"], gate.get("/").key("acme-key").remaining() + 1);
    assert!(!inspection.to_string().contains("acme-key"));
    assert!(gate.command("inspect --api-key invented").1.contains("This key is unknown"));
}

#[test]
fn a_plan_that_only_a_refusal_showed_is_said_to_be_that() {
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "{ADMIN}identity.headers = {{ user = 'x-user', plan = 'x-plan' }}
         limits.a = {{ key = 'user', rate = '1/hour', plans.pro = '5/hour' }}"
    ));
    assert_eq!(gate.get("/").header("x-user", "ann").header("x-plan", "free").admitted(2), 1);
    assert!(gate.command("inspect --user ann").1.contains("that of the last refusal"));
}

#[test]
fn of_refusals_under_two_plans_inspect_goes_by_the_later() {
    let Stack { gate, .. } = &Stack::in_memory(&format!(
        "{ADMIN}identity.headers = {{ user = 'x-user', plan = 'x-plan' }}
         limits.a = {{ key = 'user', rate = '1/day', plans.pro = '2/day' }}"
    ));
    let last = |user: &str| {
        gate.operate(&format!("inspect --user {user}"))["refusals"][0]["last"].as_u64()
    };
    let refuse_all = |plan| {
        for user in ["a", "b", "c", "d", "e", "f"] {
            assert!(gate.get("/").header("x-user", user).header("x-plan", plan).admitted(3) < 3);
        }
    };
    refuse_all("free");
    let first = last("f");
    // The times of refusals are in whole seconds.
    eventually("a later refusal shows", || {
        refuse_all("pro");
        last("a") > first
    });
    for user in ["a", "b", "c", "d", "e", "f"] {
        assert_eq!(gate.operate(&format!("inspect --user {user}"))["plan"], "pro");
    }
}

#[test]
fn an_instance_that_is_back_after_a_crash_is_never_called_silent() {
    let (redis, port, upstream) = (Redis::start(), Port::reserve(), Upstream::echo());
    let (listen, upstream_url) = (port.address, upstream.url());
    let preamble =
        format!("listen = '{listen}'\nadmin.listen = '127.0.0.1:0'\nupstream = '{upstream_url}'\n");
    let mut gate = Gate::with_preamble(tidegate(), preamble, &[ADMIN, &redis.section()].concat());
    eventually("it has reported", || !redis.keys("*:roster").is_empty());
    gate.restart();
    eventually("the dead process has left the fleet", || {
        let status = gate.api("GET", "/api/status", "").json();
        let instances = status["instances"].as_array().unwrap();
        assert!(instances.iter().all(|instance| instance["silent"] == false), "{status}");
        instances.len() == 1 && gate.metric("fleet_instances") == 1.0
    });
}

#[test]
fn status_names_a_failed_reload_until_a_good_one() {
    let Stack { gate, .. } = &Stack::in_memory(ADMIN);
    gate.reload(&format!("{ADMIN}limits.a.rate = 'often'"));
    gate.wait_for_problem(Some("tidegate.toml:5: expected a rate"));
    gate.reload(&format!("{ADMIN}{TRUSTING}"));
    gate.wait_for_problem(None);
}

#[test]
fn status_names_a_lookup_endpoint_that_is_down_and_sees_it_come_back_without_requests() {
    let (application, plan) = application();
    *plan.lock() = "";
    let Stack { gate, .. } = &with_plans(&application, "1h");
    gate.wait_for_problem(Some("the lookup endpoint is failing"));
    assert_eq!(gate.metric("identity_source_up{source=\"lookup\""), 0.0);
    *plan.lock() = "free";
    gate.wait_for_metric("identity_source_up", 1.0);
    gate.wait_for_problem(None);
}

#[test]
fn status_names_a_jwks_endpoint_that_is_down() {
    let closed = Port::reserve();
    let config = format!("{ADMIN}identity.jwt.jwks_url = 'http://{}'", closed.address);
    let Stack { gate, .. } = &Stack::in_memory(&config);
    gate.wait_for_problem(Some("the JWKS cannot be fetched"));
    assert_eq!(gate.metric("identity_source_up{source=\"jwks\""), 0.0);
}

#[test]
fn status_names_an_upstream_that_is_down_and_sees_it_come_back_without_requests() {
    let port = Port::reserve();
    let gate = Gate::start(&format!("http://{}", port.address), ADMIN);
    gate.wait_for_problem(Some("cannot be reached"));
    assert_eq!(gate.metric("upstream_up"), 0.0);
    let _upstream = TcpListener::bind(port.address).unwrap();
    gate.wait_for_metric("upstream_up", 1.0);
    gate.wait_for_problem(None);
}

#[test]
fn status_names_an_upstream_that_takes_connections_and_answers_nothing() {
    let config = format!("{ADMIN}timeouts.response = '200ms'");
    let Stack { gate, .. } = &Stack::before(Upstream::holding(), &config);
    assert_eq!([(); 3].map(|()| gate.get("/hang").status()), [504; 3]);
    gate.wait_for_problem(Some("does not answer"));
    eventually("a request is answered", || gate.get("/").status() == 200);
    gate.wait_for_problem(None);
}

#[test]
fn a_misspelt_override_is_refused_or_warned_of() {
    let (application, _) = application();
    let Stack { gate, .. } = &with_plans(&application, "1h");
    assert_eq!(gate.get("/").key("acme-key").status(), 200);
    let body = json!({
        "who": { "tenant": "acme" }, "limit": "api", "numbers": { "rate": "9/s", "brust": 5 },
        "duration": "1h", "reason": "launch",
    });
    assert_eq!(gate.api("POST", "/api/override", &body.to_string()).status(), 400);

    let set = |tenant| {
        format!("override set --tenant {tenant} --limit api --rate 9/s --for 1h --reason a")
    };
    assert_eq!(gate.operate(&set("acme"))["warnings"], json!([]));
    let (code, printed) = gate.command(&set("acmee"));
    assert!(
        code == 0 && printed.contains("warning:") && printed.contains("mean \"acme\"?"),
        "{printed}"
    );
}

#[test]
fn an_access_log_on_a_full_disk_is_logged_once_and_is_in_the_status() {
    let upstream = Upstream::echo();
    let full = tidegate_after("trap '' XFSZ && ulimit -f 0");
    let gate = Gate::launch(full, &upstream.url(), &format!("{ADMIN}log.access = 'access.log'"));
    for lines in 1..=3 {
        assert_eq!(gate.get("/").status(), 200);
        gate.wait_for_metric("log_lines_dropped_total{log=\"access\"", lines.into());
    }
    gate.wait_for_problem(Some("the access log cannot be written"));
    gate.process.line_with("cannot write the access log");
    assert_eq!(gate.process.output().matches("cannot write the access log").count(), 1);
}

#[test]
fn the_compose_stack_keeps_what_redis_and_each_instance_count() {
    let compose = fs::read_to_string(root().join("docker/compose.yaml")).unwrap();
    let (_, command) = compose.split_once("command: [redis-server, ").unwrap();
    let options: Vec<_> =
        command.split(']').next().unwrap().split(", ").map(|word| word.trim_matches('"')).collect();
    let mut redis = Redis::start_with(&options);
    redis.ask::<()>("SET a 1");
    redis.restart();
    eventually("it has loaded", || redis::cmd("PING").exec(&mut redis.connect()).is_ok());
    assert_eq!(redis.keys("*"), ["a"]);
    assert!(compose.contains("redis:/data") && compose.matches(":/var/lib/tidegate").count() == 2);
}
