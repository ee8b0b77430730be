//! Answering together the requests that arrived together.
//!
//! A busy connection's task leaves what it has read here, and one more task,
//! which runs after all that woke with it, answers the lot. Their lookups then
//! wait for memory side by side, and their answers leave in one system call.
//! Nothing waits for a batch to fill: a request that comes alone is answered alone.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::RawFd;
use std::rc::Rc;
use std::task::{Poll, Waker};

use super::channel::Channel;
use super::worker::{Pending, Worker};

/// What a connection shares with the batch.
pub(super) struct Exchange {
    pub(super) socket: RawFd,
    pub(super) channel: RefCell<Channel>,
    pub(super) input: RefCell<Vec<u8>>,
    /// Set once the input is answered. The inner `None` means that the connection has ended.
    outcome: Cell<Option<Option<Pending>>>,
    task: Cell<Option<Waker>>,
}

pub(super) struct Batch {
    waiting: RefCell<Vec<Rc<Exchange>>>,
    task: Cell<Option<Waker>>,
}

impl Exchange {
    pub(super) fn new(socket: RawFd, channel: Channel) -> Self {
        Self {
            socket,
            channel: channel.into(),
            input: RefCell::default(),
            outcome: Cell::new(None),
            task: Cell::new(None),
        }
    }

    #[inline]
    pub(super) fn finish(&self, outcome: Option<Pending>) {
        self.outcome.set(Some(outcome));
        if let Some(task) = self.task.take() {
            task.wake();
        }
    }
}

impl Batch {
    /// `most` is how many connections can be waiting at once.
    pub(super) fn new(most: usize) -> Self {
        Self { waiting: Vec::with_capacity(most).into(), task: Cell::new(None) }
    }

    /// Has the exchange's input answered. `None` means that the connection has ended.
    #[inline]
    pub(super) fn answer(&self, exchange: &Rc<Exchange>) -> impl Future<Output = Option<Pending>> {
        self.waiting.borrow_mut().push(exchange.clone());
        if let Some(task) = self.task.take() {
            task.wake();
        }
        poll_fn(|context| match exchange.outcome.take() {
            Some(outcome) => Poll::Ready(outcome),
            None => {
                exchange.task.set(Some(context.waker().clone()));
                Poll::Pending
            }
        })
    }

    /// Lets go of the tasks, which hold the worker that holds this.
    pub(super) fn abandon(&self) {
        self.task.take();
        self.waiting.take();
    }
}

pub(super) async fn run(worker: Rc<Worker>) {
    poll_fn(|context| {
        let mut waiting = worker.batch.waiting.borrow_mut();
        worker.answer_together(&waiting);
        waiting.clear();
        worker.batch.task.set(Some(context.waker().clone()));
        Poll::Pending
    })
    .await
}
