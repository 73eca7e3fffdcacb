//! The clients of a trial, and which of them run in each phase.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Waker};

use super::connection::Connection;
use super::context::TrialContext;
use super::{
    classic_members, members, mover, operator, producers, readers, sessions, transactors, workers,
};

type Routine = Pin<Box<dyn Future<Output = ()>>>;

pub struct Clients {
    context: Rc<TrialContext>,
    running: Vec<(&'static str, Routine)>,
}

impl Clients {
    pub fn new(context: &Rc<TrialContext>) -> Self {
        Self { context: Rc::clone(context), running: Vec::new() }
    }

    pub fn spawn<F: Future<Output = ()> + 'static>(
        &mut self,
        role: &'static str,
        count: usize,
        act: fn(Connection) -> F,
    ) {
        for _ in 0..count {
            self.running.push((role, Box::pin(act(Connection::new(&self.context)))));
        }
    }

    /// Those that work under the faults.
    pub fn spawn_workload(&mut self) {
        let context = Rc::clone(&self.context);
        let scenario = &context.scenario;
        self.spawn("a plain producer", scenario.producers / 2, producers::plain);
        self.spawn("an idempotent producer", scenario.producers.div_ceil(2), producers::idempotent);
        self.spawn("a transactor", scenario.transactors, transactors::run);
        if scenario.has_classic_group {
            self.spawn("a classic member", scenario.members, classic_members::run);
        } else {
            self.spawn("a member", scenario.members, members::run);
        }
        self.spawn("a reader with a session", scenario.session_readers, sessions::run);
        self.spawn("a reader", scenario.readers, readers::run);
        self.spawn("a worker", scenario.workers, workers::run);
        self.spawn("the operator", 1, operator::run);
        self.spawn("the mover", scenario.has_moves.into(), mover::run);
    }

    pub fn poll(&mut self) {
        let mut context = Context::from_waker(Waker::noop());
        self.running.retain_mut(|(_, routine)| routine.as_mut().poll(&mut context).is_pending());
    }

    /// The role of one that is not done.
    pub fn unfinished(&self) -> Option<&'static str> {
        self.running.first().map(|it| it.0)
    }
}
