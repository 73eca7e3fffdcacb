//! The side of a network test that waits. It serves one test at a time, and stops once one has
//! finished or its time is up, whatever the other side does.

use std::io;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};

use super::Error;
use super::wire::{self, FINISH, MAGIC, Meter, PING, READ, Role};

/// Each takes a thread.
const MOST_CONNECTIONS: usize = 64;
const POLL_MS: u8 = 50;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

/// What the connections share.
struct Session {
    meter: Meter,
    /// The number of the test that is under way.
    test: Mutex<Option<u64>>,
    finished_by: OnceLock<SocketAddr>,
}

impl Listener {
    pub fn bind(address: SocketAddr) -> Result<Self, Error> {
        let bind = || {
            let socket = TcpListener::bind(address)?;
            socket.set_nonblocking(true)?;
            Ok(Self { address: socket.local_addr()?, socket })
        };
        bind().map_err(|source| Error::Listen { address, source })
    }

    /// Returns the address of the side whose test has finished.
    pub fn serve(self, time: Duration, interrupt: &AtomicBool) -> Result<SocketAddr, Error> {
        let session =
            &Session { meter: Meter::start(), test: None.into(), finished_by: OnceLock::new() };
        let (since, mut open) = (Instant::now(), Vec::<Weak<TcpStream>>::new());
        std::thread::scope(|scope| {
            let outcome = loop {
                match session.finished_by.get() {
                    Some(&peer) => break Ok(peer),
                    None if interrupt.load(Relaxed) => break Err(Error::Interrupted),
                    None if since.elapsed() > time => break Err(Error::NobodyCame(time)),
                    None => {}
                }
                // A signal or a connection that has gone again only ends this turn.
                _ = poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], POLL_MS);
                open.retain(|socket| socket.strong_count() > 0);
                if let Ok((socket, peer)) = self.socket.accept()
                    && open.len() < MOST_CONNECTIONS
                {
                    let socket = Arc::new(socket);
                    open.push(Arc::downgrade(&socket));
                    // The measuring side reports a connection that fails.
                    scope.spawn(move || _ = session.serve(&socket, peer));
                }
            };
            open.iter().filter_map(Weak::upgrade).for_each(|it| _ = it.shutdown(Shutdown::Both));
            outcome
        })
    }
}

impl Session {
    fn serve(&self, socket: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        wire::configure(socket)?;
        let (test, role) = wire::read_hello(socket)?;
        let current = || self.test.lock().expect("no holder panics");
        let is_taken = match role {
            Role::Control => *current().get_or_insert(test) == test,
            Role::Send | Role::Receive => *current() == Some(test),
        };
        let answered = wire::put(socket, &[&MAGIC[..], &[is_taken.into()]].concat());
        match role {
            _ if !is_taken => answered,
            Role::Send => self.meter.drain(socket),
            Role::Receive => wire::flood(socket),
            Role::Control => {
                let outcome = answered.and_then(|()| self.control(socket, peer));
                *current() = None;
                outcome
            }
        }
    }

    fn control(&self, socket: &TcpStream, peer: SocketAddr) -> io::Result<()> {
        loop {
            match wire::take(socket)? {
                [PING] => wire::put(socket, &[PING])?,
                [READ] => self.meter.read().write(socket)?,
                [FINISH] => {
                    let answered = wire::put(socket, &[FINISH]);
                    _ = self.finished_by.set(peer);
                    return answered;
                }
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }
}
