//! Wakes a driver from another thread, with at most one system call per turn of its loop.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::Wake;

use nix::sys::eventfd::{EfdFlags, EventFd};

pub struct Notifier {
    event: EventFd,
    is_set: AtomicBool,
}

impl Notifier {
    pub fn new() -> io::Result<Arc<Self>> {
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Arc::new(Self { event, is_set: AtomicBool::new(false) }))
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }

    /// Makes the next wake-up write to the descriptor again. Whatever was sent before a wake-up that
    /// skipped the write is visible after this call.
    pub fn reset(&self) {
        self.is_set.swap(false, SeqCst);
    }
}

impl Wake for Notifier {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if !self.is_set.swap(true, SeqCst) {
            self.event.write(1).expect("the counter has 64 bits");
        }
    }
}
