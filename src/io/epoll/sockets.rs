//! The operations on sockets. Each is tried without blocking, and parked until an event if it would.
//!
//! A receive that comes back short has drained its socket, so the next is parked without a try. A
//! request and its reply thus cost one `recv` and one `send`.

use std::os::fd::RawFd;
use std::{io, ptr};

use nix::sys::epoll::{Epoll, EpollFlags};
use slab::Slab;

use super::buffers::Buffers;
use super::watches::{Watch, Watches};
use crate::io::arguments::{Arguments, plain_rest, result_of, wanted_bytes};
use crate::io::call::{Progress, SocketCall};
use crate::io::socket_queue::{SocketQueue, Started};
use crate::io::starved::{Starved, receive_unbuffered};
use crate::io::{Completion, DirectBuffer, Message, Output, Socket, SocketOp};

const WOULD_BLOCK: i32 = -libc::EAGAIN;

pub struct Sockets {
    calls: Slab<SocketCall>,
    /// Keys of calls that are to be tried.
    ready: SocketQueue,
    starved: Starved,
    watches: Watches,
    buffers: Buffers,
    arguments: Arguments,
}

impl Sockets {
    pub fn new(receive_buffers: usize) -> Self {
        Self {
            calls: Slab::new(),
            ready: SocketQueue::default(),
            starved: Starved::default(),
            watches: Watches::default(),
            buffers: Buffers::new(receive_buffers),
            arguments: Arguments::default(),
        }
    }

    pub fn queue(&mut self, call: SocketCall) {
        self.watches.begin_operation(call.socket.0);
        let key = self.calls.insert(call);
        self.ready.push(key, &self.calls[key].op);
    }

    pub fn are_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    pub fn are_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    pub fn begin_wait(&mut self, poller: &Epoll) {
        self.watches.begin_wait(poller);
        // They go first, or sockets that are always ready would take every buffer.
        self.starved.feed(self.buffers.reclaim()).rev().for_each(|key| self.ready.push_front(key));
    }

    pub fn end_wait(&mut self) {
        self.watches.end_wait();
    }

    pub fn on_event(&mut self, fd: RawFd, events: EpollFlags) {
        if let Some(watch) = self.watches.get(fd) {
            let is_send = |key: usize| matches!(self.calls[key].op, SocketOp::Send(_));
            watch.wake(events, is_send).for_each(|key| self.ready.push(key, &self.calls[key].op));
        }
    }

    /// Tries what is ready, a few at a time.
    pub fn perform(&mut self, poller: &Epoll, completions: &mut Vec<Completion>) {
        let mut started = Started::default();
        while let Some(key) = self.ready.pop(&mut started) {
            completions.extend(self.attempt(key, poller).map(|result| self.end(key, result)));
        }
        while let Some(key) = self.starved.pop_overdue() {
            let socket = self.calls[key].socket;
            let result = receive_unbuffered(socket).or_else(|| {
                let watch = self.watches.get(socket.0).expect("it has an operation");
                watch.is_drained = true;
                watch.park(key, socket.0, poller).err().map(|error| Err(error.into()))
            });
            completions.extend(result.map(|result| self.end(key, result)));
        }
    }

    fn end(&mut self, key: usize, result: io::Result<Output>) -> Completion {
        let call = self.calls.remove(key);
        self.watches.end_operation(call.socket.0);
        call.end(result)
    }

    /// `None` if the call has been put where it waits.
    fn attempt(&mut self, key: usize, poller: &Epoll) -> Option<io::Result<Output>> {
        let SocketCall { socket: Socket(fd), ref op, .. } = self.calls[key];
        let watch = self.watches.get(fd).expect("it has an operation");
        let result = match op {
            SocketOp::Accept | SocketOp::Receive | SocketOp::ReceiveInto { .. }
                if watch.is_drained =>
            {
                WOULD_BLOCK
            }
            SocketOp::Accept => accept(fd, watch),
            SocketOp::Receive => {
                let Some(buffer) = self.buffers.next() else {
                    self.starved.push(key);
                    return None;
                };
                match receive(fd, watch, buffer, usize::MAX) {
                    bytes @ 1.. => {
                        // SAFETY: the kernel has just written this many bytes to that buffer.
                        let bytes = unsafe { self.buffers.take(bytes as usize) };
                        return Some(Ok(Output::Received(bytes)));
                    }
                    result => result,
                }
            }
            SocketOp::ReceiveInto { buffer, up_to_bytes } => {
                receive(fd, watch, buffer, *up_to_bytes)
            }
            SocketOp::Send(message) => send(fd, message, &mut self.arguments),
            SocketOp::Shutdown => {
                // SAFETY: it takes no pointer.
                let result = result_of(unsafe { libc::shutdown(fd, libc::SHUT_RDWR) } as isize);
                self.on_event(fd, EpollFlags::EPOLLHUP);
                result
            }
            SocketOp::Close => {
                self.watches.note_close(fd);
                // SAFETY: a socket is closed once, after its other operations.
                result_of(unsafe { libc::close(fd) } as isize)
            }
        };
        if result == WOULD_BLOCK {
            let watch = self.watches.get(fd).expect("it has an operation");
            return watch.park(key, fd, poller).err().map(|error| Err(error.into()));
        }
        // SAFETY: it is the result of this call's call.
        match unsafe { self.calls[key].complete(result) } {
            Progress::Finished(result) => Some(result),
            Progress::Partial => {
                self.ready.push(key, &self.calls[key].op);
                None
            }
        }
    }
}

fn accept(fd: RawFd, watch: &mut Watch) -> i32 {
    if !watch.is_non_blocking {
        // SAFETY: the request reads one `int`, which outlives the call.
        let result = result_of(unsafe { libc::ioctl(fd, libc::FIONBIO, &1_i32) } as isize);
        if result < 0 {
            return result;
        }
        watch.is_non_blocking = true;
    }
    // SAFETY: null asks for no address.
    let socket = unsafe { libc::accept4(fd, ptr::null_mut(), ptr::null_mut(), libc::SOCK_CLOEXEC) };
    let result = result_of(socket as isize);
    watch.is_drained = result == WOULD_BLOCK;
    result
}

fn receive(fd: RawFd, watch: &mut Watch, buffer: &DirectBuffer, up_to_bytes: usize) -> i32 {
    let wanted_bytes = wanted_bytes(buffer, up_to_bytes);
    // SAFETY: the buffer has that much room at its end, which no slice covers.
    let bytes = unsafe { libc::recv(fd, buffer.end().cast(), wanted_bytes, libc::MSG_DONTWAIT) };
    let result = result_of(bytes);
    match result {
        WOULD_BLOCK => watch.is_drained = true,
        1.. if (result as usize) < wanted_bytes => watch.note_short_read(),
        _ => {}
    }
    result
}

fn send(fd: RawFd, message: &Message, arguments: &mut Arguments) -> i32 {
    const FLAGS: libc::c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    // SAFETY: either call only reads the message and the arguments, which outlive it.
    result_of(unsafe {
        match plain_rest(message) {
            Some(rest) => libc::send(fd, rest.as_ptr().cast(), rest.len(), FLAGS),
            None => libc::sendmsg(fd, arguments.for_send(message), FLAGS),
        }
    })
}
