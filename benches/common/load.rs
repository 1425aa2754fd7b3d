//! Load that wrk cannot make: an exact series of requests, or a fixed rate.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::client::{self, Connection};
use super::tally::{Answer, Tally};

pub const CONNECTIONS: usize = 64;

#[derive(Clone, Copy)]
pub struct Load {
    connections: usize,
    requests: u64,
    duration: Duration,
    rate: Option<f64>,
}

impl Load {
    pub fn of(requests: u64) -> Self {
        Self { connections: CONNECTIONS, requests, duration: Duration::MAX, rate: None }
    }

    pub fn lasting(duration: Duration) -> Self {
        Self { duration, ..Self::of(u64::MAX) }
    }

    pub fn over(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    /// So many requests a second, in a batch each millisecond, rather than as many as are answered.
    pub fn at(self, rate: f64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Sends `request(0)`, `request(1)` and so on, each on whichever connection is free.
    pub fn run(self, target: SocketAddr, request: impl Fn(u64) -> String) -> Result<Tally> {
        let (elapsed, answers) = self.answers(target, request)?;
        Ok(Tally::new(elapsed, answers))
    }

    /// The same, giving the time that it took and each answer.
    pub fn answers(
        self,
        target: SocketAddr,
        request: impl Fn(u64) -> String,
    ) -> Result<(Duration, Vec<Answer>)> {
        client::runtime()?.block_on(async {
            let mut connections = Vec::new();
            for _ in 0..self.connections {
                connections.push(Connection::open(target).await?);
            }

            let started = Instant::now();
            let next = Cell::new(0);
            let answers = RefCell::new(Vec::new());
            let keep_sending = async |mut connection: Connection| {
                while next.get() < self.requests && started.elapsed() < self.duration {
                    let number = next.replace(next.get() + 1);
                    let due = self.wait_for_turn(started, number).await;
                    let status = connection.send(&request(number)).await?;
                    answers.borrow_mut().push((status, due.elapsed()));
                }
                anyhow::Ok(())
            };
            try_join_all(connections.into_iter().map(keep_sending)).await?;
            Ok((started.elapsed(), answers.take()))
        })
    }

    /// Returns when the request was due. Latency counts from then, or else a pause of the server
    /// would hide every request that it kept from being sent.
    async fn wait_for_turn(self, started: Instant, number: u64) -> Instant {
        let now = Instant::now();
        let Some(rate) = self.rate else { return now };
        let due = started + Duration::from_secs_f64(number as f64 / rate);
        if due > now {
            sleep_until(due).await;
        }
        due
    }
}

/// How many requests a second `target` forwards when it is kept busy. This also warms it up.
pub fn capacity(target: SocketAddr, clients: u64) -> Result<f64> {
    let tally =
        Load::lasting(Duration::from_secs(2)).run(target, |n| client::get("/", n % clients))?;
    tally.require_status(&[200])?;
    Ok(tally.rate())
}
