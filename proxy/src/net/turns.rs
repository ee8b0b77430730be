//! Keeping one task from taking over the worker. On epoll an operation that is
//! ready does not yield, so a client that always has more to send would.
//!
//! monoio runs a task that wakes itself ahead of all the others, so a task gives
//! way by a timer. They share one, since a timer in each would double its size.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Poll, Waker};
use std::time::Duration;

/// The tasks that have given way.
pub(super) struct Turns {
    waiting: RefCell<Vec<Waker>>,
    task: Cell<Option<Waker>>,
}

/// One task's count of operations since it last waited.
#[derive(Default)]
pub(super) struct Turn(u8);

const MAX_OPERATIONS: u8 = 32;

impl Turns {
    pub(super) fn new() -> Self {
        Self { waiting: Vec::with_capacity(1024).into(), task: Cell::new(None) }
    }

    #[inline]
    pub(super) fn wait<F: Future>(
        &self,
        turn: &mut Turn,
        mut operation: Pin<&mut F>,
    ) -> impl Future<Output = F::Output> {
        poll_fn(move |context| {
            let poll = if turn.0 < MAX_OPERATIONS {
                operation.as_mut().poll(context)
            } else {
                self.waiting.borrow_mut().push(context.waker().clone());
                self.task.take().into_iter().for_each(Waker::wake);
                Poll::Pending
            };
            turn.0 = if poll.is_ready() { turn.0 + 1 } else { 0 };
            poll
        })
    }

    /// Never returns.
    pub(super) async fn run(&self) {
        loop {
            poll_fn(|context| {
                self.task.set(Some(context.waker().clone()));
                if self.waiting.borrow().is_empty() { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            self.task.take();
            monoio::time::sleep(Duration::ZERO).await;
            self.waiting.borrow_mut().drain(..).for_each(Waker::wake);
        }
    }

    /// Lets go of the tasks, which hold the worker that holds this.
    pub(super) fn abandon(&self) {
        self.task.take();
        self.waiting.take();
    }
}
