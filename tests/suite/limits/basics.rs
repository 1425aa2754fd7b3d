//! What limits do, in memory and in Redis alike.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use tidegate::clock;

use crate::support::{Stack, eventually, in_parallel, on_both_stores};

#[test]
fn remaining_counts_down_and_the_refusal_tells_the_truth() {
    let config = "response.documentation = 'https://docs.test/limits'
                  limits.api = { rate = '2/hour', burst = 3 }";
    on_both_stores(config, |Stack { gate, upstream, .. }| {
        let now = || clock::now().as_micros().div_ceil(1_000_000);
        let before = now();
        let replies = [(); 5].map(|()| gate.get("/").send());
        let after = now();
        let seen =
            replies.each_ref().map(|reply| (reply.status(), reply.number("x-ratelimit-remaining")));
        assert_eq!(seen, [(200, 2), (200, 1), (200, 0), (429, 0), (429, 0)]);
        assert_eq!(upstream.requests().len(), 3);
        assert_eq!(replies[2].header("retry-after"), None);

        let refusal = &replies[4];
        let wait = refusal.number("retry-after");
        assert!((1799 - (after - before)..=1800).contains(&wait));
        assert!((before + 5400..=after + 5400).contains(&refusal.number("x-ratelimit-reset")));
        assert_eq!(refusal.number("x-ratelimit-limit"), 3);
        assert_eq!(refusal.header("x-ratelimit-policy"), Some("api"));
        assert_eq!(refusal.header("cache-control"), Some("no-store"));
        assert_eq!(refusal.header("content-type"), Some("application/problem+json"));
        let sentence = "Rate limit exceeded. Try again in 30 minutes.";
        let expected = json!({
            "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
            "title": "Too Many Requests", "status": 429, "detail": sentence, "message": sentence,
            "error": "rate_limit_exceeded", "retry_after": wait, "limit": 2, "window": "3600s",
            "burst": 3, "policy": "api", "violated-policies": ["api"],
            "documentation": "https://docs.test/limits",
        });
        assert_eq!(refusal.json(), expected);
    });
}

#[test]
fn a_client_that_waits_as_long_as_it_is_told_is_admitted_however_it_polls() {
    on_both_stores("limits.a.rate = '1/1500ms'", |Stack { gate, .. }| {
        let call = gate.get("/");
        let refusal = std::iter::repeat_with(|| call.send()).find(|reply| reply.status() == 429);
        let due = Instant::now() + Duration::from_secs(refusal.unwrap().number("retry-after"));
        eventually("the wait is over", || {
            let over = Instant::now() >= due;
            let admitted = call.status() == 200;
            assert!(admitted || !over);
            admitted
        });
    });
}

#[test]
fn a_pause_earns_only_its_own_tokens() {
    on_both_stores("limits.a = { rate = '1/s', burst = 50 }", |Stack { gate, .. }| {
        let started = Instant::now();
        let at_first = gate.get("/").admitted(60);
        // The pause is the subject: a key that expired during it would start full.
        sleep(Duration::from_secs(3));
        let later = gate.get("/").admitted(60);
        assert!(at_first >= 50 && later >= 3);
        assert!(at_first + later <= 50 + started.elapsed().as_secs() as usize);
    });
}

#[test]
fn concurrent_requests_never_overdraw() {
    on_both_stores(
        "limits.a = { rate = '1/hour', burst = 50 }",
        |Stack { gate, upstream, .. }| {
            let admitted = in_parallel(20, |_| gate.get("/").admitted(10));
            assert_eq!((admitted.iter().sum::<usize>(), upstream.requests().len()), (50, 50));
        },
    );
}

#[test]
fn a_refused_request_spends_nothing_on_its_other_limits() {
    let config = "identity.headers = { tenant = 'x-tenant', user = 'x-user' }
                  limits.user = { key = 'user', rate = '5/hour' }
                  limits.tenant = { key = 'tenant', rate = '10/hour' }";
    on_both_stores(config, |Stack { gate, .. }| {
        let user = |name| gate.get("/").header("x-tenant", "acme").header("x-user", name);
        assert_eq!(["a", "b", "c"].map(|name| user(name).admitted(50)), [5, 5, 0]);
    });
}

#[test]
fn headers_describe_the_least_left_or_else_the_longest_wait() {
    let config = "limits.a = { rate = '1/hour', burst = 2 }
                  limits.b = { rate = '1/week', burst = 1, match.path = '/b', status = 503 }
                  limits.c = { rate = '1/day', burst = 9 }";
    on_both_stores(config, |Stack { gate, .. }| {
        let seen = ["/b", "/", "/", "/b", "/b"].map(|path| {
            let reply = gate.get(path).send();
            format!("{} {}", reply.status(), reply.header("x-ratelimit-policy").unwrap())
        });
        assert_eq!(seen, ["200 b", "200 a", "429 a", "503 b", "503 b"]);
    });
}

#[test]
fn our_headers_replace_the_upstreams_unless_it_refused() {
    let Stack { gate, upstream: _upstream, .. } = Stack::in_memory("limits.a.rate = '9/hour'");
    let call = gate.get("/").header("x-reply", "X-RateLimit-Limit: 777");
    assert_eq!(call.send().number("x-ratelimit-limit"), 9);
    let refusal = call.header("x-status", "429").send();
    assert_eq!(refusal.number("x-ratelimit-limit"), 777);
    assert_eq!(refusal.header("x-ratelimit-remaining"), None);
}

#[test]
fn the_headers_can_be_turned_off() {
    let stack = Stack::in_memory("response.headers = []\nlimits.a.rate = '1/hour'");
    let [admitted, refused] = [(); 2].map(|()| stack.gate.get("/").send());
    assert_eq!([&admitted, &refused].map(|reply| reply.header("x-ratelimit-limit")), [None, None]);
    assert!(refused.number("retry-after") > 0);
}

#[test]
fn tenant_beats_plan_beats_the_limits_own_numbers() {
    let config = "[tenants]
                  free = { api_keys = 'free' }
                  pro = { plan = 'pro', api_keys = ['pro', 'pro-2'] }
                  acme = { plan = 'pro', api_keys = 'acme' }
                  staff = { plan = 'internal', api_keys = 'staff' }
                  gone = { plan = 'pro', api_keys = 'gone' }
                  [limits.api]
                  key = 'tenant'
                  rate = '10/hour'
                  burst = 2
                  plans = { pro.burst = 4, internal = 'unlimited' }
                  tenants = { acme.rate = '7/hour', gone = 'deny' }";
    on_both_stores(config, |Stack { gate, .. }| {
        let admitted = ["free", "pro", "pro-2", "acme", "staff"]
            .map(|key| gate.get("/").key(key).admitted(20));
        assert_eq!(admitted, [2, 4, 0, 7, 20]);
        let denied = gate.get("/").key("gone").send();
        assert_eq!((denied.status(), &denied.json()["policy"]), (403, &json!("api")));
    });
}

#[test]
fn no_spelling_of_a_path_dodges_its_limit() {
    on_both_stores(
        "limits.login = { rate = '1/hour', match.path = '/login' }",
        |Stack { gate, .. }| {
            assert_eq!(gate.get("/login").status(), 200);
            for path in [
                "/login/",
                "//login",
                "/LOGIN",
                "/%6cogin",
                "/login;a=b",
                "/x/../login",
                "/./login",
                "/x/%2e%2e/login",
                "/x/..;/login",
                "/login/../x",
                "/login?a=b",
                "/%2flogin",
                "/a%5cb/..%2flogin",
                "http://other.test/login",
            ] {
                assert_eq!(gate.get(path).status(), 429, "{path}");
            }
            assert_eq!(gate.get("/loginhelp").admitted(3), 3);
        },
    );
}

#[test]
fn an_exception_holds_only_for_the_plain_spelling() {
    let stack = Stack::in_memory("limits.a = { rate = '1/hour', except.path = '/health' }");
    assert_eq!(stack.gate.get("/").admitted(2), 1);
    assert_eq!(stack.gate.get("/health/db").admitted(2), 2);
    for path in ["/health/../orders", "/orders/../health", "/HEALTH", "/health/..%2forders"] {
        assert_eq!(stack.gate.get(path).status(), 429, "{path}");
    }
}

#[test]
fn every_field_of_a_matcher_must_hold() {
    let config = "tenants.acme = { plan = 'pro', api_keys = 'k' }
                  [limits.a]
                  rate = 'deny'
                  [[limits.a.match]]
                  host = '*.Shop.test'
                  method = ['post', 'PUT']
                  path_regex = '\\.json$'
                  [[limits.a.match]]
                  header = { User-Agent = '(?i)bot', x-polite = false }
                  query.page = true
                  [[limits.a.match]]
                  ip = '198.51.100.0/24'
                  authenticated = false
                  [[limits.a.match]]
                  path = '/beta'
                  plan = 'pro'
                  tenant = 'acme'";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let bot = |target| gate.get(target).header("user-agent", "a Bot");
    for (matches, call) in [
        (true, gate.call("PUT", "/a.JSON").host("EU.shop.test.:80")),
        (false, gate.call("PUT", "/a.json").host("shop.test")),
        (false, gate.call("PUT", "/a.xml").host("eu.shop.test")),
        (false, gate.get("/a.json").host("eu.shop.test")),
        (true, bot("/?p%61ge")),
        (true, bot("/?page=1").header("user-agent", "a decoy")),
        (false, bot("/?pages=1")),
        (false, bot("/?page=1").header("x-polite", "yes")),
        (true, gate.get("/").from("198.51.100.7").key("invented")),
        (false, gate.get("/").from("198.51.100.7").key("k")),
        (true, gate.get("/beta").key("k")),
        (false, gate.get("/beta")),
    ] {
        assert_eq!(call.status(), if matches { 403 } else { 200 }, "{}", call.bytes());
    }
}

#[test]
fn get_covers_head_unless_the_limit_names_head() {
    for (fields, remaining) in [
        ("match.method = 'GET'", 8),
        ("costs = { match.method = 'GET', cost = 5 }", 4),
        ("costs = [{ match.method = 'GET', cost = 5 }, { match.method = 'HEAD', cost = 0 }]", 9),
    ] {
        let Stack { gate, .. } =
            &Stack::in_memory(&format!("[limits.a]\nrate = '9/day'\n{fields}"));
        assert_eq!(gate.call("HEAD", "/").remaining(), remaining, "{fields}");
    }
}

#[test]
fn a_format_suffix_earns_no_other_bucket_and_loosens_nothing() {
    let Stack { gate, .. } = &Stack::in_memory(
        "limits.login = { rate = '1/day', match.path = '/login' }
         limits.each = { rate = '1/day', key = ['ip', 'path:id'], match.path = '/items/{id}' }
         limits.api = { rate = '1/day', match.path = '/api', except.path = '/api/up' }",
    );
    for (path, status) in [
        ("/login", 200),
        ("/login.json", 429),
        ("/LOGIN%2eany/", 429),
        ("/logins", 200),
        ("/login.d/x", 200),
        ("/items/7", 200),
        ("/items/7.any", 429),
        ("/items/007.json", 429),
        ("/items/ann", 200),
        ("/items/ann.XML", 429),
        ("/items/ann.smith", 200),
        ("/api/up.json", 200),
        ("/api/up.json", 429),
        ("/api/up", 200),
    ] {
        assert_eq!(gate.get(path).status(), status, "{path}");
    }
}

#[test]
fn a_policy_is_in_whole_seconds_and_a_refusal_names_every_limit_that_is_exceeded() {
    let Stack { gate, .. } = &Stack::in_memory(
        "response.headers = 'ietf-10'
         limits.quick = { rate = '5/100ms', match.path = '/quick' }
         limits.hourly = { rate = '1/hour', match.path = '/slow' }
         limits.daily = { rate = '1/day', match.path = '/slow' }",
    );
    assert_eq!(gate.get("/quick").send().header("ratelimit-policy"), Some("\"quick\";q=50;w=1"));
    gate.get("/slow").send();
    assert_eq!(gate.get("/slow").send().json()["violated-policies"], json!(["daily", "hourly"]));
}
