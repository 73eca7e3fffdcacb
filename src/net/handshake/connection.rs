//! A connection that has not authenticated yet: its TLS handshake, and its frames.

use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::deadline::Deadline;
use crate::auth::tls;
use crate::base::units::KIB;
use crate::io::tunnel::Cipher;
use crate::io::{Slice, Tunnel};
use crate::mail::{Client, IncomingConnection};

/// All that a client may send before it has authenticated, certificates included. This bounds its
/// memory, and what it is sent.
const MAX_RECEIVED_BYTES: usize = 32 * KIB;
const MAX_FRAME_BYTES: usize = 4 * KIB;
/// How a TLS handshake starts.
const HANDSHAKE_RECORD: [u8; 2] = [22, 3];

pub struct PendingConnection {
    stream: TcpStream,
    deadline: Deadline,
    tls: Option<rustls::Connection>,
    /// Plaintext that has not been consumed yet.
    received: Vec<u8>,
    room_bytes: usize,
}

impl PendingConnection {
    pub fn new(stream: TcpStream, waiting: watch::Receiver<usize>) -> Self {
        Self {
            stream,
            deadline: Deadline::new(waiting),
            tls: None,
            received: Vec::new(),
            room_bytes: MAX_RECEIVED_BYTES,
        }
    }

    pub fn address(&self) -> Option<std::net::IpAddr> {
        self.stream.peer_addr().ok().map(|it| it.ip())
    }

    /// Returns the user that its certificate names, if it was asked for one.
    pub async fn handshake(&mut self, config: Arc<ServerConfig>) -> io::Result<Option<String>> {
        let mut first = [0];
        if self.deadline.bound(self.stream.peek(&mut first)).await? == 1
            && first[0] != HANDSHAKE_RECORD[0]
        {
            return Err(io::Error::other("it does not speak TLS, and this port does"));
        }
        self.tls = Some(ServerConnection::new(config).map_err(io::Error::other)?.into());
        loop {
            match &self.tls {
                Some(tls) if !tls.is_handshaking() => return tls::user_of(tls),
                _ => self.receive().await?,
            }
        }
    }

    /// Returns the next frame, without its size prefix.
    pub async fn read_frame(&mut self) -> io::Result<Vec<u8>> {
        loop {
            if let Some((size, rest)) = self.received.split_first_chunk() {
                let bytes = u32::from_be_bytes(*size) as usize;
                if size.starts_with(&HANDSHAKE_RECORD) {
                    return Err(io::Error::other("it speaks TLS, and this port does not"));
                } else if bytes > MAX_FRAME_BYTES {
                    return Err(too_much(MAX_FRAME_BYTES));
                } else if rest.len() >= bytes {
                    return Ok(self.received.drain(..4 + bytes).skip(4).collect());
                }
            }
            self.receive().await?;
        }
    }

    pub async fn write_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.write(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await
    }

    pub fn into_incoming(
        self,
        client: Client,
    ) -> io::Result<(std::net::TcpStream, IncomingConnection)> {
        let Self { stream, tls, received, .. } = self;
        let stream = stream.into_std()?;
        stream.set_nonblocking(false)?;
        let tunnel = tls.map(|tls| Box::new(Tunnel::new(Box::new(tls))));
        let received = (!received.is_empty()).then(|| Slice::copy_of(&received));
        Ok((stream, IncomingConnection { client, tunnel, received }))
    }

    async fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 2 * KIB];
        let count = self.deadline.bound(self.stream.read(&mut buffer)).await?;
        let room_bytes = self.room_bytes.checked_sub(count);
        self.room_bytes = room_bytes.ok_or_else(|| too_much(MAX_RECEIVED_BYTES))?;
        match &mut self.tls {
            _ if count == 0 => return Err(ErrorKind::UnexpectedEof.into()),
            None => self.received.extend(&buffer[..count]),
            Some(tls) => {
                let opened = tls.open(&buffer[..count], &mut |plain| self.received.extend(plain));
                // This sends the next flight of the handshake, or the alert that ends it.
                opened.and(self.write(&[]).await)?;
            }
        }
        Ok(())
    }

    async fn write(&mut self, plain: &[u8]) -> io::Result<()> {
        let Some(tls) = &mut self.tls else {
            return self.deadline.bound(self.stream.write_all(plain)).await;
        };
        let mut sealed = Vec::new();
        tls.seal(&[IoSlice::new(plain)], &mut sealed)?;
        self.deadline.bound(self.stream.write_all(&sealed)).await
    }
}

fn too_much(limit_bytes: usize) -> io::Error {
    io::Error::other(format!("it sends more than {limit_bytes} bytes before it has authenticated"))
}
