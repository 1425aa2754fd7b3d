//! What ships for Prometheus users, against a real Prometheus.

use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::Value;

use crate::support::{Authority, Call, Port, Process, Stack, eventually, run};

const DOCKER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docker");

#[test]
fn the_alert_rules_pass_their_tests_and_each_has_a_runbook_entry() {
    for arguments in [["check", "config", "prometheus.yml"], ["test", "rules", "alerts_test.yml"]] {
        let output = run(Command::new("promtool").args(arguments).current_dir(DOCKER), "");
        assert!(output.status.success(), "{output:?}");
    }
    let read = |name: &str| fs::read_to_string(format!("{DOCKER}/{name}")).unwrap();
    let rules = read("alerts.yml");
    let alerts: Vec<_> = rules.lines().filter_map(|line| line.split_once("alert: ")).collect();
    assert_eq!(alerts.len(), 11);
    for (_, name) in alerts {
        assert!(
            read("alerts_test.yml").contains(name)
                && read("../docs/troubleshooting.md").contains(name),
            "{name}"
        );
    }
}

#[test]
fn every_query_of_the_grafana_dashboard_and_every_metric_in_an_alert_has_data() {
    let closed = Port::reserve();
    let lookup = format!("identity.lookup.url = 'http://{}'\n", closed.address);
    let authority = Authority::new();
    let tls = format!(
        "tls = {{ listen = '127.0.0.1:0', cert = '{}', key = '{}' }}\n",
        authority.cert, authority.key
    );
    let config = lookup
        + &tls
        + "tenants.acme.api_keys = 'k'\nlimits.a = { key = 'tenant', rate = '5/s', adaptive.latency = '1s' }";
    let (stack, port) = (Stack::with_redis(&config), Port::reserve());
    let scraping = format!(
        "scrape_configs: [{{ job_name: t, scrape_interval: 1s, static_configs: [targets: ['{}']] }}]",
        stack.gate.admin
    );
    fs::write(stack.gate.folder.path().join("prometheus.yml"), scraping).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    command.arg(format!("--web.listen-address={}", port.address));
    let prometheus = Process::spawn(command.current_dir(&stack.gate.folder));
    prometheus.line_with("ready to receive");

    let dashboard: Value =
        serde_json::from_slice(&fs::read(format!("{DOCKER}/grafana.json")).unwrap()).unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    let mut queries: Vec<_> = targets
        .map(|target| target["expr"].as_str().unwrap().replace("$__rate_interval", "1m"))
        .collect();
    let rules = fs::read_to_string(format!("{DOCKER}/alerts.yml")).unwrap();
    queries.extend(
        Regex::new(r"tidegate_\w+(\{.*?\})?")
            .unwrap()
            .find_iter(&rules)
            .map(|found| found.as_str().into()),
    );
    for query in queries {
        let target = format!(
            "/api/v1/query?query={}",
            form_urlencoded::byte_serialize(query.as_bytes()).collect::<String>()
        );
        eventually(&format!("{query} has data"), || {
            stack.gate.get("/").key("k").admitted(1);
            let reply = Call::new(port.address, "GET", &target).send().json();
            reply["data"]["result"][0]["value"][1].as_str().is_some_and(|value| value != "NaN")
        });
    }
}
