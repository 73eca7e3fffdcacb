//! What the two sides of a network test say to each other.
//!
//! Every connection opens with [`MAGIC`], the test's random number and a [`Role`]. The listener
//! answers with [`MAGIC`] and whether it takes the connection, so no load goes to any other program.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use nix::time::ClockId;
use rand::RngExt;

use super::super::system::cpu_ticks;
use crate::base::cpus;

pub const MAGIC: [u8; 8] = *b"keelnet1";
/// How long either side waits for the other.
pub const PATIENCE: Duration = Duration::from_secs(10);
const CHUNK_BYTES: usize = 256 << 10;

/// What a connection is for, as the measuring side sees it.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It carries requests of one byte each, and lasts as long as the test.
    Control,
    Send,
    Receive,
}

/// Is answered with itself.
pub const PING: u8 = b'p';
/// Is answered with a [`Reading`].
pub const READ: u8 = b'r';
/// Ends the test, and is answered with itself.
pub const FINISH: u8 = b'f';

pub fn configure(socket: &TcpStream) -> io::Result<()> {
    socket.set_nonblocking(false)?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    socket.set_write_timeout(Some(PATIENCE))
}

pub fn take<const BYTES: usize>(mut socket: &TcpStream) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    socket.read_exact(&mut bytes).map(|()| bytes)
}

pub fn put(mut socket: &TcpStream, bytes: &[u8]) -> io::Result<()> {
    socket.write_all(bytes)
}

pub fn write_hello(socket: &TcpStream, test: u64, role: Role) -> io::Result<()> {
    put(socket, &[&MAGIC[..], &test.to_be_bytes(), &[role as u8]].concat())
}

pub fn read_hello(socket: &TcpStream) -> io::Result<(u64, Role)> {
    if take(socket)? != MAGIC {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let (test, [role]) = (u64::from_be_bytes(take(socket)?), take(socket)?);
    let role = [Role::Control, Role::Send, Role::Receive].into_iter().find(|it| *it as u8 == role);
    Ok((test, role.ok_or(io::ErrorKind::InvalidData)?))
}

/// Writes until the connection ends. The bytes are random, because some tunnels compress.
pub fn flood(socket: &TcpStream) -> io::Result<()> {
    let mut chunk = vec![0; CHUNK_BYTES];
    rand::rng().fill(&mut chunk[..]);
    loop {
        put(socket, &chunk)?;
    }
}

/// One side's counters. Bandwidth is counted where the bytes arrive, and by that side's clock, so
/// what only fills a socket's buffer does not count.
pub struct Meter {
    start: Instant,
    received_bytes: AtomicU64,
    cpus: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub time_ns: u64,
    pub received_bytes: u64,
    /// That of the process.
    pub cpu_ns: u64,
    /// Those of all its CPUs.
    pub idle_ticks: u64,
    pub all_ticks: u64,
}

impl Meter {
    pub fn start() -> Self {
        Self { start: Instant::now(), received_bytes: 0.into(), cpus: cpus::allowed() }
    }

    /// Reads and counts until the connection ends.
    pub fn drain(&self, mut socket: &TcpStream) -> io::Result<()> {
        let mut chunk = vec![0; CHUNK_BYTES];
        loop {
            match socket.read(&mut chunk) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(bytes) => _ = self.received_bytes.fetch_add(bytes as u64, Relaxed),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }

    pub fn read(&self) -> Reading {
        let cpu = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from);
        Reading {
            time_ns: self.start.elapsed().as_nanos() as u64,
            received_bytes: self.received_bytes.load(Relaxed),
            cpu_ns: cpu.as_nanos() as u64,
            idle_ticks: cpu_ticks(&self.cpus, &[4, 5]).unwrap_or(0),
            all_ticks: cpu_ticks(&self.cpus, &[1, 2, 3, 4, 5, 6, 7, 8]).unwrap_or(0),
        }
    }
}

impl Reading {
    fn fields(self) -> [u64; 5] {
        [self.time_ns, self.received_bytes, self.cpu_ns, self.idle_ticks, self.all_ticks]
    }

    fn of([time_ns, received_bytes, cpu_ns, idle_ticks, all_ticks]: [u64; 5]) -> Self {
        Self { time_ns, received_bytes, cpu_ns, idle_ticks, all_ticks }
    }

    pub fn write(self, socket: &TcpStream) -> io::Result<()> {
        put(socket, self.fields().map(u64::to_be_bytes).as_flattened())
    }

    pub fn read(socket: &TcpStream) -> io::Result<Self> {
        let bytes: [u8; 40] = take(socket)?;
        Ok(Self::of(std::array::from_fn(|at| u64::from_be_bytes(bytes.as_chunks().0[at]))))
    }

    pub fn since(self, earlier: Self) -> Self {
        Self::of(std::array::from_fn(|at| self.fields()[at].saturating_sub(earlier.fields()[at])))
    }
}
