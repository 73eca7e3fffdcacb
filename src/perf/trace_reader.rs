//! Reads one node's flight recorder during a run, on a thread of its own, since that node may be the one that stands still.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::client::{ClientError, Connection, Security};
use crate::trace::{Event, Trace, What};

/// The spikes after so many are left unexplained.
const MAX_EVENTS: usize = 200_000;
/// What the kernel has counted during a stall is in the recorder after so long.
const SETTLING: Duration = Duration::from_millis(150);
const MAX_TIMEOUT: Duration = Duration::from_secs(5);
/// The clocks of two machines drift apart by less than a millisecond in this time.
const CLOCK_LIFE: Duration = Duration::from_secs(10);

pub struct TraceReader {
    wants: Sender<i64>,
    thread: JoinHandle<Option<Trace>>,
}

struct Link {
    connection: Connection,
    offset_us: i64,
    compared: Instant,
}

impl TraceReader {
    pub fn start(address: &str, security: &Security, timeout: Duration) -> std::io::Result<Self> {
        let ((wants, wanted), address, security) =
            (channel(), address.to_owned(), security.clone());
        let connect = move || Connection::connect(&address, &security, timeout.min(MAX_TIMEOUT));
        let thread =
            thread::Builder::new().name("bench-trace".into()).spawn(|| read(connect, wanted))?;
        Ok(Self { wants, thread })
    }

    /// Has it read the events from this time on.
    pub fn want(&self, since_unix_us: i64) {
        // It has ended if the broker gives no trace.
        _ = self.wants.send(since_unix_us);
    }

    /// `None` if nothing was wanted, or the node has given nothing.
    pub fn finish(self) -> Option<Trace> {
        drop(self.wants);
        self.thread.join().ok()?
    }
}

fn read(
    connect: impl Fn() -> Result<Connection, ClientError>,
    wanted: Receiver<i64>,
) -> Option<Trace> {
    let (mut link, mut last) = (None, None);
    // An event that is read again may have gained details.
    let mut events = HashMap::<(u16, i64, u32, Discriminant<What>), Event>::new();
    while let Ok(first_us) = wanted.recv()
        && events.len() < MAX_EVENTS
    {
        thread::sleep(SETTLING);
        match fetch(&mut link, &connect, wanted.try_iter().fold(first_us, i64::min)) {
            Ok(Some(mut trace)) => {
                let key =
                    |it: &Event| (it.shard, it.start_us, it.length_us, discriminant(&it.what));
                events.extend(trace.events.drain(..).map(|it| (key(&it), it)));
                last = Some(trace);
            }
            Ok(None) => break,
            Err(error) if error.is_rejection() => break,
            // A node that does not answer fails the run by other means.
            Err(_) => {}
        }
    }
    Some(Trace { events: events.into_values().collect(), ..last? })
}

fn fetch(
    link: &mut Option<Link>,
    connect: impl Fn() -> Result<Connection, ClientError>,
    since_us: i64,
) -> Result<Option<Trace>, ClientError> {
    let mut current = match link.take() {
        Some(link) if link.compared.elapsed() < CLOCK_LIFE => link,
        stale => {
            let mut connection = stale.map_or_else(connect, |it| Ok(it.connection))?;
            let Some(offset_us) = connection.clock_offset_us()? else { return Ok(None) };
            Link { connection, offset_us, compared: Instant::now() }
        }
    };
    let trace = current.connection.trace(since_us, current.offset_us)?;
    *link = Some(current);
    Ok(Some(trace))
}
