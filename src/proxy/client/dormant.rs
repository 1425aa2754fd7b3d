//! Spares a future the polls that were meant for others in its task.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

/// Polls `F` only when `F` itself has been woken. It must stay in the task that first polls it.
pub struct Dormant<F> {
    future: F,
    alarm: Option<Arc<Alarm>>,
}

struct Alarm {
    rung: AtomicBool,
    task: Waker,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.rung.store(true, Release);
        self.task.wake_by_ref();
    }
}

impl<F> Dormant<F> {
    pub fn new(future: F) -> Self {
        Self { future, alarm: None }
    }
}

impl<F: Future + Unpin> Future for Dormant<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let Self { future, alarm } = self.get_mut();
        let alarm = alarm
            .get_or_insert_with(|| Arc::new(Alarm { rung: true.into(), task: cx.waker().clone() }));
        if !(alarm.rung.load(Acquire) && alarm.rung.swap(false, AcqRel)) {
            return Poll::Pending;
        }
        Pin::new(future).poll(&mut Context::from_waker(&Waker::from(alarm.clone())))
    }
}
