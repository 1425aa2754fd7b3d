//! The dashboard, in a real browser.

use crate::support::{
    ADMIN, Browser, Call, Fleet, Gate, Process, Redis, Stack, TOKEN, clear_of_midnight, eventually,
    tidegate,
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>";
const ACME: &str = "tenants.acme.api_keys = 'acme-secret'\n";
const CONFIRM: &str = "//*[@id='confirm']";

fn signed_in(gate: &Gate, token: &str) -> Browser {
    let browser = Browser::start();
    browser.open(&format!("http://{}/#token={token}", gate.admin));
    browser
}

fn look_up(browser: &Browser, kind: &str, name: &str) {
    browser.click(&format!("//*[@id='kind']/option[.='{kind}']"));
    browser.type_into("//*[@id='name']", name);
    browser.click("//button[.='Look up']");
}

fn press(browser: &Browser, within: &str, label: &str) {
    browser.click(&format!("//*[@id='{within}']//button[.='{label}']"));
}

#[test]
fn an_operator_signs_in_finds_a_caller_and_acts_on_them() {
    let config = "identity.headers.tenant = 'x-tenant'
                  limits.api = { key = 'tenant', rate = '2/hour' }
                  limits.trial = { rate = '1/hour', mode = 'shadow' }";
    let mut stack = Stack::with_redis(&[ADMIN, config].concat());
    let (browser, call) = (Browser::start(), stack.gate.get("/").header("x-tenant", HOSTILE));
    let press = |label: &str| press(&browser, "caller", label);
    let confirm = || browser.click(CONFIRM);

    browser.open(&format!("http://{}/", stack.gate.admin));
    for (token, selector, text) in
        [("it’s wrong", "#sign-in-error", "Wrong token"), (TOKEN, "#heaviest", "No requests yet")]
    {
        browser.type_into("//*[@id='token']", token);
        browser.click("//button[.='Sign in']");
        browser.shows(selector, text);
    }
    browser.shows("#health", "1 instance healthy");
    browser.shows("#limits .pill", "shadow");

    assert_eq!(call.admitted(5), 2);
    browser.shows("#most-refused", HOSTILE);
    browser.click("//*[@id='most-refused']/button");
    browser.shows("#caller", "Refused 3× by api");
    press("Reset");
    confirm();
    browser.shows("#change-warnings", "Not cleared: trial");
    browser.press_key("//*[@id='cancel']", Browser::ESCAPE);
    browser.shows("#caller", "2 of 2 left");

    press("Override");
    browser.type_into("//input[@name='amount']", "7");
    browser.type_into("//input[@name='reason']", HOSTILE);
    confirm();
    browser.shows("#change-error", "needs a unit");
    browser.type_into("//input[@name='amount']", "7/hour");
    confirm();
    browser.shows("#caller", "7 of 7 left");
    browser.shows("#decrees", HOSTILE);
    assert_eq!(call.admitted(9), 7);

    press("Block");
    browser.type_into("//input[@name='reason']", "abuse");
    confirm();
    eventually("they are blocked", || call.status() == 403);

    assert_eq!(browser.evaluate("document.images.length"), 1);
    let foreign =
        "performance.getEntriesByType('resource').filter(it => !it.name.startsWith(origin)).length";
    assert_eq!((browser.evaluate(foreign), browser.complaints()), (0.into(), vec![]));

    stack.redis = None;
    browser.shows("#health", "Redis is unavailable");
    look_up(&browser, "Address", "203.0.113.7");
    press("Block");
    browser.type_into("//input[@name='reason']", "abuse");
    confirm();
    browser.shows("#change-warnings", "on this instance alone");
    assert_eq!(stack.gate.get("/").from("203.0.113.7").status(), 403);

    stack.gate.process.kill();
    browser.shows("#banner", "cannot be reached");
}

#[test]
fn the_demos_link_opens_it_signed_in_and_leaves_no_token_in_the_address() {
    let demo = Process::spawn(tidegate().args(["demo", "--listen", "127.0.0.1:0"]));
    let browser = Browser::start();
    browser.open(demo.line_with("dashboard:").rsplit(' ').next().unwrap());
    browser.shows("#limits", "demo");
    assert_eq!(browser.evaluate("location.hash"), "");

    let page = Call::new(Gate::announced(&demo, "serving metrics"), "GET", "/").send();
    let policy = page.header("content-security-policy").unwrap();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
}

#[test]
fn a_dead_instance_is_named_until_it_is_dismissed_or_replaced() {
    let redis = Redis::start();
    let mut fleet = Fleet::start(3, &[ADMIN, &redis.section()].concat());
    let status = || fleet.gates[0].api("GET", "/api/status", "").json();
    eventually("all have reported", || status()["instances"][2].is_object());
    eventually("each has reported a fleet of three", || {
        let roster: Vec<String> = redis.ask(&format!("HVALS {}", redis.keys("*:roster")[0]));
        roster.iter().all(|entry| entry.starts_with("3:"))
    });
    let ports: Vec<_> = fleet.gates.drain(1..).map(|gate| gate.address.port()).collect();
    let [first, second] = [0, 1].map(|nth| format!(":{}", ports[nth]));
    fleet.gates[0].wait_for_problem(Some("dismiss it"));

    let browser = signed_in(&fleet.gates[0], TOKEN);
    browser.shows("#health", "and 1 more stopped reporting");
    browser.click(&format!("//*[@id='instances']/*[contains(., '{first}')]/button[.='Dismiss']"));
    browser.click(CONFIRM);
    browser.shows("#health", &format!("{second} stopped reporting"));
    let (code, printed) = fleet.gates[0].command("status");
    assert!(code == 3 && printed.contains(&second) && !printed.contains(&first), "{printed}");

    fleet.grow(2);
    browser.shows("#health", "3 instances healthy");
}

#[test]
fn a_part_does_not_carry_over_to_the_next_caller() {
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, ACME, "limits.a.rate = '2/hour'"].concat());
    let [a, b] = ["192.0.2.1", "192.0.2.2"].map(|address| gate.get("/").from(address));
    assert_eq!([a.admitted(2), b.admitted(1)], [2, 1]);

    let browser = signed_in(gate, TOKEN);
    look_up(&browser, "Tenant", "acme");
    browser.type_into("//*[@id='parts']", "ip=192.0.2.1");
    browser.click("//button[.='Look up']");
    browser.shows("#caller", "refused for");
    look_up(&browser, "Address", "192.0.2.2");
    browser.shows("#caller", "1 of 2 left");
    press(&browser, "caller", "Reset");
    browser.click(CONFIRM);
    browser.shows("#caller", "2 of 2 left");
    assert_eq!([a.admitted(2), b.admitted(2)], [0, 2]);
}

#[test]
fn a_reset_says_what_it_did_not_clear_and_asks_for_the_part() {
    let limits = "limits.api = { key = 'tenant', rate = '9/hour' }
        limits.order = { key = ['tenant', 'path:id'], rate = '1/hour', match.path = '/orders/{id}' }";
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, ACME, limits].concat());
    let call = gate.get("/orders/42").key("acme-secret");
    assert_eq!(call.admitted(2), 1);

    let browser = signed_in(gate, TOKEN);
    browser.click("//*[@id='most-refused']/button[contains(., 'by order')]");
    press(&browser, "caller", "Reset");
    browser.click(CONFIRM);
    browser.shows("#change-warnings", "Not cleared: order, which needs path:id");
    assert_eq!(call.status(), 429);
    browser.type_into("//input[@name='path:id']", "42");
    browser.click(CONFIRM);
    eventually("it closes", || browser.evaluate("document.querySelector('dialog').open") == false);
    assert_eq!(call.status(), 200);
}

#[test]
fn lists_update_under_the_focus_and_keep_it_and_selected_text() {
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, "limits.a.rate = '99/hour'"].concat());
    gate.operate("block --ip 203.0.113.0/24 --for 1h --reason scraping");
    gate.operate("block --ip 2001:db8::/32 --for 1h --reason flooding");
    gate.get("/").from("192.0.2.1").admitted(1);
    gate.get("/").from("192.0.2.2").admitted(2);

    let browser = signed_in(gate, TOKEN);
    browser.press_key("//*[@id='decrees']/*[.//strong='2001:db8::/32']/button", Browser::ENTER);
    browser.press_key(CONFIRM, Browser::ENTER);
    browser.shows("#decrees:focus > :only-child", "203.0.113.0/24");

    browser.shows("#heaviest > :nth-child(2)", "192.0.2.1");
    browser.evaluate("document.querySelector('#heaviest > :nth-child(2)').focus()");
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('#decrees strong'))");
    gate.operate("block --ip 198.51.100.1 --for 1h --reason probing");
    gate.get("/").from("192.0.2.1").admitted(5);
    browser.shows("#heaviest > :first-child:focus", "192.0.2.1");
    browser.shows("#decrees", "probing");
    assert_eq!(browser.evaluate("String(getSelection())"), "203.0.113.0/24");
}

#[test]
fn the_card_keeps_up_and_reads_the_recorded_days_once() {
    let limit = "[limits.monthly]
        key = 'tenant'
        algorithm = 'fixed-window'
        rate = '1000/month'
        record = true";
    clear_of_midnight();
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, ACME, limit].concat());
    let call = gate.get("/").key("acme-secret");
    call.admitted(3);
    let usage = || gate.api("POST", "/api/usage", r#"{"who":{"tenant":"acme"}}"#).json();
    eventually("they are recorded", || usage()["rows"][0]["units"] == 3);

    let browser = signed_in(gate, TOKEN);
    look_up(&browser, "Tenant", "acme");
    browser.shows("#days figcaption", "3 used");
    browser.shows("#days .columns > :last-child[title$=': 3 used']", "");

    call.admitted(1);
    browser.shows("#caller", "996 of 1,000 left");
    let block = r#"{"who":{"api_key":"acme-secret"},"duration":"1h","reason":"leaked"}"#;
    assert_eq!(gate.api("POST", "/api/block", block).status(), 200);
    browser.shows("#caller .heading", "key blocked");
    assert!(gate.command("inspect --tenant acme").1.contains("key blocked"));
    let readings = "performance.getEntriesByName(origin + '/api/usage').length";
    assert_eq!((browser.evaluate(readings), browser.complaints()), (1.into(), vec![]));
}

#[test]
fn a_viewer_is_offered_no_changes() {
    let token = "a-viewers-token-that-is-long-enough";
    let viewer = format!("admin.tokens.support = {{ token = '{token}', role = 'viewer' }}\n");
    let limit = "limits.api = { key = 'tenant', rate = '2/hour' }";
    let Stack { gate, .. } = &Stack::in_memory(&[ADMIN, &viewer, ACME, limit].concat());
    gate.operate("block --tenant acme --for 1h --reason unpaid");

    let browser = signed_in(gate, token);
    browser.shows("#actor", "support (viewer)");
    look_up(&browser, "Tenant", "acme");
    browser.shows("#caller", "unpaid");
    let buttons = "[...document.querySelectorAll('button')]
        .filter(it => it.checkVisibility()).map(it => it.innerText).join()";
    assert_eq!(browser.evaluate(buttons), "Sign out,Look up");
}
