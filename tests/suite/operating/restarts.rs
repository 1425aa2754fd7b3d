//! A restart refills nothing.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{
    ADMIN, Call, Fleet, Gate, Process, Redis, Stack, Upstream, eventually, tidegate,
};

const LIMIT: &str = "[limits.a]
    rate = '12/300days'
    costs = { match.path = '/free', cost = 0 }\n";

fn stop_and_start(gate: &mut Gate) {
    gate.stop();
    gate.restart();
}

#[test]
fn every_algorithm_carries_on_in_memory() {
    for algorithm in ["token-bucket", "fixed-window", "sliding-window", "sliding-log"] {
        let Stack { gate, .. } =
            &mut Stack::in_memory(&format!("{LIMIT}algorithm = '{algorithm}'"));
        assert_eq!(gate.get("/").admitted(5), 5);
        stop_and_start(gate);
        assert_eq!(gate.get("/").admitted(20), 7, "{algorithm}");
        stop_and_start(gate);
        assert_eq!(gate.get("/").status(), 429, "{algorithm}");
        assert_eq!(gate.get("/").from("192.0.2.1").admitted(20), 12, "{algorithm}");
    }
}

#[test]
fn bans_blocks_and_overrides_stand_in_memory() {
    let Stack { gate, .. } = &mut Stack::in_memory(&format!("{ADMIN}{LIMIT}ban = '1day'"));
    gate.operate("block --ip 192.0.2.1 --for 1h --reason standing");
    gate.operate("block --ip 192.0.2.2 --for 1h --reason lifted");
    gate.operate("unblock --ip 192.0.2.2");
    gate.operate("override set --ip 192.0.2.3 --limit a --rate 3/day --for 1h --reason less");
    // The notice of a reset is saved too, and is not to clear what came after it.
    gate.operate("reset --ip 127.0.0.1");
    assert_eq!(gate.get("/").admitted(13), 12);

    stop_and_start(gate);
    assert_eq!(gate.get("/free").status(), 429);
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|ip| gate.get("/").from(ip).status()), [403, 200]);
    assert_eq!(gate.get("/").from("192.0.2.3").admitted(9), 3);
}

#[test]
fn unshared_limits_carry_on_beside_redis() {
    for scope in ["local", "partitioned"] {
        let Stack { gate, .. } = &mut Stack::with_redis(&format!("{LIMIT}scope = '{scope}'"));
        assert_eq!(gate.get("/").admitted(5), 5);
        stop_and_start(gate);
        assert_eq!(gate.get("/").admitted(20), 7, "{scope}");
    }
}

#[test]
fn restarts_during_an_outage_bring_no_fresh_share_and_redis_is_told_once() {
    let mut redis = Redis::start();
    let mut fleet = Fleet::start(3, &format!("{LIMIT}{}", redis.section()));
    redis.kill();
    fleet.wait_for_metric("store_up", 0.0);
    let gate = &mut fleet.gates[0];
    for admitted in [3, 1, 0] {
        assert_eq!(gate.get("/").admitted(3), admitted);
        stop_and_start(gate);
    }

    redis.restart();
    fleet.wait_for_metric("store_up", 1.0);
    let [gate, other, _] = &mut fleet.gates[..] else { panic!() };
    eventually("Redis has been told", || other.get("/free").remaining() == 8);
    stop_and_start(gate);
    gate.stop();
    assert_eq!(other.get("/").admitted(20), 8);
}

#[test]
fn an_outage_that_begins_between_stop_and_start_carries_on_from_the_last_answer() {
    let Stack { gate, redis, .. } = &mut Stack::with_redis(LIMIT);
    assert_eq!(gate.get("/").admitted(9), 9);
    gate.stop();
    redis.as_mut().unwrap().kill();
    gate.restart();
    assert_eq!(gate.get("/").admitted(20), 3);
}

#[test]
fn a_successor_need_not_wait_for_the_drain_and_has_the_last_word() {
    let Stack { gate, .. } = &mut Stack::in_memory(LIMIT);
    assert_eq!(gate.get("/").admitted(4), 4);
    let stream = gate.get("/").hold();
    gate.process.signal(Signal::TERM);
    gate.process.line_with("draining");

    let mut successor = Gate::spawn(&mut tidegate(), &gate.folder);
    assert_eq!(Call::new(Gate::announced(&successor, "listening"), "GET", "/").admitted(20), 7);
    successor.signal(Signal::TERM);
    assert!(successor.wait().success());

    stream.reset();
    assert!(gate.process.wait().success());
    gate.restart();
    assert_eq!(gate.get("/").status(), 429);
}

#[test]
fn what_is_settled_during_the_drain_is_saved() {
    let Stack { gate, .. } = &mut Stack::in_memory(&format!("{LIMIT}cost_header = 'x-cost'"));
    let call = gate.call("POST", "/").header("x-reply", "x-cost: 9");
    let mut upload = call.header("Expect", "100-continue").header("Content-Length", "1").begin();
    assert_eq!(upload.head().status(), 100);
    gate.process.signal(Signal::TERM);
    gate.process.line_with("draining");
    assert_eq!(upload.send("x").receive().status(), 200);

    assert!(gate.process.wait().success());
    gate.restart();
    assert_eq!(gate.get("/").admitted(20), 3);
}

#[test]
fn a_start_that_fails_leaves_the_counts_for_the_next() {
    let Stack { gate, upstream, .. } = &mut Stack::in_memory(LIMIT);
    assert_eq!(gate.get("/").admitted(5), 5);
    gate.stop();

    let path = gate.folder.path().join("tidegate.toml");
    let config = fs::read_to_string(&path).unwrap();
    let taken = format!("admin.listen = '{}'", upstream.url().trim_start_matches("http://"));
    fs::write(&path, config.replace("admin.listen = '127.0.0.1:0'", &taken)).unwrap();
    let mut failing = Gate::spawn(&mut tidegate(), &gate.folder);
    failing.line_with("cannot listen");
    assert!(!failing.wait().success());

    fs::write(&path, config).unwrap();
    gate.restart();
    assert_eq!(gate.get("/").admitted(20), 7);
}

#[test]
fn the_file_is_private_and_a_damaged_one_is_a_warning() {
    let Stack { gate, .. } = &mut Stack::in_memory(LIMIT);
    let damages: [fn(&mut Vec<u8>); 3] =
        [Vec::clear, |bytes| bytes.truncate(bytes.len() - 1), |bytes| bytes[40] ^= 1];
    for damage in damages {
        assert_eq!(gate.get("/").admitted(20), 12);
        gate.stop();
        let [file] = &gate.state_files("counts")[..] else { panic!() };
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o777, 0o600);

        let mut bytes = fs::read(file).unwrap();
        damage(&mut bytes);
        fs::write(file, bytes).unwrap();
        gate.restart();
        gate.process.line_with("cannot restore the counts");
    }
}

#[test]
fn so_is_a_damaged_file_of_blocks() {
    let Stack { gate, .. } = &mut Stack::in_memory(&format!("{ADMIN}{LIMIT}"));
    gate.operate("block --ip 192.0.2.1 --for 1h --reason abuse");
    gate.stop();
    for damage in [b"\xff\xfe", b"[\""] {
        fs::write(&gate.state_files("overrides")[0], damage).unwrap();
        gate.restart();
        gate.process.line_with("overrides of the last run");
    }
}

#[test]
fn what_cannot_be_saved_is_a_warning_and_is_tried_again() {
    let Stack { gate, .. } = &mut Stack::in_memory(&format!("{ADMIN}{LIMIT}"));
    let obstacle = gate.folder.path().join("tidegate");
    fs::remove_dir(&obstacle).unwrap();
    fs::write(&obstacle, "").unwrap();
    assert_eq!(gate.get("/").status(), 200);
    gate.stop();
    gate.process.line_with("cannot save the counts");

    gate.restart();
    gate.process.line_with("cannot write to state_dir");
    gate.operate("block --ip 192.0.2.1 --for 1h --reason abuse");
    gate.process.line_with("cannot save the overrides");
    fs::remove_file(obstacle).unwrap();
    eventually("the block is saved", || gate.state_files("overrides").len() == 1);
}

#[test]
fn each_config_file_or_upstream_flag_has_its_own_counts() {
    let (upstream, folder) = (Upstream::echo(), TempDir::new().unwrap());
    let url = upstream.url();
    let config = format!(
        "listen = '127.0.0.1:0'\nadmin.listen = '127.0.0.1:0'\nupstream = '{url}'\n{LIMIT}"
    );
    for name in ["a.toml", "b.toml"] {
        fs::write(folder.path().join(name), &config).unwrap();
    }

    let flags = |url: &str, rate| format!("--upstream {url} --rate {rate} --listen 127.0.0.1:0");
    let other = Upstream::echo();
    for (words, admitted) in [
        ("-c a.toml", 12),
        ("-c b.toml", 12),
        ("-c ./a.toml", 0),
        (&flags(&url, "12/day"), 12),
        (&flags(&url, "12/day"), 0),
        (&flags(&url, "15/day"), 3),
        (&flags(&other.url(), "12/day"), 12),
    ] {
        let mut command = tidegate();
        command.arg("run").args(words.split(' ')).current_dir(&folder);
        let mut process = Process::spawn(command.env("XDG_STATE_HOME", folder.path()));
        let call = Call::new(Gate::announced(&process, "listening"), "GET", "/");
        assert_eq!(call.admitted(20), admitted, "{words}");
        process.signal(Signal::TERM);
        assert!(process.wait().success());
    }
}
