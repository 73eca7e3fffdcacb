//! Receives that find none of the driver's buffers free.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv};

use super::{Output, Slice, Socket, moment};
use crate::base::time::Moment;

/// How often starved receives look for a buffer that another thread has let go of.
pub const STARVED_RETRY: Duration = Duration::from_millis(1);

/// How long a receive waits for one of the driver's buffers, and how much it then takes without one.
const MAX_STARVATION: Duration = Duration::from_millis(5);
const UNBUFFERED_BYTES: usize = 512;

/// Connections that wait may hold all the buffers for long, and a small request, such as a heartbeat,
/// must get through even then.
#[derive(Default)]
pub struct Starved(VecDeque<(usize, Moment)>);

impl Starved {
    pub fn push(&mut self, key: usize) {
        self.0.push_back((key, moment()));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The oldest, for as many buffers as are free.
    pub fn feed(&mut self, buffers: usize) -> impl DoubleEndedIterator<Item = usize> {
        self.0.drain(..buffers.min(self.0.len())).map(|(key, _)| key)
    }

    /// One that has waited long enough for [`receive_unbuffered`].
    pub fn pop_overdue(&mut self) -> Option<usize> {
        self.0.pop_front_if(|(_, since)| moment() - *since >= MAX_STARVATION).map(|(key, _)| key)
    }
}

/// Receives a little into memory of its own. `None` if nothing has arrived.
pub fn receive_unbuffered(socket: Socket) -> Option<io::Result<Output>> {
    let mut bytes = [0; UNBUFFERED_BYTES];
    match recv(socket.0, &mut bytes, MsgFlags::MSG_DONTWAIT) {
        Ok(count) => Some(Ok(Output::Received(Slice::copy_of(&bytes[..count])))),
        Err(Errno::EAGAIN | Errno::EINTR) => None,
        Err(error) => Some(Err(error.into())),
    }
}
