//! A timeout that runs only while this thread is free to notice an answer.
//!
//! A worker with a backlog reads Redis's replies late. By the plain clock that would look like an
//! outage, and a flood could switch the exact counts off.

use std::pin::pin;
use std::time::Duration;

use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout_at};

/// More turns of the event loop than a call and its reply need.
const TURNS: u32 = 8;
/// Timers are this late even on an idle thread.
const PUNCTUAL: Duration = Duration::from_millis(2);

pub async fn patiently<T>(allowed: Duration, work: impl Future<Output = T>) -> Result<T, Elapsed> {
    let (mut work, mut due) = (pin!(work), Instant::now());
    for _ in 1..TURNS {
        due += allowed / TURNS;
        if let Ok(done) = timeout_at(due, &mut work).await {
            return Ok(done);
        }
        due += due.elapsed().saturating_sub(PUNCTUAL);
    }
    timeout_at(due + allowed / TURNS, work).await
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures_util::FutureExt;
    use tokio::time::advance;

    use super::*;

    const ALLOWED: Duration = Duration::from_millis(200);

    #[tokio::test(start_paused = true)]
    async fn an_idle_thread_waits_as_long_as_is_allowed() {
        let started = Instant::now();
        assert!(patiently(ALLOWED, pending::<()>()).await.is_err());
        assert_eq!(started.elapsed(), ALLOWED);
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_thread_gets_all_its_turns_however_long_they_take() {
        let mut waiting = pin!(patiently(ALLOWED, pending::<()>()));
        for _ in 0..TURNS {
            assert!(waiting.as_mut().now_or_never().is_none());
            advance(ALLOWED * 5).await;
        }
        assert!(waiting.now_or_never().is_some_and(|result| result.is_err()));
    }
}
