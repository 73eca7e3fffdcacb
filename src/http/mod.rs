//! The HTTP face: look-ups and readiness, served on the background thread.
//!
//! Its memory is bounded whatever clients do. There are at most [`MAX_CONNECTIONS`], each with one
//! request head and a few pieces of a reply, and a page of messages is charged to the shard that
//! found it until its last piece has been written.

mod cursor;
mod door;
mod groups;
mod json;
mod listing;
mod messages;
mod metrics;
mod page;
mod parameters;
mod reply;
mod routes;
mod shards;
mod socket;
mod topics;
mod visitor;
mod walk;

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

pub use self::door::Door;
use self::routes::Routes;
use self::socket::Impatient;
use crate::auth::Verifier;
use crate::auth::tls::Acceptor;

/// Further ones wait in the kernel's queue.
pub const MAX_CONNECTIONS: usize = 64;
/// The most in a request's head, and about the most of a reply that waits for the socket.
const BUFFER_BYTES: usize = 16 << 10;
/// For a request's head to arrive, so also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client to take any of its reply. Other look-ups may be waiting for that memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// Accepting fails at once, over and over, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Default)]
pub enum Phase {
    #[default]
    Starting,
    Serving(Door),
    Stopping,
}

/// Tells the HTTP face what the broker is doing.
#[derive(Clone, Default)]
pub struct Status(Arc<Mutex<Phase>>);

impl Status {
    /// A broker that is stopping stays so.
    pub fn set(&self, next: Phase) {
        let mut phase = self.0.lock().expect("no holder panics");
        if !matches!(*phase, Phase::Stopping) {
            *phase = next;
        }
    }

    fn get(&self) -> Phase {
        self.0.lock().expect("no holder panics").clone()
    }
}

/// What HTTP asks of its clients.
pub struct Security {
    /// For HTTPS.
    pub tls: Option<Acceptor>,
    /// If authentication is on.
    pub verifier: Option<Verifier>,
    /// The broker's names, in lower case.
    pub hosts: Vec<String>,
}

/// Serves `listener` for as long as the current runtime lives.
pub fn spawn(
    listener: std::net::TcpListener,
    status: Status,
    security: Security,
) -> io::Result<()> {
    let Security { tls: _tls, verifier: _verifier, hosts: _hosts } = security;
    let is_local = listener.local_addr()?.ip().to_canonical().is_loopback();
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(TcpListener::from_std(listener)?, Routes::new(status, is_local)));
    Ok(())
}

async fn accept(listener: TcpListener, routes: Routes) {
    let seats = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(seat) = Arc::clone(&seats).acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let routes = routes.clone();
        tokio::spawn(async move {
            converse(stream, &routes).await;
            drop(seat);
        });
    }
}

async fn converse(stream: TcpStream, routes: &Routes) {
    let service = service_fn(|request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(routes.answer(request.into_parts().0).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .max_header_size(BUFFER_BYTES)
        // A client that leaves keeps its seat until its look-up ends, so the seats bound those too.
        .half_close(true)
        .serve_connection(TokioIo::new(Impatient::new(stream, WRITE_TIMEOUT)), service);
    // Whatever went wrong concerns only this client.
    _ = connection.await;
}
