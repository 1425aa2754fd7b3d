//! Mistakes in limits that read the body.

use std::path::Path;

use tidegate::config::Config;

#[test]
fn each_mistake_is_told_its_fix() {
    let limit = |fields: &str| format!("[limits.a]\nmatch.path = '/v1'\n{fields}");
    let tokens = |fields: &str| limit(&format!("rate = '9 tokens/s'\n{fields}"));
    let asked = "[[decision_service]]\nprotocol = 'json'\nlisten = '127.0.0.1:0'";
    for (config, words) in [
        ("limits.a.rate = '9 tokens/s'".into(), "needs a `path` or `path_regex`"),
        ("limits.a = { rate = '9/s', match.body.a = true }".into(), "needs a `path`"),
        (limit("rate = '9/s'\nkey = 'body:email'"), "a new value would get them a new allowance"),
        (limit("rate = '9/s'\nkey = 'body:a..b'"), "such as \"email\""),
        (limit("rate = '9/s'\nmatch.body.user.email = 'a'"), "needs quotes"),
        (limit(&format!("rate = '9/s'\nmatch.body.a = true\n{asked}")), "two configs can share"),
        (tokens(asked), "two configs can share"),
        (tokens("algorithm = 'sliding-log'"), "cannot count tokens"),
        (tokens("cost = 5"), "the model's usage is the cost"),
        (tokens("scope = 'partitioned'"), "can exceed a share"),
        (
            tokens("key = 'tenant'\nplans.pro = '99/s'\n[tenants.t]\nplan = 'pro'\napi_keys = 'k'"),
            "\"1000 tokens/day\"",
        ),
        (limit("rate = '$9/day'\nburst = 5"), "it counts millionths"),
        (tokens("[prices]\ngpt-4.1 = { input = 1, output = 1 }"), "needs quotes"),
        ("tenants.t.api_keys = '$TEAM_KEY'".into(), "without its braces"),
        (limit("rate = '$9/day'"), "needs [prices]"),
        (limit("rate = '9/s'\n[prices]\na = { input = 1, output = 1 }"), "means nothing without"),
        (tokens("[prices]\na = { input = 2.5e-6, output = 1 }"), "price of one token"),
        (
            tokens("[prices]\na = { input = 1, output = 1 }\nA = { input = 2, output = 1 }"),
            "two prices",
        ),
        ("bounds = { body = '2MiB', bodies = '1MiB' }".into(), "no room for one `body`"),
    ] {
        let text = format!("upstream = 'http://localhost'\n{config}");
        let error = Config::parse(Path::new("t.toml"), &text).err().expect(&config).to_string();
        assert!(error.contains(words), "{config}\n{error}");
    }
}
