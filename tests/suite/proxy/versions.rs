//! Each kind of client with each kind of upstream: curl and nghttp in front, nginx behind.

use std::fs;
use std::process::Command;

use crate::support::{Authority, Gate, Http2, Nginx, Port, Stack, Upstream, curl, eventually, run};

const SITE: &str = r#"
    client_max_body_size 0;
    location = /who { return 200 "$http_host $http_cookie $http_x_forwarded_proto"; }
    location = /nothing { return 204; }
    location = /events { default_type text/event-stream; ssi on; ssi_types *; }
    location /uploads/ { dav_methods PUT; create_full_put_path on; }
"#;

/// curl's flags, and the URL to use them with.
fn clients<'a>(gate: &Gate, authority: &'a Authority) -> [(Vec<&'a str>, String); 5] {
    [
        (vec!["--http1.0"], gate.url()),
        (vec!["--http1.1"], gate.url()),
        (vec!["--http2-prior-knowledge"], gate.url()),
        (vec!["--http1.1", "--cacert", &authority.ca], gate.tls_url()),
        (vec!["--http2", "--cacert", &authority.ca], gate.tls_url()),
    ]
}

#[test]
fn every_client_gets_the_same_from_every_upstream() {
    let (authority, tls, h2c) = (Authority::new(), Port::reserve(), Port::reserve());
    let sockets = tempfile::TempDir::new().unwrap();
    let unix = format!("unix:{}/nginx.sock", sockets.path().display());
    let listeners =
        format!("listen {} ssl; listen {} http2; listen {unix};", tls.address, h2c.address);
    let nginx = Nginx::start("", &format!("{listeners} {} {SITE}", authority.nginx()));
    let (file, content) = (nginx.folder.path().join("file"), "0123456789".repeat(20_000));
    fs::write(&file, &content).unwrap();
    fs::write(nginx.folder.path().join("events"), "data: 1\n\n").unwrap();

    let ca = format!("upstream_ca_file = '{}'\n", authority.ca);
    for (upstream, ca) in [
        (nginx.url(), ""),
        (format!("https://{}", tls.address), &ca),
        (format!("h2c://{}", h2c.address), ""),
        (unix, ""),
    ] {
        let gate = Gate::start(&upstream, &format!("{ca}{}", authority.tls_section()));
        for (flags, url) in clients(&gate, &authority) {
            println!("{flags:?} to {url}, then {upstream}");
            let get = |path: &str, more: &[&str]| {
                curl(&[&flags, more, &[&*format!("{url}{path}")]].concat()).unwrap()
            };
            let status = ["-o", "/dev/null", "-w", "%{http_code} %{size_download}"];

            assert_eq!(get("/file", &[]), content);
            assert_eq!(get("/events", &[]), "data: 1\n\n");
            assert_eq!(get("/nothing", &status), "204 0");
            let head = get("/file", &["--head"]);
            assert!(head.contains("content-length: 200000"), "{head}");
            let etag = head.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap();
            assert_eq!(
                get("/file", &[&status[..], &["-H", &format!("If-None-Match: {etag}")]].concat()),
                "304 0"
            );
            let scheme = url.split(':').next().unwrap();
            assert_eq!(
                get("/who", &["-H", "Host: a.test", "-b", "a=1"]),
                format!("a.test a=1 {scheme}")
            );

            let upload = [
                "-T",
                file.to_str().unwrap(),
                "-H",
                "Expect: 100-continue",
                "--expect100-timeout",
                "0.05",
            ];
            assert_eq!(get("/uploads/copy", &[&status[..], &upload].concat()), "201 0");
            let copy = nginx.folder.path().join("uploads/copy");
            assert_eq!(fs::read_to_string(&copy).unwrap(), content);
            fs::remove_file(copy).unwrap();
        }
    }
}

#[test]
fn an_http_1_0_upstream_and_our_own_refusals_suit_every_client() {
    let authority = Authority::new();
    let upstream = Upstream::scripted(|mut wire, _| {
        wire.receive();
        wire.send("HTTP/1.0 200 OK\r\n\r\nuntil the end");
    });
    let config =
        format!("limits.a = {{ rate = 'deny', match.path = '/no' }}\n{}", authority.tls_section());
    let gate = Gate::start(&upstream.url(), &config);
    for (flags, url) in clients(&gate, &authority) {
        let get = |path: &str, more: &[&str]| {
            curl(&[&flags, more, &[&*format!("{url}{path}")]].concat()).unwrap()
        };
        assert_eq!(get("/", &[]), "until the end");
        assert!(get("/no", &["-d", "a=1"]).contains("forbidden"));
        assert!(get("/no", &["--head"]).contains("application/problem+json"));
    }
}

#[test]
fn http2_streams_are_limited_one_by_one_and_their_cookies_are_joined() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("limits.a.rate = '3/hour'");
    let mut nghttp = Command::new("nghttp");
    nghttp.args(["-nv", "-m", "10", "-H", "cookie: a=1", "-H", "cookie: b=2", &gate.url()]);
    let frames = String::from_utf8(run(&mut nghttp, "").stdout).unwrap();
    assert_eq!(
        [":status: 200", ":status: 429"].map(|status| frames.matches(status).count()),
        [3, 7]
    );
    let seen = upstream.last();
    assert_eq!((seen.header("cookie"), seen.header("via")), (Some("a=1; b=2"), Some("2 tidegate")));
    assert_eq!(seen.first_line, "GET / HTTP/1.1");
}

#[tokio::test]
async fn an_http2_request_that_http1_would_misread_never_reaches_the_upstream() {
    let Stack { gate, upstream, .. } = &Stack::in_memory("");
    let mut client = Http2::connect(gate.address).await;
    for request in [
        Http2::request("GET", "/").header("host", "other.test"),
        Http2::request("POST", "/").header("content-length", "0").header("content-length", "5"),
        Http2::request("HEAD", "/").header("content-length", "5"),
    ] {
        let response = client.begin(request, true).await.0.await;
        assert!(response.is_err() || response.is_ok_and(|response| response.status() == 400));
    }
    assert_eq!(upstream.connections(), 0);
}

#[test]
fn an_https_upstream_must_prove_who_it_is() {
    let (authority, stranger, port) = (Authority::new(), Authority::new(), Port::reserve());
    let _nginx = Nginx::start(
        "",
        &format!("listen {} ssl; {} return 200;", port.address, authority.nginx()),
    );
    for (host, ca, status) in [
        ("127.0.0.1", &authority.ca, 200),
        ("127.0.0.1", &stranger.ca, 502),
        ("localhost", &authority.ca, 502),
    ] {
        let url = format!("https://{host}:{}", port.address.port());
        let gate = Gate::start(&url, &format!("upstream_ca_file = '{ca}'"));
        assert_eq!(gate.get("/").status(), status, "{host}");
    }
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart() {
    let (old, new) = (Authority::new(), Authority::new());
    let Stack { gate, .. } = &Stack::in_memory(&old.tls_section());
    let is_from =
        |authority: &Authority| curl(&["--cacert", &authority.ca, &gate.tls_url()]).is_ok();
    assert!(is_from(&old) && !is_from(&new));

    // Half a renewal changes nothing.
    fs::copy(&new.cert, &old.cert).unwrap();
    gate.process.line_with("cannot be used with `cert`");
    assert!(is_from(&old));
    fs::copy(&new.key, &old.key).unwrap();
    eventually("the new certificate is served", || is_from(&new));
}
