//! Gets lines out without ever making a request wait for them.
//!
//! Lines gather in a buffer of bounded size, and a thread writes them. If it falls behind, new
//! lines are dropped and counted. tracing-appender bounds lines rather than bytes, and can hang at
//! exit on a stalled pipe.

use std::io::{self, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use prometheus::IntCounter;
use tracing::{info, warn};

use super::Metrics;

const MAX_BUFFERED: usize = 8 * 1024 * 1024;
/// Under load, this turns a wake-up and a write for each line into a hundred a second.
const GATHER: Duration = Duration::from_millis(10);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

pub struct NonBlockingWriter {
    state: Mutex<State>,
    changed: Condvar,
    dropped: IntCounter,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    writing: bool,
    /// Why the last write failed, if it did.
    failure: Option<String>,
}

impl NonBlockingWriter {
    pub fn start(
        log: &'static str,
        mut output: impl Write + Send + 'static,
        metrics: &Metrics,
    ) -> io::Result<Arc<Self>> {
        let dropped = metrics.dropped_lines(log);
        let sink = Arc::new(Self { state: Mutex::default(), changed: Condvar::new(), dropped });
        let own = sink.clone();
        thread::Builder::new().name("log".into()).spawn(move || {
            loop {
                let lines = own.take();
                let failure = output.write_all(&lines).and_then(|()| output.flush()).err();
                if failure.is_some() {
                    own.dropped.inc_by(lines.iter().filter(|&&byte| byte == b'\n').count() as u64);
                }
                let cause = failure.map(|error| error.to_string());
                let earlier = std::mem::replace(&mut own.state.lock().failure, cause.clone());
                match (earlier, cause) {
                    (None, Some(cause)) => {
                        warn!(cause, "cannot write the {log} log; its lines are lost")
                    }
                    (Some(_), None) => info!("the {log} log is being written again"),
                    _ => {}
                }
                own.state.lock().writing = false;
                own.changed.notify_all();
                thread::sleep(GATHER);
            }
        })?;
        Ok(sink)
    }

    pub fn push(&self, line: &[u8]) {
        let mut state = self.state.lock();
        if state.lines.len() + line.len() > MAX_BUFFERED {
            return self.dropped.inc();
        }
        state.lines.extend_from_slice(line);
        self.changed.notify_all();
    }

    pub fn failure(&self) -> Option<String> {
        self.state.lock().failure.clone()
    }

    /// Waits, though not for long, until all lines have been written.
    pub fn flush(&self) {
        let pending = |state: &mut State| state.writing || !state.lines.is_empty();
        self.changed.wait_while_for(&mut self.state.lock(), pending, FLUSH_TIMEOUT);
    }

    fn take(&self) -> Vec<u8> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty());
        state.writing = true;
        std::mem::take(&mut state.lines)
    }
}

/// tracing writes each event in one piece.
impl Write for &NonBlockingWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.push(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
