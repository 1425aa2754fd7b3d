//! `tidegate test`, and the other commands that can do without secrets.

use std::fs;

use tempfile::TempDir;

use crate::support::{root, run, tidegate};

const CONFIG: &str = r#"
    upstream = "${TIDEGATE_UNSET_UPSTREAM}"
    tls = { listen = "127.0.0.1:8443", cert = "missing.pem", key = "missing.key" }
    redis = { url = "${TIDEGATE_UNSET_REDIS}", username = "u", password_file = "missing" }
    listen = []
    admin.token = "${TIDEGATE_UNSET_TOKEN}"
    identity.jwt.secret = "${TIDEGATE_UNSET_SECRET}"
    tenants.acme = { plan = "pro", api_keys = ["listed", "${TIDEGATE_UNSET_KEY}"] }
    [limits]
    login = { key = "body:email", rate = "2/min", match.path = "/login", count_status = 401 }
    api = { key = "tenant", rate = "1/day", plans.pro = "10/day", match.path = "/api", cost_header = "x-cost" }
    trial = { rate = "1/day", mode = "shadow", match.path = "/new" }
"#;

fn command(config: &str, tests: &str, arguments: &[&str]) -> (i32, String) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("tidegate.toml"), config).unwrap();
    fs::write(folder.path().join("tests.toml"), tests).unwrap();
    let output = run(tidegate().current_dir(&folder).args(arguments), "");
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn steps(steps: &str) -> (i32, String) {
    command(CONFIG, &format!("[[test]]\nname = 'it'\nsteps = [{steps}]"), &["test", "tests.toml"])
}

#[test]
fn every_example_policy_passes_its_tests() {
    let folder = root().join("config/policies");
    let files = fs::read_dir(&folder).unwrap().map(Result::unwrap);
    let names: Vec<_> =
        files.filter(|file| file.path().is_file()).map(|file| file.file_name()).collect();
    assert_eq!(names.len(), 10);
    for name in names {
        let tests = folder.join("tests").join(&name);
        let output = run(tidegate().arg("test").arg(tests).arg("-c").arg(folder.join(&name)), "");
        assert!(output.status.success(), "{name:?}: {output:?}");
    }
}

#[test]
fn steps_give_bodies_statuses_keys_names_and_costs_with_no_secret_at_hand() {
    let found = steps(
        r#"{ request = "POST /login", body = "email=a", times = 5, expect = "allowed" },
        { request = "POST /login", body = "email=a", status = 401, times = 2, expect = "allowed" },
        { request = "POST /login", body = '{"email":"A"}', ip = "::1", expect = "refused", by = "login" },
        { request = "GET /api", headers = { X-Api-Key = "listed" }, cost = 8, expect = "allowed" },
        { request = "GET /api", api_key = "${TIDEGATE_UNSET_KEY}", expect = "allowed" },
        { request = "GET /api", tenant = "acme", expect = "Allowed" },
        { request = "GET /api", tenant = "acme", expect = "refused", by = "api" },
        { request = "GET /api", api_key = "unlisted", expect = "allowed" },
        { request = "GET /api", api_key = "another", expect = "refused" },
        { request = "GET /new" },
        { request = "GET /new", expect = "would-refuse", by = "trial" }"#,
    );
    assert_eq!(found, (0, "ok     it\n".into()));
}

#[test]
fn a_body_past_the_bound_is_refused_as_the_proxy_would() {
    let config = format!("bounds.body = '200'\n{CONFIG}");
    for (length, expect) in [(194, "allowed"), (195, "refused")] {
        let body = format!("email={}", "a".repeat(length));
        let step = format!("{{ request = 'POST /login', body = '{body}', expect = '{expect}' }}");
        let tests = format!("[[test]]\nname = 'it'\nsteps = [{step}]");
        assert_eq!(command(&config, &tests, &["test", "tests.toml"]), (0, "ok     it\n".into()));
    }
}

#[test]
fn a_failing_test_exits_with_1_and_shows_the_step_and_what_happened() {
    for (step, got) in [
        (
            "request = 'GET /api', times = 3, expect = 'allowed'",
            "request 2 of 3\n  expected: allowed\n  got:      refused by api",
        ),
        ("request = 'GET /api', expect = 'refused'", "allowed, with 0 left on api"),
        ("request = 'GET /', expect = 'delayed'", "no enforced limit applies"),
        ("request = 'GET /api', expect = 'would-refuse'", "allowed, with 0 left"),
        ("request = 'POST /login', body = '{', expect = 'refused', by = 'api'", "refused by login"),
    ] {
        let (status, said) = steps(&format!("{{ wait = '1s' }}, {{ {step} }}"));
        assert!(
            status == 1 && said.contains("FAILED it\n  step 2: ") && said.contains(got),
            "{said}"
        );
    }
}

#[test]
fn a_test_that_could_prove_nothing_is_refused() {
    for (step, cause) in [
        ("request = 'GET /'", "has an `expect`"),
        ("request = 'GET /', expect = 'refused', by = 'logn'", "`login`"),
        ("request = 'GET /', expect = 'allowed', by = 'api'", "`by` goes with"),
        ("request = 'GET /', expect = 'allowed', times = 0", "`times` is from 1"),
        ("request = 'GET /', expect = 'allowed', wait = '1s'", "a step of its own"),
        ("request = 'GET /', expct = 'allowed'", "`expect`"),
        ("request = '/', expect = 'allowed'", "POST /login"),
        ("expect = 'allowed'", "needs a `request`"),
    ] {
        let (status, said) = steps(&format!("{{ {step} }}"));
        assert!(status == 2 && said.contains(cause), "{said}");
    }
    assert_eq!(command(CONFIG, "", &["test", "tests.toml"]).0, 2);
}

#[test]
fn check_and_explain_do_without_secrets_only_when_asked() {
    assert_eq!(command(CONFIG, "", &["check"]).0, 2);
    let (status, said) = command(CONFIG, "", &["check", "--no-secrets"]);
    assert!(status == 0 && said.contains("does not check [tls]"), "{said}");
    let unset_rate = CONFIG.replace("2/min", "${TIDEGATE_UNSET_RATE}");
    let (status, said) = command(&unset_rate, "", &["check", "--no-secrets"]);
    assert!(status == 2 && said.contains("`TIDEGATE_UNSET_RATE` is not set"), "{said}");

    for (names, numbers) in [
        (&["--tenant", "acme"][..], "10 per day"),
        (&["--tenant", "acme", "--plan", "free"], "1 per day"),
    ] {
        let (status, said) =
            command(CONFIG, "", &[&["explain", "GET", "/api", "--no-secrets"], names].concat());
        assert!(
            status == 0 && said.contains("tenant \"acme\"") && said.contains(numbers),
            "{said}"
        );
    }
}

#[test]
fn a_route_with_a_credential_turns_strangers_away_in_a_test_and_in_explain() {
    let config = "upstream = 'http://127.0.0.1:1'\nrequest_headers.authorization = 'Bearer x'\ntenants.a.api_keys = 'k'";
    let tests = "[[test]]\nname = 'it'\nsteps = [{ request = 'GET /', expect = 'refused' }, { request = 'GET /', tenant = 'a', expect = 'allowed' }]";
    assert_eq!(command(config, tests, &["test", "tests.toml"]).0, 0);
    assert!(command(config, "", &["explain", "GET", "/"]).1.contains("nothing is charged. 401"));
}
