//! Fields that would do nothing, or the wrong thing, are refused.

use std::fs;

use tempfile::TempDir;

use super::monthly;
use crate::support::{run, tidegate};

#[test]
fn each_slip_is_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tidegate.toml");
    let token = "token = 'a-token-that-is-long-enough'";
    for (config, advice) in [
        (monthly("timezone = 'America/NewYork'"), "America/New_York"),
        (monthly("notify_at = 80"), "such as 0.8"),
        (format!("tenants.acme.billing_day = 32\n{}", monthly("")), "31"),
        (
            monthly("notify_at = 1")
                .replace("fixed-window", "token-bucket")
                .replace("month'", "day'"),
            "fixed window",
        ),
        ("limits.a = { rate = '1/s', timezone = 'Europe/Paris' }".into(), "means nothing"),
        ("limits.a = { rate = '1/s', record = true }".into(), "verified tenants"),
        (
            "events = { webhook = 'http://127.0.0.1:1', secret = 'whsec_not base64 at all' }"
                .into(),
            "base64",
        ),
        (format!("admin.{token}\nadmin.tokens.b = {{ {token}, role = 'viewer' }}"), "already"),
    ] {
        fs::write(&path, format!("upstream = 'http://127.0.0.1:1'\n{config}")).unwrap();
        let output = run(tidegate().args(["check", "-c"]).arg(&path), "");
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(advice), "{config}: {said}");
    }
}
