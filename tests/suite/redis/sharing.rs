//! Instances that share one Redis.

use std::io::BufRead;
use std::time::Instant;

use crate::support::{Gate, Nginx, Redis, Stack, Upstream, Wire, eventually, in_parallel};

#[test]
fn two_instances_pass_exactly_the_burst_and_keep_serving_when_redis_freezes() {
    let (nginx, redis) = (Nginx::start("", "return 200;"), Redis::start());
    let config = format!(
        "limits.a = {{ rate = '1/hour', burst = 50 }}\n{}{}",
        crate::support::TRUSTING,
        redis.section_with_timeout("3s")
    );
    let gates = [(); 2].map(|()| Gate::start(&nginx.url(), &config));
    // Five requests on each connection are in flight before any is answered.
    let mut wires: Vec<_> = (0..200).map(|n| gates[n % 2].connect()).collect();
    for wire in &mut wires {
        wire.send(gates[0].get("/").bytes().repeat(5));
    }
    let statuses = wires.iter_mut().flat_map(|wire| [(); 5].map(|()| wire.receive().status()));
    let (passed, refused): (Vec<_>, Vec<_>) = statuses.partition(|&status| status == 200);
    assert_eq!((passed.len(), refused), (50, vec![429; 950]));
    eventually("nginx has logged them", || nginx.requests_served() == 50);

    redis.freeze();
    in_parallel(2, |n| {
        assert_eq!(gates[n].get("/").from(&format!("192.0.2.{n}")).status(), 200);
        assert_eq!(gates[n].get("/").status(), 429);
    });
}

#[test]
fn usage_outlives_an_instance_and_follows_changed_numbers() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let admitted = |burst| {
        let config =
            format!("limits.a = {{ rate = '1/hour', burst = {burst} }}\n{}", redis.section());
        Gate::start(&upstream.url(), &config).get("/").admitted(20)
    };
    assert_eq!([5, 5, 8, 2].map(admitted), [5, 0, 3, 0]);
}

#[test]
fn concurrent_requests_share_calls_and_a_hot_key_is_written_once_in_each() {
    let stack = Stack::with_redis("workers = 1\nlimits.a = { rate = '1/hour', burst = 1000 }");
    let (gate, redis) = (&stack.gate, stack.redis.as_ref().unwrap());
    let (before, mut monitor) = (redis.calls("evalsha"), Wire::connect(redis.port.address));
    monitor.send("MONITOR\r\n").0.read_line(&mut String::new()).unwrap();
    let mut wires: Vec<_> = (0..100).map(|_| gate.connect()).collect();
    gate.process.signal(rustix::process::Signal::STOP);
    for wire in &mut wires {
        wire.send(gate.get("/").bytes());
    }
    gate.process.signal(rustix::process::Signal::CONT);
    let mut left: Vec<_> =
        wires.iter_mut().map(|wire| wire.receive().number("x-ratelimit-remaining")).collect();
    left.sort_unstable();
    assert_eq!(left, (900..1000).collect::<Vec<_>>());
    let calls = redis.calls("evalsha") - before;
    redis.ask::<String>("ECHO over");
    let seen = monitor.0.lines().map(Result::unwrap).take_while(|line| !line.ends_with("\"over\""));
    let writes =
        seen.filter(|line| line.contains("lua] \"SET\"") && line.contains(":a:t\"")).count() as u64;
    assert!(calls <= 20 && writes == calls, "{calls} calls, {writes} writes");
}

#[test]
fn repeat_refusals_cost_redis_about_a_call_a_second_and_a_reset_is_noticed() {
    let stack = Stack::with_redis("limits.a.rate = '1/hour'");
    let (call, redis) = (stack.gate.get("/"), stack.redis.as_ref().unwrap());
    assert_eq!(call.admitted(2), 1);
    let (started, before) = (Instant::now(), redis.calls("evalsha"));
    assert_eq!(call.admitted(500), 0);
    assert!(redis.calls("evalsha") - before <= 2 * started.elapsed().as_secs() + 2);

    // The instance would put back what `FLUSHALL` removes, but not a single key.
    let [key] = &redis.keys("*}:a:*")[..] else { panic!("{:?}", redis.keys("*")) };
    redis.ask::<()>(&format!("DEL {key}"));
    eventually("the caller is admitted again", || call.status() == 200);
}

#[test]
fn refusals_of_different_costs_share_that_call_and_no_wait_is_too_short() {
    for (algorithm, waits) in [("token-bucket", [3600, 18_000]), ("sliding-log", [18_000; 2])] {
        let stack = Stack::with_redis(&format!(
            "[limits.a]
             algorithm = '{algorithm}'
             rate = '5/5h'
             costs = {{ match.path = '/dear', cost = 5 }}"
        ));
        let (gate, redis, started) = (&stack.gate, stack.redis.as_ref().unwrap(), Instant::now());
        assert_eq!(gate.get("/dear").admitted(2), 1);
        let before = redis.calls("evalsha");
        for (target, wait) in ["/", "/dear"].into_iter().zip(waits).cycle().take(200) {
            let told = gate.get(target).send().number("retry-after");
            assert!(
                (wait - started.elapsed().as_secs()..=wait).contains(&told),
                "{target}: {told}"
            );
        }
        assert!(redis.calls("evalsha") - before <= 2 * started.elapsed().as_secs() + 2);
    }
}

#[test]
fn a_slot_held_elsewhere_costs_ten_calls_a_second_and_a_release_here_is_seen_at_once() {
    let (upstream, redis) = (Upstream::holding(), Redis::start());
    let config = format!("workers = 1\nlimits.a.concurrency = 2\n{}", redis.section());
    let [here, elsewhere] = [(); 2].map(|()| Gate::start(&upstream.url(), &config));
    let [ours, theirs] = [&here, &elsewhere].map(|gate| gate.get("/stream").hold());
    let (started, before) = (Instant::now(), redis.calls("evalsha"));
    assert_eq!(here.get("/").admitted(300), 0);
    // Each instance also renews its lease every 2 s.
    let calls = u128::from(redis.calls("evalsha") - before);
    assert!(calls <= started.elapsed().as_millis() / 90 + 4, "{calls}");

    drop(ours);
    here.wait_for_metric("requests_total", 301.0);
    let _ours = here.get("/stream").hold();
    assert_eq!(here.get("/").status(), 429);
    drop(theirs);
    eventually("the other instance's slot is seen to be free", || here.get("/").status() == 200);
}

#[test]
fn keys_carry_the_prefix_and_expire_when_they_have_recovered() {
    let (upstream, redis) = (Upstream::echo(), Redis::start());
    let config = format!("limits.api.rate = '4/hour'\n{}prefix = 'edge'", redis.section());
    assert_eq!(Gate::start(&upstream.url(), &config).get("/").admitted(2), 2);
    // Stored data depends on this digest of 127.0.0.1 staying as it is.
    let keys: Vec<String> = redis.ask("KEYS *api*");
    assert_eq!(keys, ["edge:{1WJ7vuO_18VSkAnm}:api:t"]);
    assert!((1770..=1800).contains(&redis.ask::<i64>(&format!("TTL {}", keys[0]))));
}
