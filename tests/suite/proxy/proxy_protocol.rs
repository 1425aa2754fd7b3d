//! The PROXY protocol, from HAProxy and by hand.

use std::fs;
use std::process::Command;

use crate::support::{Authority, Call, Gate, Port, Process, Stack, TRUSTING, Upstream, Wire, curl};

const LINE: &str = "PROXY TCP4 192.0.2.1 192.0.2.2 1000 80\r\n";

#[test]
fn haproxy_names_the_client_in_either_version_and_before_tls() {
    let (upstream, authority) = (Upstream::echo(), Authority::new());
    let config = format!(
        "limits.a.rate = '1/hour'\n{}{TRUSTING}proxy_protocol = true",
        authority.tls_section()
    );
    let gate = Gate::start(&upstream.url(), &config);
    for (client, option, url) in [
        ("192.0.2.1", "send-proxy", gate.url()),
        ("192.0.2.2", "send-proxy-v2", gate.url()),
        ("192.0.2.3", "send-proxy-v2", gate.tls_url()),
    ] {
        let (port, (scheme, address)) = (Port::reserve(), url.split_once("://").unwrap());
        let path = gate.folder.path().join("haproxy.cfg");
        let config = format!(
            "global\n maxconn 50\n noreuseport\nlisten front\n mode tcp\n bind {}\n\
             tcp-request connection set-src ipv4({client})\n server gate {address} {option}\n",
            port.address
        );
        fs::write(&path, config).unwrap();
        let _haproxy = Process::spawn(Command::new("haproxy").args(["-db", "-f"]).arg(path));
        port.wait_until_open();

        let url = format!("{scheme}://{}", port.address);
        let status = |forged: &str| {
            curl(&[
                "--cacert",
                &authority.ca,
                "-H",
                forged,
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                &url,
            ])
            .unwrap()
        };
        assert_eq!(
            [status("X-Forwarded-For: 198.51.100.1"), status("X-Forwarded-For: 198.51.100.2")],
            ["200", "429"]
        );
        assert_eq!(upstream.last().header("x-forwarded-for"), Some(client));
    }
}

#[test]
fn a_trusted_proxy_must_send_the_header_and_nobody_else_may() {
    let upstream = Upstream::echo();
    let gate = Gate::start(&upstream.url(), &format!("{TRUSTING}proxy_protocol = true"));
    let request = gate.get("/").bytes();
    assert_eq!(gate.connect().send(&request).until_closed(), b"");
    assert_eq!(
        gate.connect().send(&LINE[..9]).send([&LINE[9..], &request].concat()).receive().status(),
        200
    );
    assert_eq!(
        gate.connect().send(["PROXY UNKNOWN\r\n", &request].concat()).receive().status(),
        200
    );

    let gate = Gate::start(
        &upstream.url(),
        "client = { trusted_proxies = '192.0.2.9', proxy_protocol = true }",
    );
    assert_eq!(gate.connect().send([LINE, &request].concat()).receive().status(), 400);
    gate.process.line_with("set client.proxy_protocol");
    assert_eq!(gate.get("/").status(), 200);
    let check = Call::new(gate.admin, "GET", "/readyz").bytes();
    assert_eq!(Wire::connect(gate.admin).send([LINE, &check].concat()).receive().status(), 200);
}

#[test]
fn a_balancer_that_has_ended_tls_can_say_so() {
    let (upstream, authority, port) = (Upstream::echo(), Authority::new(), Port::reserve());
    let gate = Gate::start(&upstream.url(), &format!("{TRUSTING}proxy_protocol = true"));
    let [path, both] = ["haproxy.cfg", "both.pem"].map(|name| gate.folder.path().join(name));
    fs::write(
        &both,
        [&authority.cert, &authority.key].map(|file| fs::read(file).unwrap()).concat(),
    )
    .unwrap();
    let config = format!(
        "global\n maxconn 50\n noreuseport\nlisten front\n mode tcp\n bind {} ssl crt {}\n server gate {} send-proxy-v2-ssl\n",
        port.address,
        both.display(),
        gate.address
    );
    fs::write(&path, config).unwrap();
    let _haproxy = Process::spawn(Command::new("haproxy").args(["-db", "-f"]).arg(path));
    port.wait_until_open();
    curl(&["--cacert", &authority.ca, &format!("https://{}", port.address)]).unwrap();
    assert_eq!(upstream.last().header("x-forwarded-proto"), Some("https"));
}

#[test]
fn a_balancer_that_is_taken_for_every_client_gets_a_warning() {
    for (suffix, is_warned) in [("", false), (", 203.0.113.9", true)] {
        let Stack { gate, .. } = &mut Stack::in_memory("");
        (0..100).for_each(|nth| _ = gate.get("/").from(&format!("192.0.2.{nth}{suffix}")).send());
        gate.stop();
        gate.process.line_with("stopped");
        assert_eq!(gate.process.output().contains("one forwarded address"), is_warned);
    }
}
