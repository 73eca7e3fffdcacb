//! Runs an `async` routine on any driver, one step at a time.
//!
//! A long sequence of file operations reads better as a routine than as a state machine. This keeps
//! it as deterministic as one: it moves only when [`Routine::poll`] is called, and has no runtime.

use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use super::{Completion, DiskError, Io, Op, Script, Token};
use crate::base::time::Moment;

/// The routine's side.
#[derive(Clone, Default)]
pub struct Port(Rc<RefCell<Exchange>>);

#[derive(Default)]
struct Exchange {
    now: Moment,
    ops: Vec<Op>,
    completions: Vec<Completion>,
    alarm: Option<Moment>,
}

impl Port {
    /// When the routine was last resumed.
    pub fn now(&self) -> Moment {
        self.0.borrow().now
    }

    pub async fn perform(&self, op: Op) -> Completion {
        self.0.borrow_mut().ops.push(op);
        poll_fn(|_| self.0.borrow_mut().completions.pop().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// Starts them together, and gives them back in any order.
    pub async fn perform_all(&self, ops: Vec<Op>) -> Vec<Completion> {
        let count = ops.len();
        self.0.borrow_mut().ops = ops;
        poll_fn(|_| {
            if self.0.borrow().completions.len() < count { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
        std::mem::take(&mut self.0.borrow_mut().completions)
    }

    pub async fn run(&self, mut script: Script) -> Result<(), DiskError> {
        while let Some(op) = script.next_op() {
            script.handle(self.perform(op).await);
        }
        script.finish()
    }

    pub async fn sleep_until(&self, alarm: Moment) {
        self.0.borrow_mut().alarm = Some(alarm);
        poll_fn(|_| if self.now() < alarm { Poll::Pending } else { Poll::Ready(()) }).await;
        self.0.borrow_mut().alarm = None;
    }
}

pub struct Routine {
    port: Port,
    routine: Pin<Box<dyn Future<Output = ()>>>,
}

impl Routine {
    pub fn new(routine: impl AsyncFnOnce(Port) + 'static) -> Self {
        let port = Port::default();
        Self { port: port.clone(), routine: Box::pin(async move { routine(port).await }) }
    }

    pub fn handle(&mut self, completion: Completion) {
        self.port.0.borrow_mut().completions.push(completion);
    }

    /// Runs the routine as far as it goes, and returns whether it has ended.
    pub fn poll(&mut self, token: Token, io: &mut dyn Io) -> bool {
        self.port.0.borrow_mut().now = io.now().moment;
        let progress = self.routine.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        self.port.0.borrow_mut().ops.drain(..).for_each(|op| io.submit(token, op));
        progress.is_ready()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.port.0.borrow().alarm
    }
}
