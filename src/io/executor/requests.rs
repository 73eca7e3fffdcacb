//! Requests from routines to whoever runs their executor, and the replies.
//!
//! A request is queued when it is sent, not when its reply is first awaited, so requests leave in the
//! order of the calls. Dropping the reply's future does not take the request back.

use std::cell::RefCell;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use slab::Slab;

/// Requests of type `Q`, each of which gets exactly one reply of type `R`.
pub struct Requests<Q, R> {
    unsent: RefCell<Vec<(usize, Q)>>,
    slots: Rc<RefCell<Slab<Slot<R>>>>,
}

enum Slot<R> {
    /// With the routine's waker, once the routine waits.
    Pending(Option<Waker>),
    Replied(R),
    /// The key stays taken until the reply comes, so that no other request gets that reply.
    Abandoned,
}

impl<Q, R> Default for Requests<Q, R> {
    fn default() -> Self {
        Self { unsent: RefCell::default(), slots: Rc::default() }
    }
}

impl<Q, R> Requests<Q, R> {
    pub fn send(&self, request: Q) -> impl Future<Output = R> + use<Q, R> {
        let key = self.slots.borrow_mut().insert(Slot::Pending(None));
        self.unsent.borrow_mut().push((key, request));
        Reply { slots: Rc::clone(&self.slots), key: Some(key) }
    }

    /// Gives `serve` each request that has been sent since the last call, with the key for its reply.
    pub fn drain(&self, mut serve: impl FnMut(usize, Q)) {
        self.unsent.borrow_mut().drain(..).for_each(|(key, request)| serve(key, request));
    }

    pub fn reply(&self, key: usize, reply: R) {
        let slots = &mut *self.slots.borrow_mut();
        match mem::replace(&mut slots[key], Slot::Replied(reply)) {
            Slot::Pending(waker) => waker.into_iter().for_each(Waker::wake),
            Slot::Abandoned => _ = slots.remove(key),
            Slot::Replied(_) => debug_assert!(false, "a request gets only one reply"),
        }
    }
}

struct Reply<R> {
    slots: Rc<RefCell<Slab<Slot<R>>>>,
    /// `None` once the reply has been taken.
    key: Option<usize>,
}

impl<R> Future for Reply<R> {
    type Output = R;

    fn poll(self: Pin<&mut Self>, context: &mut Context) -> Poll<R> {
        let this = self.get_mut();
        let (slots, Some(key)) = (&mut *this.slots.borrow_mut(), this.key) else {
            return Poll::Pending;
        };
        slots[key] = match mem::replace(&mut slots[key], Slot::Abandoned) {
            Slot::Replied(reply) => {
                slots.remove(key);
                this.key = None;
                return Poll::Ready(reply);
            }
            Slot::Pending(Some(waker)) if waker.will_wake(context.waker()) => {
                Slot::Pending(Some(waker))
            }
            _ => Slot::Pending(Some(context.waker().clone())),
        };
        Poll::Pending
    }
}

impl<R> Drop for Reply<R> {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let slots = &mut *self.slots.borrow_mut();
        if let Slot::Replied(_) = mem::replace(&mut slots[key], Slot::Abandoned) {
            slots.remove(key);
        }
    }
}
