//! The one interface to the outside: files, sockets, objects and the clock.
//!
//! A caller submits an [`Op`], which owns its buffers, and later gets it back in a [`Completion`].
//! Every driver keeps this contract, and `contract/` tests each against it:
//!
//! - Operations complete in any order, each exactly once.
//! - File I/O is direct, or [acts as if it were](Caching): positions and lengths are whole blocks,
//!   buffers are block-aligned.
//! - A write completes whole or fails. A read is short only at the end of the file.
//! - A completed write survives the process, but not a power cut. A sync makes durable the writes
//!   that completed before it was submitted. A durable write needs no sync. A name is durable
//!   once its directory is synced.
//! - A socket may block or not, and may pass to another driver while it has nothing in flight.
//!
//! [`Backend`] chooses between the two real drivers, and makes them. An [`Operation`]'s type says what
//! comes back from it, and the [`Executor`] runs `async` routines on any driver.
//!
//! This is the only module with `unsafe` code.
#![allow(unsafe_code)]

#[cfg(test)]
pub mod allocations;
mod arguments;
mod backend;
#[cfg(feature = "server")]
pub mod bench;
mod blocking;
pub mod blocking_pool;
#[cfg(feature = "server")]
pub mod bucket;
mod buffer;
mod caching;
mod call;
mod common;
#[cfg(test)]
mod contract;
pub mod device;
mod epoll;
mod error;
mod executor;
mod file;
mod file_system;
pub mod lock;
mod message;
mod notifier;
mod object;
mod op;
mod operation;
mod pool;
pub mod process;
#[cfg(feature = "server")]
pub mod queued;
mod refusal;
mod script;
#[cfg(test)]
pub mod sim;
mod socket_queue;
mod starved;
pub mod tunnel;
mod uring;

use std::net::IpAddr;
use std::task::Waker;

pub use backend::{Backend, Driver, DriverChoice, SetupError};
pub use blocking::{Blocking, OpenFile};
pub use buffer::{DirectBuffer, Region, Slice};
pub use caching::Caching;
pub use common::moment;
pub use error::{DiskError, is_out_of_descriptors, is_out_of_space};
pub use executor::{Executor, Reactor, Requests, Routine};
pub use file::{DirectoryEntry, File, FileOp, PathOp, ReadAt};
pub use file_system::SYNC_EACH_FILE;
pub use message::Message;
pub use notifier::Notifier;
pub use object::{CONDITION_FAILED, Condition, Lease, Listing, ObjectOp, Version, has_ended};
pub use op::{Completion, DiskSpace, Op, Output, Socket, SocketOp, Token};
pub use operation::{GetObject, ListDirectory, ListObjects, MeasureSpace, Open, Operation};
pub use refusal::Refusal;
pub use script::Script;
pub use tunnel::Tunnel;

use crate::base::time::{Moment, Now};

pub trait Io {
    /// Queues `op`. It starts no later than the next [`Io::wait`].
    fn submit(&mut self, token: Token, op: Op);

    /// Starts what is queued and appends what has completed. If nothing has, it first blocks until
    /// something does, the waker is woken or `deadline` passes. It may return early with nothing.
    fn wait(&mut self, deadline: Option<Moment>, completions: &mut Vec<Completion>);

    /// Like [`Io::wait`], but what completes meanwhile need not end the wait before `deadline`. So the
    /// core sleeps once, however many requests arrive.
    fn sleep(&mut self, deadline: Moment, completions: &mut Vec<Completion>);

    fn now(&self) -> Now;

    /// A clock that is far quicker to read, and steps only every few milliseconds. It has a start of its own.
    #[inline]
    fn coarse_moment(&self) -> Moment {
        let time = nix::time::ClockId::CLOCK_MONOTONIC_COARSE.now();
        Moment::default() + time.map(Into::into).unwrap_or_default()
    }

    /// The address at the other end of a connection, unless that has gone.
    fn peer(&self, socket: Socket) -> Option<IpAddr>;

    /// What the kernel still holds of the bytes that were sent. It falls while the other end reads,
    /// long before there is room for a send to go on.
    fn unacknowledged_bytes(&self, socket: Socket) -> usize;

    /// Ends the current or the next [`Io::wait`], from any thread.
    #[cfg_attr(not(test), allow(dead_code, reason = "a real driver is made with its notifier"))]
    fn waker(&self) -> Waker;
}
