//! The simulated machine that serves this thread's blocking calls in a test.

use std::cell::RefCell;
use std::task::Poll;

use super::service::NoWire;
use crate::shard::simulation::Machine;

thread_local! {
    pub static MACHINE: RefCell<Option<Machine<NoWire>>> = const { RefCell::new(None) };
}

/// Turns this thread's machine until the call is answered. A machine that stops is dropped, so that all
/// calls fail; then, and without a machine, it returns `None`.
pub fn simulate<T>(mut poll: impl FnMut() -> Poll<T>) -> Option<T> {
    let (mut machine, mut output) = (MACHINE.take()?, None);
    let is_running = machine.run_until(|machine| {
        if let Poll::Ready(ready) = poll() {
            output = Some(ready);
        }
        output.is_some() || machine.has_ended()
    });
    MACHINE.set((is_running && !machine.has_ended()).then_some(machine));
    output
}
