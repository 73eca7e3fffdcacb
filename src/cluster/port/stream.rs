//! A connection to a peer, with or without TLS, until a shard takes it over.

use std::io;

use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::tls::PeerTls;
use crate::cluster::transport::Connection;
use crate::format::cluster::HostPort;
use crate::format::peer::Admission;
use crate::io::{Socket, Tunnel};

/// The kernel gives a connection up when bytes have been unacknowledged for this long. Otherwise it would try
/// again ever more rarely, and a link would stay silent for minutes after a partition has healed.
const UNACKNOWLEDGED_MS: u32 = 3000;

pub enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

pub trait Duplex: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Duplex for T {}

impl Stream {
    pub async fn connect((host, port): &HostPort, tls: Option<&PeerTls>) -> io::Result<Self> {
        let stream = TcpStream::connect((host.as_str(), *port)).await?;
        stream.set_nodelay(true)?;
        let Some(tls) = tls else { return Ok(Self::Plain(stream)) };
        let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
        Ok(Self::Tls(Box::new(
            TlsConnector::from(tls.client()).connect(name, stream).await?.into(),
        )))
    }

    pub async fn accept(stream: TcpStream, tls: Option<&PeerTls>) -> io::Result<Self> {
        let Some(tls) = tls else { return Ok(Self::Plain(stream)) };
        Ok(Self::Tls(Box::new(TlsAcceptor::from(tls.server()).accept(stream).await?.into())))
    }

    pub fn io(&mut self) -> &mut dyn Duplex {
        match self {
            Self::Plain(stream) => stream,
            Self::Tls(stream) => stream,
        }
    }

    pub async fn refuse(mut self, reason: String) -> io::Result<()> {
        self.io().write_all(&Admission::Refused(reason).encode(&[])).await?;
        self.io().shutdown().await
    }

    /// Neither side sends more before the greeting is answered, so TLS holds no plain bytes by now.
    pub fn into_connection(self) -> io::Result<Connection> {
        let (stream, tls) = match self {
            Self::Plain(stream) => (stream, None),
            Self::Tls(stream) => match *stream {
                TlsStream::Client(it) => {
                    let (stream, tls) = it.into_inner();
                    (stream, Some(rustls::Connection::from(tls)))
                }
                TlsStream::Server(it) => {
                    let (stream, tls) = it.into_inner();
                    (stream, Some(tls.into()))
                }
            },
        };
        setsockopt(&stream, sockopt::TcpUserTimeout, &UNACKNOWLEDGED_MS)?;
        let tunnel = tls.map(|tls| Tunnel::new(Box::new(tls)).into());
        Ok(Connection { socket: Socket::of_stream(stream.into_std()?), tunnel })
    }
}
