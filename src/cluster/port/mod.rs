//! The peer port, and the thread that makes this node's connections: it resolves names, does the TLS handshakes
//! and reads each greeting, so that no shard waits for any of that. It is not simulated.

mod stream;
mod tls;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::rc::Rc;
use std::sync::{Arc, OnceLock, mpsc};
use std::task::Waker;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Semaphore, mpsc as channel};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};

use self::stream::Stream;
use super::transport::{Arrival, Dial, Transport};
use crate::base::time::Throttle;
use crate::format::cluster::HostPort;
use crate::format::peer::{self, Admission, Decoded, Hello, PeerError};
use crate::io::moment;

pub use self::tls::{PeerFiles, PeerTls};

/// So many connections may be between their accept and their greeting. Further ones wait in the kernel's queue.
pub const MAX_PENDING: usize = 32;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(2);
/// The cluster has to commit a join before it answers.
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);
const JOIN_PAUSE: Duration = Duration::from_millis(200);

/// Where each shard's arrivals go, once the shards are about to run.
type Shards = Arc<OnceLock<Vec<(mpsc::Sender<Arrival>, Waker)>>>;

pub struct PeerPort {
    shards: Shards,
    dials: channel::UnboundedSender<Dial>,
    tls: Option<PeerTls>,
}

impl PeerPort {
    /// Until [`Self::open`], it tells all who connect that this node is not ready.
    pub fn start(listener: TcpListener, tls: Option<PeerTls>) -> io::Result<Self> {
        let (runtime, (dials, mut wanted)) = (runtime()?, channel::unbounded_channel());
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let port = Self { shards: Shards::default(), dials, tls };
        let (shards, tls) = (Arc::clone(&port.shards), port.tls.clone());
        let run = move || {
            let connector = Rc::new(Connector { shards, tls, warnings: Throttle::default() });
            LocalSet::new().block_on(&runtime, async {
                spawn_local(Rc::clone(&connector).accept(listener));
                while let Some(dial) = wanted.recv().await {
                    spawn_local(Rc::clone(&connector).dial(dial));
                }
            });
        };
        std::thread::Builder::new().name("peers".into()).spawn(run)?;
        Ok(port)
    }

    /// A transport for each of the shards that `wakers` wake.
    pub fn open(&self, wakers: Vec<Waker>) -> Vec<Transport> {
        let (senders, receivers): (Vec<_>, Vec<_>) = wakers.iter().map(|_| mpsc::channel()).unzip();
        self.shards.get_or_init(|| senders.into_iter().zip(wakers).collect());
        let transport = |arrivals| {
            let dials = self.dials.clone();
            Transport { dial: Box::new(move |dial| _ = dials.send(dial)), arrivals }
        };
        receivers.into_iter().map(transport).collect()
    }

    /// Asks the `seeds` in turn until one lets this node in, and returns its first metadata.
    pub fn join(&self, seeds: &[HostPort], own: &HostPort) -> io::Result<Vec<u8>> {
        runtime()?.block_on(async {
            let mut logged = Vec::new();
            loop {
                let mut problems = Vec::new();
                for seed @ (host, port) in seeds.iter().filter(|it| *it != own) {
                    match self.ask_to_join(seed, own).await {
                        Ok(welcome) => return Ok(welcome),
                        Err(error) => problems.push(format!("{host}:{port}: {error}")),
                    }
                }
                if problems != logged {
                    tracing::warn!(
                        "the data directory is empty, so this node waits for a cluster to join; one is founded with `keelmq cluster init`. {}",
                        problems.join("; ")
                    );
                    logged = problems;
                }
                sleep(JOIN_PAUSE).await;
            }
        })
    }

    async fn ask_to_join(&self, seed: &HostPort, own: &HostPort) -> io::Result<Vec<u8>> {
        let mut stream = greet(seed, &Hello::Join(own.clone()), self.tls.as_ref()).await?;
        let answer = async {
            let mut bytes = Vec::new();
            loop {
                let decoded = peer::decode(&bytes).map_err(|_| {
                    io::Error::other("it does not answer as a keelmq's --peer-listen does")
                })?;
                match decoded.filter(|it| it.payload.end <= bytes.len()) {
                    Some(Decoded { head: Admission::Joined, payload }) => {
                        return Ok(bytes[payload].to_vec());
                    }
                    Some(Decoded { head: Admission::Refused(reason), .. }) => {
                        return Err(io::Error::other(reason));
                    }
                    Some(_) => return Err(io::Error::other(PeerError::Contents)),
                    None if stream.io().read_buf(&mut bytes).await? == 0 => {
                        return Err(io::Error::other(
                            "it has closed the connection; is that its --peer-listen, and do both use TLS for peers or neither?",
                        ));
                    }
                    None => {}
                }
            }
        };
        timeout(JOIN_TIMEOUT, answer).await?
    }
}

struct Connector {
    shards: Shards,
    tls: Option<PeerTls>,
    warnings: Throttle,
}

impl Connector {
    async fn accept(self: Rc<Self>, listener: tokio::net::TcpListener) {
        let slots = Arc::new(Semaphore::new(MAX_PENDING));
        while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
            let Ok((stream, from)) = listener.accept().await else {
                sleep(JOIN_PAUSE).await;
                continue;
            };
            let connector = Rc::clone(&self);
            spawn_local(async move {
                let received = timeout(HANDSHAKE_TIMEOUT, connector.receive(stream)).await;
                received
                    .unwrap_or_else(|_| Err(io::Error::other("it has sent no greeting")))
                    .unwrap_or_else(|error| connector.warn(from, &error));
                drop(slot);
            });
        }
    }

    async fn receive(&self, stream: tokio::net::TcpStream) -> io::Result<()> {
        let (mut stream, mut bytes) =
            (Stream::accept(stream, self.tls.as_ref()).await?, Vec::new());
        let hello = loop {
            match Hello::decode(&bytes) {
                Ok(Ok(hello)) => break hello,
                Ok(Err(needed)) => {
                    let had = bytes.len();
                    bytes.resize(needed, 0);
                    stream.io().read_exact(&mut bytes[had..]).await?;
                }
                Err(error @ PeerError::Version(_)) => {
                    return stream
                        .refuse(format!(
                            "it speaks version {} of the protocol for peers",
                            peer::VERSION
                        ))
                        .await
                        .and(Err(io::Error::other(error)));
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        };
        let shard = match &hello {
            Hello::Member(greeting) => greeting.shard,
            Hello::Join(_) => 0,
        };
        if self.shards.get().is_none() {
            return stream
                .refuse("it is starting, or has not joined a cluster itself".into())
                .await;
        }
        self.deliver(shard, Arrival::Accepted(hello, stream.into_connection()?));
        Ok(())
    }

    async fn dial(self: Rc<Self>, Dial { address, greeting }: Dial) {
        let (shard, node, channel) = (greeting.shard, greeting.to, greeting.channel);
        let dialed = greet(&address, &Hello::Member(greeting), self.tls.as_ref())
            .await
            .and_then(Stream::into_connection);
        self.deliver(shard, Arrival::Dialed(node, channel, dialed));
    }

    fn deliver(&self, shard: u16, arrival: Arrival) {
        let shards = self.shards.get().expect("the shards have their transports");
        let (sender, waker) = &shards[usize::from(shard) % shards.len()];
        _ = sender.send(arrival);
        waker.wake_by_ref();
    }

    /// Health checks connect and leave all the time.
    fn warn(&self, from: SocketAddr, error: &io::Error) {
        let has_left =
            matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset);
        if !has_left && self.warnings.lets_through(moment()) {
            tracing::warn!("a connection from {from} to the peer port is refused: {error}");
        }
    }
}

async fn greet(address: &HostPort, hello: &Hello, tls: Option<&PeerTls>) -> io::Result<Stream> {
    let connect = async {
        let mut stream = Stream::connect(address, tls).await?;
        stream.io().write_all(&hello.encode()).await?;
        stream.io().flush().await.map(|()| stream)
    };
    timeout(HANDSHAKE_TIMEOUT, connect)
        .await
        .unwrap_or_else(|_| Err(io::Error::other("it does not answer")))
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(4).build()
}
