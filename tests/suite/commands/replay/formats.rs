//! The same traffic, however it was logged and saved.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::{clock, line, replay, report};
use crate::support::{run, tidegate};

const CONFIG: &str =
    "client.trusted_proxies = '10.0.0.1'\nlimits.a = { rate = '1/min', match.path = '/a' }";
/// Client, second and target. The second and the third are refused.
const TRAFFIC: [(&str, u64, &str); 5] = [
    ("192.0.2.1", 0, "/a"),
    ("192.0.2.1", 1, "/A?b=c"),
    ("192.0.2.1", 59, "http://api.test/a"),
    ("2001:db8::1", 59, "/a"),
    ("192.0.2.1", 60, "/a"),
];

#[track_caller]
fn assert_same(logs: &[&[u8]]) {
    assert_same_with(logs, &[]);
}

/// Gives the first file's part of the report.
#[track_caller]
fn assert_same_with(logs: &[&[u8]], flags: &[&str]) -> Value {
    let (_, printed) = replay(CONFIG, logs, &[&["--json"], flags].concat());
    let found: Value = serde_json::from_str(&printed).unwrap_or_else(|_| panic!("{printed}"));
    let seen = json!([
        found["requests"],
        found["skipped"],
        found["refused"],
        found["first"],
        found["limits"]["a"]["keys"]
    ]);
    assert_eq!(
        seen,
        json!([5, 0, 2, "2026-03-05T00:00:00Z", 2]),
        "{}",
        String::from_utf8_lossy(logs[0])
    );
    assert_eq!(found["warnings"], json!([]));
    found["files"][0].clone()
}

/// `TRAFFIC` in a format.
fn written_as(format: &str) -> String {
    let fill = |(client, second, target): (&str, u64, &str)| {
        let socket = if client.contains(':') {
            format!("[{client}]:4000")
        } else {
            format!("{client}:4000")
        };
        let times = format.replace("TIME", &clock(second)).replace("LATER", &clock(second + 3600));
        let times = times.replace("EPOCH", &(1_772_668_800 + second).to_string());
        times.replace("CLIENT", client).replace("SOCKET", &socket).replace("TARGET", target) + "\n"
    };
    TRAFFIC.map(fill).concat()
}

fn combined() -> Vec<String> {
    TRAFFIC.map(|(client, second, target)| line(client, second, target, 200)).into()
}

#[test]
fn every_format_gives_the_same_result() {
    for format in [
        r#"CLIENT - - [05/Mar/2026:TIME +0000] "GET TARGET HTTP/1.0" 200 -"#,
        r#"CLIENT - ann lee [05/Mar/2026:LATER +0100] "GET TARGET HTTP/2.0" 200 5 "-" "a \"b\" [c] \\""#,
        r#"api.test:443 CLIENT - - [05/MAR/2026:TIME +0000] "GET TARGET HTTP/1.1" 200 5 "-" "-""#,
        r#"10.0.0.1 - - [05/Mar/2026:TIME +0000] "GET TARGET HTTP/1.1" 200 5 "-" "-" "198.51.100.9, CLIENT""#,
        r#"10.0.0.1 - - [05/Mar/2026:TIME +0000] "GET TARGET HTTP/1.1" 200 5 "-" "-" 198.51.100.9, CLIENT 0.004"#,
        r#"CLIENT - - [2026-03-05TLATER+01:00] "GET TARGET HTTP/1.1" 200 5 "-" "-" "-" rt=0.250"#,
        r#"{"time_local":"05/Mar/2026:TIME +0000","remote_addr":"CLIENT","request":"GET TARGET HTTP/1.1","status":"200"}"#,
        r#"{"time_iso8601":"2026-03-05TLATER+01:00","remote_addr":"10.0.0.1","http_x_forwarded_for":"CLIENT","request_method":"GET","request_uri":"TARGET","uri":"/","status":200,"user":{"a":1}}"#,
        r#"{"msec":EPOCH,"remote_addr":"10.0.0.1","x_forwarded_for":["198.51.100.9","CLIENT"],"request":"GET TARGET HTTP/1.1","user":false,"limit":-1}"#,
        r#"{"msec":EPOCH.250,"request_time":0.25,"remote_addr":"CLIENT","method":"GET","request":"TARGET"}"#,
    ] {
        assert_same(&[written_as(format).as_bytes()]);
    }
}

#[test]
fn the_logs_of_gateways_and_clouds_are_read_and_named_inside_any_wrapping() {
    let formats = [
        (
            "combined",
            "the first field",
            r#"CLIENT - - [05/Mar/2026:TIME +0000] "GET TARGET HTTP/1.1" 200 5 "-" "-" "10.1.0.4:80" 3.52 EPOCH.250"#,
        ),
        (
            "Envoy",
            "last_in_x_forwarded_for",
            r#"[2026-03-05TTIME.000Z] "GET TARGET HTTP/2" 200 UF 0 5 900 - "198.51.100.9,CLIENT" "a b" "id" "api.test" "-""#,
        ),
        (
            "Istio",
            "remote_addr_and_port",
            r#"[2026-03-05TTIME.000Z] "GET TARGET HTTP/1.1" 200 - via_upstream - "-" 0 5 4 4 "-" "a" "id" "api.test" "10.1.0.4:80" inbound|80|| 127.0.0.6:1 10.1.0.4:80 SOCKET - default"#,
        ),
        (
            "HAProxy",
            "remote_addr_and_port",
            r#"CLIENT:4000 [05/Mar/2026:TIME.000] web~ app/one 0/0/1/8/9 200 5 - - --NI 1/1/0/0/0 0/0 {a b|c} "GET TARGET HTTP/1.1""#,
        ),
        (
            "AWS ALB",
            "remote_addr_and_port",
            r#"h2 2026-03-05TTIME.500000Z app/a/1 SOCKET - -1 0.500 -1 200 - 9 5 "GET TARGET HTTP/2.0" "a" - - arn "Root=1""#,
        ),
        (
            "nginx JSON",
            "remote_addr",
            r#"{"time":"2026-03-05TTIME+00:00","remote_addr":"10.0.0.1","x-forwarded-for":"CLIENT","method":"GET","path":"TARGET","a":1,"a":1}"#,
        ),
        (
            "Caddy",
            "request.client_ip",
            r#"{"ts":EPOCH.5,"duration":0.5,"request":{"remote_ip":"10.9.9.9","client_ip":"CLIENT","method":"GET","uri":"TARGET","headers":{"User-Agent":["a"]}}}"#,
        ),
        (
            "Traefik JSON",
            "ClientHost",
            r#"{"ClientHost":"CLIENT","RequestMethod":"GET","RequestPath":"TARGET","Duration":900000000,"StartUTC":"2026-03-05TTIMEZ","time":"2026-03-05TLATERZ"}"#,
        ),
        (
            "Envoy JSON",
            "downstream_remote_address",
            r#"{"start_time":"2026-03-05TTIME.000Z","downstream_remote_address":"SOCKET","method":"GET","x-envoy-origin-path":"TARGET","x-forwarded-for":null}"#,
        ),
        (
            "Cloudflare",
            "ClientIP",
            r#"{"ClientIP":"CLIENT","ClientRequestMethod":"GET","ClientRequestURI":"TARGET","EdgeStartTimestamp":EPOCH000000000}"#,
        ),
        (
            "Google Cloud",
            "httpRequest.remoteIp",
            r#"{"timestamp":"2026-03-05TTIMEZ","httpRequest":{"remoteIp":"CLIENT","requestMethod":"GET","requestUrl":"TARGET","latency":"0.2s"}}"#,
        ),
        (
            "Azure",
            "properties.clientIP",
            r#"{"timeStamp":"2026-03-05TTIME+00:00","properties":{"clientIP":"CLIENT","httpMethod":"GET","originalRequestUriWithArgs":"TARGET"}}"#,
        ),
        ("W3C", "c-ip", "2026-03-05\tTIME\tCLIENT\tGET\tTARGET\ta b"),
        ("W3C", "c-ip", "2026-03-05 TIME CLIENT GET TARGET a+b"),
    ];
    let wrappings = [
        (None, ""),
        (Some("a CRI log"), "2027-01-01T00:00:00.123456789+01:00 stdout F "),
        (Some("syslog"), "Mar 12 09:00:00 edge nginx[41]: "),
        (Some("syslog"), "<134>Mar  2 09:00:00 haproxy[41]: "),
        (Some("syslog"), "<134>1 2027-01-01T00:00:00Z edge nginx 41 - [a b=\"c\"] "),
        (Some("syslog"), "2027-01-01T00:00:00.1+00:00 edge nginx: "),
        (Some("Compose's log"), "web-1  | 2027-01-01T00:00:00.1Z "),
        (Some("kubectl's log"), "[pod/a/b] "),
        (Some("Docker's json-file log"), "{"),
    ];
    for (nth, (name, client, format)) in formats.into_iter().enumerate() {
        let header = if name == "W3C" {
            "#Version: 1.0\n#Fields: date time c-ip cs-method cs-uri-stem cs(User-Agent)\n"
        } else {
            ""
        };
        let log = header.to_owned() + &written_as(format);
        let some = wrappings
            .into_iter()
            .enumerate()
            .filter(|(own, _)| nth == 0 || own % 4 == 0 || *own == nth % 8);
        for (_, (wrapping, prefix)) in some {
            let wrap = |line: &str| match prefix {
                "{" => json!({ "log": format!("{line}\n"), "stream": "stdout" }).to_string() + "\n",
                _ => format!("{prefix}{line}\n"),
            };
            let file =
                assert_same_with(&[log.lines().map(wrap).collect::<String>().as_bytes()], &[]);
            assert_eq!(
                file["formats"],
                json!([{ "name": name, "wrapped_in": wrapping, "client_field": client, "requests": 5 }])
            );
            assert_eq!(file["assumed_zone"], json!((name == "HAProxy").then_some("UTC")));
        }
    }
}

#[test]
fn other_logs_are_read_by_their_description() {
    let berlin = ["--time-zone", "Europe/Berlin"];
    for (format, flags) in [
        (
            "05/Mar/2026:TIME +0000 10.1.0.4:80, 10.1.0.5:80 CLIENT:4000 GET TARGET",
            &[
                "--log-format",
                "$time_local $upstream_addr $remote_addr:$remote_port ${request_method} $uri$is_args$args",
            ][..],
        ),
        (
            r#"2026-03-05TTIMEZ "GET TARGET HTTP/1.1" ip=CLIENT"#,
            &[
                "--log-format",
                r#"log_format main '$time_iso8601 "$request"' ' ip=$http_cf_connecting_ip';"#,
                "--field",
                "client=$http_cf_connecting_ip",
            ],
        ),
        (
            r#"{"at":"2026-03-05 LATER","request":{"ip":"CLIENT","line":"GET TARGET HTTP/1.1"},"remote_addr":"10.9.9.9"}"#,
            &[
                "--field",
                "client=request.ip",
                "--field",
                "time=at",
                "--field",
                "request=request.line",
                berlin[0],
                berlin[1],
            ],
        ),
    ] {
        assert_same_with(&[written_as(format).as_bytes()], flags);
    }
    let log = combined().concat();
    for (flags, cause) in [
        (&["0.log"][..], "given twice"),
        (
            &["--log-format", "$msec $remote_addr|$request"],
            "fit --log-format\nIts first line begins \"192.",
        ),
    ] {
        let (status, said) = replay(CONFIG, &[log.as_bytes()], flags);
        assert!(status == 1 && said.contains(cause), "{said}");
    }
    for (flags, fix) in [
        (["--log-format", "$request"], "needs $remote_addr"),
        (["--field", "ip=a"], "client, time"),
    ] {
        let (status, said) = replay(CONFIG, &[b""], &flags);
        assert!(status != 0 && said.contains(fix), "{said}");
    }
}

#[test]
fn a_client_that_is_probably_the_wrong_one_gets_a_warning_with_the_fix() {
    let forwarded = line("10.0.0.7", 0, "/", 200).replace('\n', " \"192.0.2.1\"\n");
    for (log, flags, fix) in [
        (line("stdout", 0, "/", 200), &[][..], r#"such as "stdout". If that is the wrong field"#),
        (line("10.0.0.7", 0, "/", 200), &[], "log X-Forwarded-For"),
        (forwarded, &[], "client.trusted_proxies"),
        (line("192.0.2.1", 0, "/", 200), &["--field", "host=vhost"], "has the field vhost"),
    ] {
        let (_, said) = replay(CONFIG, &[log.repeat(10).as_bytes()], flags);
        let first = said.lines().next().unwrap();
        assert!(first.starts_with("WARNING") && first.contains(fix), "{said}");
    }
    let office: String = (0..20).map(|host| line(&format!("10.0.1.{host}"), 0, "/", 200)).collect();
    assert_eq!(report(CONFIG, &office)["warnings"], json!([]));
}

#[test]
fn a_replay_is_the_same_however_its_files_were_saved_split_or_ordered() {
    let lines = combined();
    let pick = |order: &[usize]| order.iter().map(|&nth| &*lines[nth]).collect::<String>();
    let gzip = |text: String| {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(text.as_bytes()).unwrap();
        encoder.finish().unwrap()
    };
    assert_same(&[
        format!("\u{feff}{}", lines.concat().replace('\n', "\r\n\r\n").trim_end()).as_bytes()
    ]);
    assert_same(&[pick(&[4, 2, 0, 3, 1]).as_bytes()]);
    assert_same(&[
        pick(&[1, 4]).as_bytes(),
        b"",
        &[gzip(pick(&[0])), gzip(pick(&[2, 3]))].concat(),
    ]);
    assert_eq!(replay(CONFIG, &[&gzip(lines.concat())[..40]], &[]).0, 1);

    let piped = run(
        tidegate()
            .args(["replay", "-", "--json"])
            .current_dir(tempfile::TempDir::new().unwrap().path()),
        &lines.concat(),
    );
    assert_eq!(serde_json::from_slice::<Value>(&piped.stdout).unwrap()["requests"], 5);
}

#[test]
fn many_files_that_overlap_are_merged_as_a_few_are() {
    let file = |nth: u64| {
        (0..3).map(|own| line("192.0.2.1", (39 - nth) * 20 + own * 25, "/a", 200)).collect()
    };
    let files: Vec<String> = (0..40).map(file).collect();
    let (_, printed) =
        replay(CONFIG, &Vec::from_iter(files.iter().map(String::as_bytes)), &["--json"]);
    let (many, one) =
        (serde_json::from_str::<Value>(&printed).unwrap(), report(CONFIG, &files.concat()));
    assert_eq!((&many["limits"], &many["files"][0]["name"]), (&one["limits"], &json!("0.log")));
    assert_eq!(many["admitted"], 14);
}

#[test]
fn a_field_named_verdict_does_not_make_a_log_tidegates_and_round_milliseconds_are_not_seconds() {
    let line = r#"{"time":1772668800000,"remote_addr":"192.0.2.1","method":"GET","uri":"/","status":200,"verdict":"pass"}"#;
    let found = report("limits.fast.rate = '5/s'", line);
    assert_eq!(found["requests"], 1);
    assert!(!found["files"].to_string().contains("Tidegate"), "{found}");
    assert!(!found.to_string().contains("whole seconds"), "{found}");
}

#[test]
fn lines_that_are_not_requests_are_counted_and_shown() {
    let request = |text: &str| line("192.0.2.9", 0, "/", 400).replace("GET / HTTP/1.1", text);
    let junk = ["-", r"\x16\x03\x01", r"t3 12.1.2\n"].map(request).concat();
    let odd = ["OPTIONS * HTTP/1.0", "PRI * HTTP/2.0", r"GET /\x61 HTTP/1.1"].map(request).concat();
    let timeless = request("GET / HTTP/1.1").replace("2026", "");
    let found = report(CONFIG, &format!("{odd}{junk}{}\n{timeless}", "x".repeat(1_000_000)));
    assert_eq!(
        [&found["requests"], &found["skipped"], &found["limits"]["a"]["matched"]],
        [3, 5, 1]
    );
    assert_eq!(found["files"][0]["skipped_lines"], json!([4, 5, 6, 7, 8]));

    let good = combined().concat();
    for useless in [&*junk, &good.replace('\n', "\r")] {
        let (status, said) = replay(CONFIG, &[good.as_bytes(), useless.as_bytes()], &[]);
        assert!(
            status == 1 && said.contains("1.log has no usable line") && said.contains("combined"),
            "{said}"
        );
    }
    assert_eq!(replay(CONFIG, &[b""], &[]).0, 1);
}

#[test]
fn lines_too_far_out_of_order_are_reported() {
    let log =
        [10, 20, 9000, 9001, 9002, 0].map(|second| line("192.0.2.1", second, "/", 200)).concat();
    let found = report(CONFIG, &log);
    assert_eq!([&found["requests"], &found["files"][0]["out_of_order"]], [6, 1]);
    assert!(found["notes"].to_string().contains("out of order"));
}
