//! The admin port's metrics and health checks.

use std::process::Command;

use crate::support::{Call, Stack, run};

#[test]
fn metrics_count_what_happened_and_satisfy_promtool() {
    let Stack { gate, .. } =
        &Stack::with_redis("limits = { a.rate = '2/hour', b.rate = '9/hour' }");
    assert_eq!(gate.get("/").admitted(5), 2);
    for (series, value) in [
        (r#"requests_total{code="200",route="default"}"#, 2.0),
        (r#"requests_total{code="429",route="default"}"#, 3.0),
        (r#"decisions_total{limit="a",result="allowed"}"#, 2.0),
        (r#"decisions_total{limit="a",result="refused"}"#, 3.0),
        (r#"decisions_total{limit="b""#, 2.0),
        (r#"remaining_ratio_bucket{limit="a",le="0"}"#, 4.0),
        (r#"active_keys{limit="a"}"#, 1.0),
        ("check_duration_seconds_count", 5.0),
        ("upstream_duration_seconds_count", 2.0),
        ("store_up", 1.0),
        ("fleet_instances", 1.0),
    ] {
        gate.wait_for_metric(series, value);
    }
    let verdict = run(Command::new("promtool").args(["check", "metrics"]), &gate.metrics());
    assert!(verdict.status.success() && verdict.stderr.is_empty(), "{verdict:?}");
}

#[test]
fn no_request_adds_a_series() {
    let config =
        "identity.headers.tenant = 'x-tenant'\nlimits.a = { key = 'tenant', rate = '1/hour' }";
    let Stack { gate, .. } = &Stack::in_memory(config);
    let mut wire = gate.connect();
    let mut series_after = |range: std::ops::Range<u32>| {
        for n in range {
            let call = gate.call(&format!("M{n}"), &format!("/{n}")).host(&format!("h{n}"));
            assert_eq!(
                wire.send(call.header("x-tenant", &n.to_string()).bytes()).receive().status(),
                200
            );
        }
        gate.metrics().lines().count()
    };
    assert_eq!(series_after(0..300), series_after(300..3000));
}

#[test]
fn the_admin_paths_are_not_on_the_proxy_port() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("");
    for path in ["/metrics", "/healthz", "/readyz"] {
        assert_eq!(Call::new(gate.admin, "GET", path).status(), 200);
        assert_eq!(gate.get(path).send().text(), "");
    }
    assert_eq!(upstream.requests().len(), 3);
}

#[test]
fn tenants_beyond_the_first_200_are_counted_as_other() {
    let config = "identity.headers.tenant = 'x-tenant'
                  limits.a = { key = 'tenant', rate = '1/hour' }";
    let Stack { gate, .. } = &Stack::in_memory(config);
    for tenant in (0..230).chain([0, 229]) {
        gate.get("/").header("x-tenant", &format!("t{tenant}")).send();
    }
    let allowed = "tidegate_tenant_decisions_total{result=\"allowed\"";
    assert_eq!(gate.metrics().matches(allowed).count(), 201);
    let counts =
        [("allowed", "other"), ("refused", "other"), ("refused", "t0")].map(|(result, tenant)| {
            gate.metric(&format!("tenant_decisions_total{{result=\"{result}\",tenant=\"{tenant}\""))
        });
    assert_eq!(counts, [30.0, 1.0, 1.0]);
}
