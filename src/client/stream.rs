//! A blocking socket, with or without TLS. A write has reached the socket when it returns.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use rustls::ClientConnection;

pub struct Stream {
    pub socket: TcpStream,
    /// A TLS session whose handshake is complete.
    pub tls: Option<Box<ClientConnection>>,
}

impl Stream {
    /// Tries each address that the name resolves to.
    pub(super) fn open(address: &str, timeout: Duration) -> io::Result<Self> {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, timeout));
        }
        let socket = outcome?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(Self { socket, tls: None })
    }

    pub(super) fn secure(&mut self, mut session: ClientConnection) -> io::Result<()> {
        while session.is_handshaking() {
            session.complete_io(&mut self.socket)?;
        }
        self.tls = Some(Box::new(session));
        Ok(())
    }

    /// Waits up to `wait_ms` for bytes, or for the end.
    pub(super) fn is_readable(&self, wait_ms: u16) -> bool {
        self.tls.as_ref().is_some_and(|session| !session.wants_read())
            || poll(&mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)], wait_ms) == Ok(1)
    }
}

// rustls's own stream writes before it reads. After a failed write it would never get to the alert
// that says why.
impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match session.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            session.read_tls(&mut self.socket)?;
            session.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &mut self.tls else { return self.socket.write(bytes) };
        let taken_bytes = session.writer().write(bytes)?;
        while session.wants_write() {
            match session.write_tls(&mut self.socket) {
                // A caller that was told of an interruption would give the same bytes again.
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(taken_bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
