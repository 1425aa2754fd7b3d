//! Instances that share a Redis.

use super::{Gate, TRUSTING, Upstream, in_parallel};

pub struct Fleet {
    pub gates: Vec<Gate>,
    pub upstream: Upstream,
    pub config: String,
}

impl Fleet {
    /// Returns once the instances have all counted each other.
    pub fn start(instances: usize, config: &str) -> Self {
        let config = format!("workers = 2\n{config}\n{TRUSTING}");
        let mut fleet = Self { gates: Vec::new(), upstream: Upstream::echo(), config };
        fleet.grow(instances);
        fleet
    }

    pub fn grow(&mut self, more: usize) {
        self.gates.extend(in_parallel(more, |_| Gate::start(&self.upstream.url(), &self.config)));
        self.wait_until_counted();
    }

    pub fn wait_until_counted(&self) {
        self.wait_for_metric("fleet_instances", self.gates.len() as f64);
    }

    pub fn wait_for_metric(&self, prefix: &str, value: f64) {
        self.gates.iter().for_each(|gate| gate.wait_for_metric(prefix, value));
    }

    /// How many pass of `each` requests to every instance, which all get theirs at the same time.
    pub fn admitted(&self, target: &str, caller: &str, each: usize) -> usize {
        let admitted = |nth: usize| self.gates[nth].get(target).from(caller).admitted(each);
        in_parallel(self.gates.len(), admitted).into_iter().sum()
    }

    /// How many pass of `total` requests that go to the instances in turn.
    pub fn admitted_in_turn(&self, target: &str, caller: &str, total: usize) -> usize {
        let turns = self.gates.iter().cycle().take(total);
        turns.map(|gate| gate.get(target).from(caller).admitted(1)).sum()
    }

    /// How many decisions have been made without Redis.
    pub fn fallbacks(&self) -> f64 {
        self.gates.iter().map(|gate| gate.metric("fallback_decisions_total")).sum()
    }
}
