//! The side of a network test that measures: round trips on an idle path, and then beside a flood
//! in each direction.
//!
//! The flood has four TCP connections. A direction is inconclusive if either side was 90% busy.

use std::io;
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::super::report::{Cause, Doubt, FORMAT_VERSION, Percentiles, Verdict, hostname};
use super::super::system::link_bytes_per_s;
use super::wire::{self, FINISH, MAGIC, Meter, PATIENCE, PING, READ, Reading, Role};
use super::{Direction, Error, Network, Report};
use crate::perf::generator::Micros;
use crate::perf::host;

/// One connection seldom fills a fast link, and clouds cap each flow.
const STREAMS: u32 = 4;
const PING_PAUSE: Duration = Duration::from_millis(1);
/// A side that is this busy may have held the bytes back.
const SATURATED: f64 = 0.9;
/// Fewer of the kernel's ticks say nothing about how busy a machine was.
const LEAST_TICKS: u64 = 20;

struct Peer<'a> {
    address: &'a str,
    test: u64,
    control: TcpStream,
    meter: Meter,
    trial: Duration,
    interrupt: &'a AtomicBool,
}

/// Measures the path to the listener at `address`. Each of the three parts takes a `trial`.
pub fn measure(address: &str, trial: Duration, interrupt: &AtomicBool) -> Result<Report, Error> {
    let (started_at, test) = (format!("{:.0}", jiff::Timestamp::now()), rand::random());
    let control = connect(address, test, Role::Control)?;
    let peer = Peer { address, test, control, meter: Meter::start(), trial, interrupt };
    let idle_round_trip = peer.ping_for(trial)?;
    // Sending comes last, because what is left in the buffers goes out after the close.
    let (receive, receive_doubt) = peer.load(Role::Receive)?;
    let (send, send_doubt) = peer.load(Role::Send)?;
    peer.ask(FINISH)?;

    let link_bytes_per_s = peer.control.local_addr().ok().and_then(|it| link_bytes_per_s(it.ip()));
    let inconclusive = send_doubt.or(receive_doubt);
    Ok(Report {
        format_version: FORMAT_VERSION,
        keelmq_version: env!("CARGO_PKG_VERSION").into(),
        started_at,
        hostname: hostname(),
        host: host::describe(None),
        verdict: Verdict::of(inconclusive.as_ref()),
        inconclusive,
        network: Network {
            peer: address.into(),
            streams: STREAMS,
            trial_s: trial.as_secs_f64(),
            link_bytes_per_s,
            idle_round_trip,
            send,
            receive,
        },
    })
}

fn connect(address: &str, test: u64, role: Role) -> Result<TcpStream, Error> {
    let open = || {
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, PATIENCE));
        }
        outcome.and_then(|socket| wire::configure(&socket).map(|()| socket))
    };
    let socket = open().map_err(|source| Error::Connect { address: address.into(), source })?;
    let answer = wire::write_hello(&socket, test, role)
        .and_then(|()| Ok((wire::take(&socket)?, wire::take(&socket)?)));
    match answer {
        Ok((MAGIC, [1])) => Ok(socket),
        Ok((MAGIC, _)) => Err(Error::Busy(address.into())),
        _ => Err(Error::Stranger(address.into())),
    }
}

impl Peer<'_> {
    fn lost(&self, source: io::Error) -> Error {
        Error::Lost { address: self.address.into(), source }
    }

    fn ask(&self, request: u8) -> Result<(), Error> {
        let answer = wire::put(&self.control, &[request]).and_then(|()| wire::take(&self.control));
        let is_right = answer.map_err(|error| self.lost(error))? == [request];
        is_right.then_some(()).ok_or_else(|| Error::Stranger(self.address.into()))
    }

    /// This side's reading, and the other's.
    fn read(&self) -> Result<[Reading; 2], Error> {
        let other = wire::put(&self.control, &[READ]).and_then(|()| Reading::read(&self.control));
        Ok([self.meter.read(), other.map_err(|error| self.lost(error))?])
    }

    /// Makes at least one round trip.
    fn ping_for(&self, time: Duration) -> Result<Percentiles, Error> {
        let (since, mut times) = (Instant::now(), Micros::default());
        while times.0.is_empty() || since.elapsed() < time {
            if self.interrupt.load(Relaxed) {
                return Err(Error::Interrupted);
            }
            let sent_at = Instant::now();
            self.ask(PING)?;
            times.record_one(sent_at.elapsed());
            std::thread::sleep(PING_PAUSE);
        }
        Ok(Percentiles::of(&times.0))
    }

    fn load(&self, role: Role) -> Result<(Direction, Option<Doubt>), Error> {
        let streams = (0..STREAMS).map(|_| connect(self.address, self.test, role));
        let streams: Vec<_> = streams.collect::<Result<_, _>>()?;
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(streams.iter().map(|socket| match role {
                Role::Send => scope.spawn(|| wire::flood(socket)),
                _ => scope.spawn(|| self.meter.drain(socket)),
            }));
            let outcome = self.watch(role);
            let broken = threads.into_iter().find(|thread| thread.is_finished());
            streams.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
            match broken.and_then(|thread| thread.join().ok()?.err()) {
                Some(error) => outcome.and(Err(self.lost(error))),
                None => outcome,
            }
        })
    }

    fn watch(&self, role: Role) -> Result<(Direction, Option<Doubt>), Error> {
        // The windows have to open first.
        self.ping_for(self.trial / 3)?;
        let before = self.read()?;
        let round_trip = self.ping_for(self.trial)?;
        let after = self.read()?;
        let [own, other] = [0, 1].map(|side| after[side].since(before[side]));
        let receiver = if role == Role::Send { other } else { own };
        let (cpu, peer_cpu) = (cpu_share(own), cpu_share(other));
        let doubt = doubt(own).or(doubt(other));
        let direction = Direction {
            bytes_per_s: receiver.received_bytes as f64 * 1e9 / receiver.time_ns.max(1) as f64,
            round_trip,
            cpu,
            peer_cpu,
            inconclusive: doubt.is_some(),
        };
        Ok((direction, doubt))
    }
}

fn doubt(used: Reading) -> Option<Doubt> {
    // A test that takes less than half of a core has not filled its machine.
    let (cause, reason) = match used.cpu_ns >= used.time_ns / 2 {
        true => (Cause::Generator, "the test itself ran out of CPU"),
        false => (Cause::OtherLoad, "other programs kept the CPUs of one side busy"),
    };
    (cpu_share(used) >= SATURATED).then(|| Doubt { cause, reason: reason.into() })
}

/// How busy a side's streams were, or its machine if that is more.
fn cpu_share(used: Reading) -> f64 {
    let streams = used.cpu_ns as f64 / used.time_ns.max(1) as f64 / f64::from(STREAMS);
    let machine = 1.0 - used.idle_ticks as f64 / used.all_ticks as f64;
    if used.all_ticks < LEAST_TICKS { streams } else { streams.max(machine) }
}

#[cfg(test)]
mod tests {
    use super::super::Listener;
    use super::*;

    #[test]
    fn a_side_is_busy_if_its_streams_or_its_machine_are() {
        let share = |cpu_ns, idle_ticks, all_ticks| {
            cpu_share(Reading { time_ns: 100, received_bytes: 0, cpu_ns, idle_ticks, all_ticks })
        };
        assert_eq!([share(400, 900, 1000), share(40, 0, 100), share(100, 0, 2)], [1.0, 1.0, 0.25]);
    }

    #[test]
    fn a_listener_serves_one_test_at_a_time_and_stops_in_the_midst_of_it() {
        let listener = Listener::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (address, interrupt) = (listener.address.to_string(), AtomicBool::new(false));
        std::thread::scope(|scope| {
            let serving = scope.spawn(|| listener.serve(Duration::from_secs(60), &interrupt));
            let first = [Role::Control, Role::Receive].map(|role| connect(&address, 1, role));
            let second = [Role::Control, Role::Receive].map(|role| connect(&address, 2, role));
            interrupt.store(true, Relaxed);
            assert!(matches!(serving.join().unwrap(), Err(Error::Interrupted)));
            assert!(first.iter().all(Result::is_ok));
            assert!(second.iter().all(|it| matches!(it, Err(Error::Busy(_)))));
        });
    }
}
