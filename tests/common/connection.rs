//! A blocking Kafka connection that sends exactly what it is told to, at any version.
//!
//! Every reply is checked: it answers the expected request, and has no bytes left over.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use rustls::{ClientConfig, ClientConnection, Stream};

use super::PATIENCE;

pub struct Connection {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    correlation_id: i32,
}

/// A request whose reply has not been read yet.
pub struct Pending<R> {
    version: i16,
    correlation_id: i32,
    request: PhantomData<R>,
}

impl Connection {
    pub fn open(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        Self { stream, tls: None, correlation_id: 0 }
    }

    pub fn with_tls(self, config: Arc<ClientConfig>) -> Self {
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        Self { tls: Some(tls), ..self }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let pending = self.send(version, request);
        self.receive(pending)
    }

    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) -> Pending<R> {
        let (frame, pending) = self.frame(version, request);
        self.write(&frame).unwrap();
        pending
    }

    #[track_caller]
    pub fn receive<R: Request>(&mut self, pending: Pending<R>) -> R::Response {
        self.try_receive(pending).expect("no reply")
    }

    pub fn try_receive<R: Request>(&mut self, pending: Pending<R>) -> io::Result<R::Response> {
        let Pending { version, correlation_id, .. } = pending;
        let mut frame = self.read_frame()?;
        let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version));
        assert_eq!(header.unwrap().correlation_id, correlation_id, "a reply out of order");
        let response = R::Response::decode(&mut frame, version).unwrap();
        assert!(frame.is_empty(), "API {} v{version}: bytes after the reply", R::KEY);
        Ok(response)
    }

    /// Encodes the next request, with its size prefix, without sending it.
    pub fn frame<R: Request>(&mut self, version: i16, request: &R) -> (Vec<u8>, Pending<R>) {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.frame_with_body(version, &body)
    }

    /// Like [`Self::frame`], for a body that `kafka-protocol` cannot or would not write.
    pub fn frame_with_body<R: Request>(
        &mut self,
        version: i16,
        body: &[u8],
    ) -> (Vec<u8>, Pending<R>) {
        self.correlation_id += 1;
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some("keelmq-tests".into()))
            .encode(&mut header, R::header_version(version))
            .unwrap();
        let size = (header.len() + body.len()) as i32;
        let pending =
            Pending { version, correlation_id: self.correlation_id, request: PhantomData };
        ([&size.to_be_bytes(), &header[..], body].concat(), pending)
    }

    /// Reads a reply that has a classic header, and returns its body undecoded.
    pub fn receive_body<R>(&mut self, pending: Pending<R>) -> Bytes {
        let mut frame = self.read_frame().expect("no reply");
        assert_eq!(frame.split_to(4)[..], pending.correlation_id.to_be_bytes());
        frame
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.stream).write_all(bytes),
            None => self.stream.write_all(bytes),
        }
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        match &mut self.tls {
            Some(tls) => Stream::new(tls, &mut self.stream).read_exact(bytes),
            None => self.stream.read_exact(bytes),
        }
    }

    /// Ends the TLS session, and leaves the socket open.
    pub fn say_goodbye(&mut self) {
        let tls = self.tls.as_mut().unwrap();
        tls.send_close_notify();
        tls.write_tls(&mut self.stream).unwrap();
    }

    /// Whether nothing arrives for a moment. A slow machine can only make this true.
    pub fn is_quiet(&mut self) -> bool {
        self.stream.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
        let peeked = self.stream.peek(&mut [0]);
        self.stream.set_read_timeout(Some(PATIENCE)).unwrap();
        peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }

    /// Whether the broker closes the connection without sending anything more.
    pub fn closes(&mut self) -> bool {
        let ends = [ErrorKind::UnexpectedEof, ErrorKind::ConnectionReset];
        self.read_exact(&mut [0]).is_err_and(|error| ends.contains(&error.kind()))
    }

    pub fn read_frame(&mut self) -> io::Result<Bytes> {
        let mut size = [0; 4];
        self.read_exact(&mut size)?;
        let mut frame = vec![0; u32::from_be_bytes(size) as usize];
        self.read_exact(&mut frame)?;
        Ok(frame.into())
    }
}
