//! Which upstream a request goes to.

use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use socket2::{Domain, Socket, Type};

use crate::support::{Gate, Nginx, Port, Upstream, eventually};

fn named(name: &'static str) -> Upstream {
    Upstream::answering(move |_| {
        format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{name}", name.len())
    })
}

#[test]
fn the_most_specific_host_wins_and_then_the_longest_path() {
    let routes = [
        ("api", "path = '/api'"),
        ("users", "path = ['/api/users/{id}', '/people']"),
        ("wild", "host = '*.test'\npath = '/api'"),
        ("wilder", "host = '*.eu.test'"),
        ("exact", "host = 'a.eu.test'\npath = '/api'"),
    ];
    let upstreams = routes.map(|(name, _)| named(name));
    let route = |((name, fields), upstream): (&(&str, &str), &Upstream)| {
        format!("[[routes]]\nname = '{name}'\n{fields}\nupstream = '{}'\n", upstream.url())
    };
    let config: String = routes.iter().zip(&upstreams).map(route).collect();
    let default = named("default");
    let gate = Gate::start(&default.url(), &config);
    for (host, path, expected) in [
        ("other", "/", "default"),
        ("other", "/apiary", "default"),
        ("other", "/api/users", "api"),
        ("other", "/x/../API/users/1", "users"),
        ("b.test", "/api/users/1", "wild"),
        ("b.test", "/people", "users"),
        ("A.EU.test:80", "/api/users/1", "exact"),
        ("a.eu.test", "/people", "wilder"),
    ] {
        assert_eq!(gate.get(path).host(host).send().text(), expected, "{host}{path}");
    }
    gate.wait_for_metric("requests_total{code=\"200\",route=\"users\"", 2.0);

    let gate = Gate::start("", &config);
    assert_eq!(gate.get("/").send().json()["error"], "not_found");
}

#[test]
fn upstreams_take_turns_and_a_dead_one_is_passed_over_until_it_is_back() {
    let (a, b, dead) = (named("a"), named("b"), Port::reserve());
    let gate = Gate::start(
        &format!("{} http://{} {}", a.url(), dead.address, b.url()),
        "limits.a.rate = '9999/week'",
    );
    for sent in 1..=20 {
        let reply = gate.call("POST", "/").body("once").send();
        assert_eq!((reply.status(), reply.number("x-ratelimit-remaining")), (200, 9999 - sent));
    }
    let (at_a, at_b) = (a.requests().len(), b.requests().len());
    assert!(at_a + at_b == 20 && at_a.abs_diff(at_b) <= 4, "{at_a} {at_b}");
    assert!(a.requests().iter().chain(&b.requests()).all(|request| request.text() == "once"));

    let _revived = Nginx::start("", &format!("listen {}; return 200 c;", dead.address));
    eventually("it gets requests again", || gate.get("/").send().text() == "c");
    gate.process.line_with("reachable again");
    assert_eq!(gate.process.output().matches("is unreachable").count(), 1);
}

#[test]
#[cfg(target_os = "linux")]
fn time_lost_to_an_upstream_that_hangs_is_not_held_against_the_next() {
    // With its queue full, a listener leaves further attempts unanswered.
    let deaf = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    deaf.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
    deaf.listen(0).unwrap();
    let address = deaf.local_addr().unwrap().as_socket().unwrap();
    let _queued = TcpStream::connect(address).unwrap();

    let next = named("next");
    let timeouts = "timeouts = { connect = '3s', response = '2s' }";
    let gate = Gate::start(&format!("http://{address} {}", next.url()), timeouts);
    assert_eq!([(); 2].map(|()| gate.get("/").send().text()), ["next"; 2]);
    gate.process.line_with("is unreachable");
}
