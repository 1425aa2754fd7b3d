//! `tidegate simulate`.

use serde_json::{Value, json};

use crate::support::{run, tidegate};

const CLASSIC: &str = "--rate 20/s --burst 120 --incoming 50/s --for 5s";

fn printed(flags: &str) -> String {
    let output = run(tidegate().arg("simulate").args(flags.split(' ')), "");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn simulate(flags: &str) -> Value {
    serde_json::from_str(&printed(&format!("{flags} --json"))).unwrap()
}

#[test]
fn the_bound_and_the_simulation_stand_side_by_side() {
    let found = simulate(CLASSIC);
    assert_eq!(found["bound"], json!({ "admitted": 220, "refused": 30, "exhausted_after_s": 4.0 }));
    // The last request comes a moment before the last token does.
    assert_eq!([&found["simulated"]["admitted"], &found["simulated"]["refused"]], [219, 31]);
    assert!(printed(CLASSIC).contains("after 4 s"));
    assert_eq!(simulate(&format!("{CLASSIC} --fill 25%"))["bound"]["admitted"], 130);
    assert_eq!(
        simulate("--rate 20/s --incoming 10/s --for 5s")["bound"]["exhausted_after_s"],
        Value::Null
    );
}

#[test]
fn independent_replicas_add_up_and_partitioned_ones_suffer_from_skew() {
    let even = simulate(&format!("{CLASSIC} --replicas 4"));
    assert_eq!([&even["independent"]["burst"], &even["independent"]["rate_per_s"]], [480.0, 80.0]);
    assert_eq!(even["independent"]["simulated"]["refused"], 0);
    let admitted = |finding: &Value| finding["simulated"]["admitted"].as_u64().unwrap();
    assert!((216..=220).contains(&admitted(&even["partitioned"])));

    let skewed = simulate(&format!("{CLASSIC} --replicas 4 --skew 1"));
    assert_eq!(admitted(&skewed), 219);
    // A quarter of 219, rounded up or down by which replica has the odd units.
    assert!((54..=55).contains(&admitted(&skewed["partitioned"])));
}

#[test]
fn only_the_fixed_window_gives_a_double_burst_at_a_boundary() {
    let flags =
        |algorithm| format!("--rate 100/min --incoming 50/s --for 10s --algorithm {algorithm}");
    let most = |algorithm| simulate(&flags(algorithm))["simulated"]["most_in_one_period"].take();
    assert_eq!(["fixed-window", "sliding-window", "sliding-log"].map(most), [200, 113, 100]);
    assert!(printed(&flags("fixed-window")).contains("each side of a boundary"));
}

#[test]
fn no_arrivals_beat_the_bound_and_a_seed_repeats_its_run() {
    for algorithm in
        ["token-bucket", "leaky-bucket --queue 9", "fixed-window", "sliding-window", "sliding-log"]
    {
        for arrivals in ["steady", "bursty", "poisson"] {
            let found = simulate(&format!(
                "--rate 7/s --incoming 50/s --for 9s --algorithm {algorithm} --arrivals {arrivals}"
            ));
            assert!(
                found["simulated"]["admitted"].as_u64() <= found["bound"]["admitted"].as_u64(),
                "{algorithm} {found}"
            );
        }
    }
    let seeded = |seed| simulate(&format!("{CLASSIC} --arrivals poisson --seed {seed}"));
    assert!(seeded(1) == seeded(1) && seeded(1) != seeded(2));
}

#[test]
fn what_cannot_be_simulated_is_refused() {
    assert!(printed("--rate 1/s --incoming 1000000/s --for 1day").contains("shorten --for"));
    assert!(
        printed(&format!("{CLASSIC} --algorithm sliding-log")).contains("`burst` means nothing")
    );
}

#[test]
fn fixed_words_are_taken_in_any_letter_case() {
    let flags = |words: &str| format!("--rate 20/S --incoming 50/Sec --for 5S {words}");
    assert_eq!(
        simulate(&flags("--arrivals POISSON --algorithm Sliding-Log")),
        simulate(&flags("--arrivals poisson --algorithm sliding-log"))
    );
}
