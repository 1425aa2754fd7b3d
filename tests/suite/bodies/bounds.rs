//! The memory that bodies may take.

use super::{LOGIN, json, login};
use crate::support::{Gate, Stack, Wire, eventually};

/// A login of just this size.
fn padded(size: usize) -> String {
    format!(r#"{{"pad":"{}"}}"#, "x".repeat(size - 10))
}

/// Sends all but the last byte of a body.
fn unfinished(gate: &Gate, size: usize) -> Wire {
    let (mut wire, request) = (gate.connect(), json(gate, "/login", &padded(size)).bytes());
    wire.send(&request[..request.len() - 1]);
    wire
}

#[test]
fn a_body_past_the_bound_gets_413_and_only_where_a_limit_reads_it() {
    let Stack { gate, .. } = &Stack::in_memory(&format!("bounds.body = '3MiB'\n{LOGIN}"));
    let (most, over) = (padded(3 << 20), padded((3 << 20) + 1));
    assert_eq!(json(gate, "/login", &most).send().text(), most);
    assert_eq!(json(gate, "/other", &over).status(), 200);

    let declared = gate.call("POST", "/login").header("Content-Length", &over.len().to_string());
    assert_eq!(declared.status(), 413);
    let mut chunked = gate.call("POST", "/login").header("Transfer-Encoding", "chunked").begin();
    assert_eq!(chunked.send(format!("{:x}\r\n{over}", over.len())).receive().status(), 413);
}

#[test]
fn a_declared_length_takes_no_room_and_an_idle_upload_loses_what_it_has() {
    let config = LOGIN.replace("3/day", "100000/s").replace("1000/day", "100000/s");
    let Stack { gate, .. } = &Stack::in_memory(&format!("bounds.bodies = 10000\n{config}"));
    let head = gate.call("POST", "/login").header("Content-Length", "10000");
    let mut silent = head.header("Expect", "100-continue").begin();
    assert_eq!(silent.head().status(), 100);
    assert_eq!(json(gate, "/login", &padded(10_000)).status(), 200);

    // The upload is refused if it arrives while a login has some of the room.
    let mut idle = gate.connect();
    eventually("the budget is full", || {
        idle = unfinished(gate, 10_000);
        (0..20).any(|_| login(gate, "kim").status() == 503)
    });
    eventually("the idle upload has made way", || login(gate, "kim").status() == 200);
    let refusal = idle.receive();
    assert_eq!((refusal.status(), refusal.number("retry-after")), (503, 1));
    assert_eq!(json(gate, "/login", &padded(10_000)).status(), 200);
}

#[test]
fn a_body_that_stops_arriving_gets_408() {
    let Stack { gate, upstream, .. } =
        &Stack::in_memory(&format!("timeouts.stall = '100ms'\n{LOGIN}"));
    assert_eq!((unfinished(gate, 100).receive().status(), upstream.connections()), (408, 0));
}
