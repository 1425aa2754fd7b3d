//! The dashboard, in a real browser.

use crate::support::{ADMIN, Browser, Call, Gate, Process, Stack, TOKEN, eventually, tidegate};

const HOSTILE: &str = "<img src=x onerror=alert(1)>";

#[test]
fn an_operator_signs_in_finds_a_caller_and_acts_on_them() {
    let config = "identity.headers.tenant = 'x-tenant'
                  limits.api = { key = 'tenant', rate = '2/hour' }
                  limits.trial = { rate = '1/hour', mode = 'shadow' }";
    let mut stack = Stack::with_redis(&[ADMIN, config].concat());
    let (browser, call) = (Browser::start(), stack.gate.get("/").header("x-tenant", HOSTILE));
    let press = |label: &str| browser.click(&format!("//*[@id='caller']//button[.='{label}']"));
    let confirm = || browser.click("//*[@id='confirm']");

    browser.open(&format!("http://{}/", stack.gate.admin));
    for (token, selector, text) in
        [("wrong", "#sign-in-error", "missing or wrong"), (TOKEN, "#heaviest", "No requests yet")]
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
