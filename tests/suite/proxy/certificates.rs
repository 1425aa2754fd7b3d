//! Several certificates on one listener.

use std::process::Command;

use crate::support::{Authority, Gate, Upstream, curl, run};

#[test]
fn the_name_picks_the_certificate_and_the_first_is_the_default() {
    let all = ["127.0.0.1", "*.shop.test", "Pay.shop.test"].map(Authority::issuing_for);
    let (certs, keys) = (all.each_ref().map(|own| &own.cert), all.each_ref().map(|own| &own.key));
    let upstream = Upstream::echo();
    let gate = Gate::start(
        &upstream.url(),
        &format!("tls = {{ listen = '127.0.0.1:0', cert = {certs:?}, key = {keys:?} }}"),
    );
    let target = format!("::{}", gate.tls_url().trim_start_matches("https://"));
    let verifies = |host: &str, nth: usize| {
        curl(&["--cacert", &all[nth].ca, "--connect-to", &target, &format!("https://{host}/")])
            .is_ok()
    };
    assert!(verifies("127.0.0.1", 0) && verifies("a.shop.test", 1) && verifies("PAY.shop.test", 2));
    assert!(!verifies("pay.shop.test", 1) && !verifies("a.b.shop.test", 1));
    // The start of the year 4096, which is what the test's certificates have.
    assert_eq!(
        gate.metric(&format!("certificate_expiry_timestamp_seconds{{cert={:?}", certs[2])),
        67_090_118_400.0
    );
}

#[test]
fn a_bad_preface_after_agreeing_on_http2_gets_no_http1_answer() {
    let (upstream, authority) = (Upstream::echo(), Authority::new());
    let gate = Gate::start(&upstream.url(), &authority.tls_section());
    let answer = |protocol| {
        let mut command = Command::new("openssl");
        command.args(["s_client", "-quiet", "-alpn", protocol, "-connect"]);
        run(
            command.arg(gate.tls_url().trim_start_matches("https://")),
            "INVALID CONNECTION PREFACE\r\n\r\n",
        )
        .stdout
    };
    assert!(answer("h2").is_empty() && answer("http/1.1").starts_with(b"HTTP/1.1 400"));
}
