//! The examples in config/policies refuse whom they say.

use std::fs;

use regex::Regex;

use crate::identity::lookup::whoami;
use crate::support::{Call, Stack, Upstream, clear_of_midnight};

struct Example(Stack, #[expect(dead_code, reason = "it serves lookups while it lives")] Upstream);

/// Stretches every period, so that nothing refills during the test. `smaller` swaps the counts that
/// would take thousands of requests to reach.
fn example(name: &str, upstream: Upstream, smaller: &[(u32, u32)]) -> Example {
    clear_of_midnight();
    let path = format!("{}/config/policies/{name}.toml", env!("CARGO_MANIFEST_DIR"));
    let (text, application) = (fs::read_to_string(path).unwrap(), Upstream::answering(whoami));
    let periods = Regex::new(r#"(\d)/\d*(s|min|hour|h)""#).unwrap();
    let mut text = periods
        .replace_all(&text, "$1/300days\"")
        .replace("upstream = \"http://127.0.0.1:3000\"", "")
        .replace("http://127.0.0.1:3000", &application.url());
    for (real, small) in smaller {
        assert!(text.contains(&format!("\"{real}/")), "no count of {real}");
        text = text.replace(&format!("\"{real}/"), &format!("\"{small}/"));
    }
    Example(Stack::before(upstream, &text), application)
}

/// How many pass before the first refusal, its status, and the limit that it names.
#[track_caller]
fn drain(call: &Call) -> String {
    let mut wire = call.begin();
    for admitted in 0..2000 {
        let reply = wire.receive();
        if reply.header("retry-after").is_some() {
            let limit = reply.header("x-ratelimit-policy").unwrap();
            return format!("{admitted}, then {} from {limit}", reply.status());
        }
        wire.send(call.bytes());
    }
    panic!("never refused: {}", call.bytes());
}

#[test]
fn the_limits_of_github_can_be_expressed() {
    let Example(Stack { gate, .. }, _) =
        &example("github", Upstream::echo(), &[(5000, 70), (15000, 200)]);
    assert_eq!(gate.get("/users/a").header("x-status", "304").status(), 304);
    assert_eq!(drain(&gate.get("/users/a")), "60, then 429 from anonymous");
    assert_eq!(drain(&gate.get("/users/a").key("t/a/free")), "70, then 429 from core");
    assert_eq!(drain(&gate.get("/search/code").key("t/a/free")), "30, then 429 from search");
    let enterprise = |method, path| gate.call(method, path).key("t/b/enterprise");
    assert_eq!(drain(&enterprise("POST", "/repos/a/b/issues")), "180, then 429 from points");
    assert_eq!(drain(&enterprise("POST", "/repos/c/d/issues")), "0, then 429 from points");
    assert_eq!(drain(&enterprise("GET", "/repos/a/b/issues")), "20, then 429 from core");

    let Example(Stack { gate, .. }, _) = &example("github", Upstream::holding(), &[]);
    let _streams = [(); 100].map(|()| gate.get("/stream").key("t/a/free").hold());
    assert_eq!(drain(&gate.get("/").key("t/a/free")), "0, then 429 from in-flight");
}

#[test]
fn the_limits_of_stripe_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("stripe", Upstream::echo(), &[]);
    let live = |path: &str| gate.get(path).key("acme/a/live");
    assert_eq!(drain(&live("/v1/customers/1")), "25, then 429 from endpoint");
    assert_eq!(drain(&live("/v1/customers/2")), "0, then 429 from endpoint");
    assert_eq!(["/v1/customers", "/v1/prices/1"].map(|path| live(path).admitted(30)), [25, 25]);
    assert_eq!(drain(&live("/other")), "25, then 429 from live");
    assert_eq!(
        drain(&gate.get("/v1/customers/1").key("acme/a/test")),
        "25, then 429 from test-mode"
    );
    let events = gate.call("POST", "/v1/billing/meter_events").key("acme/a/live");
    assert_eq!(drain(&events), "1000, then 429 from meter-events");

    let Example(Stack { gate, .. }, _) =
        &example("stripe", Upstream::echo(), &[(1000, 3), (20000, 20)]);
    let post = |path| gate.call("POST", path).key("acme/a/live");
    for path in ["/v1/subscriptions/1", "/v1/subscriptions/2"] {
        assert_eq!(drain(&post(path)), "3, then 429 from object");
    }
    assert_eq!(drain(&post("/v1/customers")), "10, then 503 from fleet");
    assert_eq!(drain(&post("/v1/charges")), "4, then 503 from fleet");
}

#[test]
fn the_limits_of_shopify_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("shopify", Upstream::echo(), &[]);
    for (key, admitted) in
        [("a/x/basic", 40), ("a/y/basic", 40), ("b/x/plus", 400), ("a/x/basic/2", 0)]
    {
        let expected = format!("{admitted}, then 429 from admin-api");
        assert_eq!(drain(&gate.get("/admin/api/orders").key(key)), expected);
    }
}

#[test]
fn the_limits_of_discord_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("discord", Upstream::echo(), &[(10000, 8)]);
    let bot = |method, path| gate.call(method, path).key("t/bot/p");
    assert_eq!(drain(&bot("POST", "/channels/1/messages")), "5, then 429 from messages");
    assert_eq!(drain(&bot("PATCH", "/channels/1/messages/7")), "0, then 429 from messages");
    assert_eq!(drain(&bot("POST", "/channels/2/messages")), "5, then 429 from messages");
    assert_eq!(drain(&bot("GET", "/users/me")), "40, then 429 from global");
    assert_eq!(drain(&gate.get("/gateway")), "50, then 429 from global");
    let stranger = gate.get("/").from("192.0.2.9");
    assert_eq!(drain(&stranger.clone().header("x-status", "403")), "8, then 429 from invalid");
    assert_eq!(drain(&stranger.key("t/other/p")), "0, then 429 from invalid");
}

#[test]
fn the_limits_of_an_llm_api_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("llm-api", Upstream::echo(), &[]);
    let using = |key, tokens: u32| {
        let body = format!(r#"{{"model":"large-1","usage":{{"output_tokens":{tokens}}}}}"#);
        gate.call("POST", "/v1/messages").key(key).body(&body)
    };
    assert_eq!(drain(&using("a/u/tier-1", 10)), "50, then 429 from requests");
    assert_eq!(drain(&using("b/u/tier-1", 10_000)), "3, then 429 from tokens");
    assert_eq!(drain(&using("c/u/tier-2", 5_000)), "90, then 429 from tokens");
}

#[test]
fn the_limits_of_docker_hub_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("docker-hub", Upstream::echo(), &[]);
    let pull = |method, address| gate.call(method, "/v2/a/b/c/manifests/latest").from(address);
    assert_eq!(pull("HEAD", "2001:db8::1").remaining(), 100);
    assert_eq!(drain(&pull("GET", "2001:db8::1")), "100, then 429 from anonymous");
    assert_eq!(drain(&pull("GET", "2001:db8::2")), "0, then 429 from anonymous");
    let look = pull("HEAD", "2001:db8::1").send();
    assert_eq!((look.status(), look.number("x-ratelimit-remaining")), (200, 0));
    assert_eq!(gate.get("/v2/a/blobs/1").from("2001:db8::1").status(), 200);
    assert_eq!(drain(&pull("GET", "2001:db8::1").key("t/a/free")), "200, then 429 from signed-in");
    assert_eq!(pull("GET", "2001:db8::1").key("t/b/paid").admitted(210), 210);
}

#[test]
fn the_limits_of_lets_encrypt_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("lets-encrypt", Upstream::echo(), &[(500, 15)]);
    for (path, admitted, limit) in [
        ("/acme/chall/1", 125, "acme"),
        ("/acme/new-nonce", 10, "new-nonce"),
        ("/acme/new-order", 200, "new-order"),
        ("/acme/renewal-info/1", 100, "renewal-info"),
    ] {
        assert_eq!(drain(&gate.get(path)), format!("{admitted}, then 503 from {limit}"));
    }
    let sign_up = |address| drain(&gate.call("POST", "/acme/new-acct").from(address));
    assert_eq!(sign_up("2001:db8:0:1::1"), "10, then 503 from sign-ups");
    assert_eq!(sign_up("2001:db8:0:2::1"), "5, then 503 from sign-ups-per-48");
    assert_eq!(sign_up("2001:db8:1:1::1"), "10, then 503 from sign-ups");
}

#[test]
fn the_limits_of_mastodon_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("mastodon", Upstream::echo(), &[(1500, 400)]);
    let call = |method, target, key| gate.call(method, target).key(key);
    assert_eq!(drain(&gate.get("/api/v1/home")), "300, then 429 from anonymous");
    assert_eq!(drain(&call("GET", "/api/v1/home", "t/a/p/1")), "300, then 429 from token");
    assert_eq!(drain(&call("GET", "/api/v1/home", "t/a/p/2")), "100, then 429 from user");
    assert_eq!(call("GET", "/api/v1/home?max_id=9", "t/b/p/1").admitted(200), 200);
    assert_eq!(drain(&call("GET", "/api/v1/home?page=2", "t/b/p/2")), "100, then 429 from paging");
    assert_eq!(call("DELETE", "/api/v1/statuses/1", "t/c/p").admitted(20), 20);
    assert_eq!(
        drain(&call("POST", "/api/v1/statuses/2/unreblog", "t/c/p")),
        "10, then 429 from deleting"
    );
    assert_eq!(gate.call("POST", "/auth/sign_in").admitted(20), 20);
    assert_eq!(drain(&gate.call("POST", "/auth/sign_in.json")), "5, then 429 from sign-in");
}

#[test]
fn the_limits_of_gitlab_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("gitlab", Upstream::echo(), &[]);
    let sign_in = gate.call("POST", "/users/sign_in");
    assert_eq!(sign_in.admitted(40), 40);
    assert_eq!(
        drain(&sign_in.clone().header("x-status", "401")),
        "30, then 429 from failed-sign-ins"
    );
    assert_eq!([sign_in.status(), sign_in.from("192.0.2.9").status()], [429, 200]);
}

#[test]
fn the_limits_of_an_nginx_edge_can_be_expressed() {
    let Example(Stack { gate, .. }, _) = &example("nginx-edge", Upstream::holding(), &[]);
    assert_eq!(drain(&gate.get("/api/v1/a")), "21, then 503 from api");

    assert_eq!(gate.get("/api/v2/a").status(), 200);
    let _waiting = [(); 20].map(|()| gate.get("/api/v2/a").begin());
    gate.wait_for_metric("queued_requests", 20.0);
    assert_eq!(drain(&gate.get("/api/v2/a")), "0, then 503 from queued");

    let export = gate.get("/api/v1/export/stream").from("192.0.2.9");
    let _streams = [(); 5].map(|()| export.hold());
    assert_eq!(drain(&export), "0, then 503 from exports");
}
