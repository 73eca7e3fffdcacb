//! The HTTP front end: look-ups, metrics, a page and readiness, served on the background thread.
//!
//! A connection gets one of the [`slots`]. A request passes [`hosts`] and, unless it only asks for
//! readiness, [`login`]; its route then holds the [`caller`] to the ACLs. Nothing here changes anything.
//!
//! Its memory is bounded whatever clients do. There are at most [`MAX_CONNECTIONS`], each with one
//! request head and a few pieces of a reply, and a page of messages is charged to the shard that
//! found it until its last piece has been written.

mod admission;
mod caller;
mod channel;
mod clients;
mod cluster;
mod cursor;
mod group_scan;
mod groups;
mod hosts;
mod json;
mod listing;
mod login;
mod messages;
mod metrics;
mod newest;
mod page;
mod parameters;
mod queues;
mod reply;
mod routes;
mod shards;
mod slots;
mod socket;
mod spikes;
mod status;
mod topic;
mod topics;
mod transactions;

use std::convert::Infallible;
use std::io;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

pub use self::channel::AdminChannel;
use self::hosts::Hosts;
use self::login::{Login, Peer};
use self::routes::Routes;
use self::slots::ConnectionSlots;
use self::socket::WriteTimeout;
pub use self::status::{Phase, Status};
#[cfg(feature = "unstable-internals")]
pub use self::{cursor::CursorCodec, parameters::parse as parse_query};
use crate::auth::Verifier;
use crate::auth::tls::{Acceptor, Certificates, user_of};

/// One more waits for a slot, and further ones in the kernel's queue. Not all of them are [served](admission).
pub const MAX_CONNECTIONS: usize = 96;
/// The most in a request's head, and about the most of a reply that waits for the socket.
const BUFFER_BYTES: usize = 16 << 10;
/// For a request's head to arrive, so also how long an idle connection is kept.
const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// For a client to take any of its reply. Other look-ups may be waiting for that memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(5);
/// Accepting fails at once, over and over, while the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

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
    let Security { tls, verifier, hosts: names } = security;
    let is_local = listener.local_addr()?.ip().to_canonical().is_loopback();
    let routes = Routes::new(status, Hosts { is_local, names }, Login::new(verifier));
    listener.set_nonblocking(true)?;
    tokio::spawn(accept(TcpListener::from_std(listener)?, tls, Arc::new(routes)));
    Ok(())
}

async fn accept(listener: TcpListener, tls: Option<Acceptor>, routes: Arc<Routes>) {
    let mut slots = ConnectionSlots::new(MAX_CONNECTIONS);
    let certificates =
        if routes.login.is_required() { Certificates::Optional } else { Certificates::Ignored };
    loop {
        let Ok((stream, address)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // Else the end of a streamed reply waits for the client's delayed acknowledgement.
        _ = stream.set_nodelay(true);
        let (stream, routes) = (WriteTimeout::new(stream, WRITE_TIMEOUT), Arc::clone(&routes));
        let config = tls.as_ref().map(|acceptor| acceptor.config(certificates));
        let receive = async move |admitted_flag| {
            let Some(config) = config else {
                return serve_connection(stream, &routes, &Peer::new(address, None, admitted_flag))
                    .await;
            };
            match Box::pin(handshake(stream, config)).await {
                Ok((stream, user)) => {
                    serve_connection(stream, &routes, &Peer::new(address, user, admitted_flag))
                        .await
                }
                // Health checks connect and leave all the time.
                Err(error) if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {}
                Err(error) => {
                    crate::auth::tls::audit_refusal(&error, address.ip());
                    routes.login.warn(address, format_args!("TLS failed: {error}"))
                }
            }
        };
        slots.admit(receive).await;
    }
}

/// Also returns the user that the client's certificate names.
async fn handshake(
    stream: WriteTimeout,
    config: Arc<ServerConfig>,
) -> io::Result<(Box<TlsStream<WriteTimeout>>, Option<String>)> {
    let mut stream = TlsAcceptor::from(config).accept(stream).await?;
    let (_, connection) = stream.get_mut();
    connection.set_buffer_limit(Some(BUFFER_BYTES));
    let user = user_of(connection)?;
    Ok((Box::new(stream), user))
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    routes: &Routes,
    peer: &Peer,
) {
    let service = service_fn(|request: hyper::Request<_>| async move {
        Ok::<_, Infallible>(routes.answer(request.into_parts().0, peer).await)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_buf_size(BUFFER_BYTES)
        .max_header_size(BUFFER_BYTES)
        // A client that leaves keeps its slot until its look-up ends, so the slots bound those too.
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // Whatever went wrong concerns only this client.
    _ = connection.await;
}
