//! One connection to one broker, with TLS set up, versions negotiated and the user logged in.
//!
//! Requests may be pipelined: [`Connection::send`] several, then [`Connection::receive`] their
//! replies in the same order. After any error the connection is out of step; drop it.

use std::io::{self, ErrorKind, Read, Write};
use std::marker::PhantomData;
use std::time::Duration;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, RequestHeader, ResponseHeader, SaslAuthenticateRequest,
    SaslHandshakeRequest,
};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, Request, StrBytes, VersionRange,
};
use uuid::Uuid;

use super::error::LoginError;
use super::scram::Exchange;
use super::tls::TlsError;
use super::{ClientError, Login, Sasl, Security, Stream};
use crate::auth::Mechanism;
use crate::base::stages::Stages;
use crate::health::Problem;
use crate::kafka::wire::backup;
use crate::kafka::wire::{Malformed, clients, health, nodes, placement, queues, stages};
use crate::mail::ClientStats;
use crate::replica::Placement;

const CLIENT_ID: &str = "keelmq";
/// Far more than any list of versions, and far less than what text or TLS reads as, taken for a size.
const MAX_HANDSHAKE_BYTES: usize = 64 << 10;
/// The first two bytes of a TLS alert.
const TLS_ALERT: usize = 0x1503;
/// The symptom of a peer that hangs up during the handshake.
pub(super) const CLOSED: &str = "it closed the connection";

pub struct Connection {
    stream: Stream,
    address: String,
    timeout: Duration,
    /// The broker's versions, by API key.
    versions: Vec<(i16, VersionRange)>,
    correlation_id: i32,
    /// That of the last reply.
    answered_id: i32,
    frame: Vec<u8>,
    /// Set while the broker has answered nothing that would need a login, and there has been none.
    anonymous: Option<Security>,
}

/// Stands for the reply to a request that has been sent.
pub struct Ticket<R> {
    correlation_id: i32,
    version: i16,
    request: PhantomData<R>,
}

impl Connection {
    /// Connects to `HOST:PORT`. No single wait, now or later, lasts longer than `timeout`.
    pub fn connect(
        address: &str,
        security: &Security,
        timeout: Duration,
    ) -> Result<Self, ClientError> {
        let mut connection = Self::open(address, security, timeout)?;
        match &security.login {
            Some(login) => connection.log_in(login)?,
            None => connection.anonymous = Some(security.clone()),
        }
        Ok(connection)
    }

    /// Connects, sets up TLS and negotiates versions, without logging in.
    fn open(address: &str, security: &Security, timeout: Duration) -> Result<Self, ClientError> {
        let unreachable = |source| ClientError::Unreachable { address: address.into(), source };
        let session = security.tls.as_ref().map(|tls| tls.session(address));
        let session = session.transpose().map_err(unreachable)?;
        let mut connection = Self {
            stream: Stream::open(address, timeout).map_err(unreachable)?,
            address: address.to_owned(),
            timeout,
            versions: Vec::new(),
            correlation_id: 0,
            answered_id: 0,
            frame: Vec::new(),
            anonymous: None,
        };
        if let Some(Err(error)) = session.map(|session| connection.stream.secure(session)) {
            return Err(match connection.failed(error) {
                // A plain port takes the TLS ClientHello for a request that is too large.
                ClientError::Disconnected { address, .. } => {
                    ClientError::Tls { address, source: TlsError::NotTls }
                }
                other => other,
            });
        }
        connection.versions = connection.handshake()?;
        connection.answered_id = connection.correlation_id;
        Ok(connection)
    }

    /// The newest version of `R` that both sides speak.
    pub fn version<R: Request>(&self) -> Result<i16, ClientError> {
        let ours = R::VERSIONS.intersect(&usable_versions(R::KEY));
        let theirs = self.versions.iter().find(|(key, _)| *key == R::KEY);
        match theirs.map(|(_, theirs)| theirs.intersect(&ours)) {
            Some(both) if !both.is_empty() => Ok(both.max),
            _ => {
                let api = ApiKey::try_from(R::KEY).map_or(R::KEY.to_string(), |k| format!("{k:?}"));
                Err(ClientError::Unsupported { address: self.address.clone(), api })
            }
        }
    }

    /// Sends `request` and waits for its reply.
    pub fn call<R: Request>(&mut self, request: &R) -> Result<R::Response, ClientError> {
        let ticket = self.send(request)?;
        self.receive(ticket)
    }

    pub fn send<R: Request>(&mut self, request: &R) -> Result<Ticket<R>, ClientError> {
        self.send_as(request, self.version::<R>()?)
    }

    pub fn receive<R: Request>(&mut self, ticket: Ticket<R>) -> Result<R::Response, ClientError> {
        let frame =
            self.read_frame(ticket.correlation_id, R::Response::header_version(ticket.version));
        let mut frame = match (frame, self.anonymous.take()) {
            (Err(error @ ClientError::Disconnected { .. }), Some(security)) => {
                return Err(self.explain_hang_up(error, &security));
            }
            (frame, _) => frame?,
        };
        R::Response::decode(&mut frame, ticket.version).map_err(|error| self.garbled(error))
    }

    /// Whether the broker has closed it while no reply was due, as it does with idle ones.
    pub(super) fn has_been_closed(&self) -> bool {
        self.answered_id == self.correlation_id && self.is_readable(0)
    }

    /// Waits up to `wait_ms` for a reply to begin, or for the connection to end.
    pub(super) fn is_readable(&self, wait_ms: u16) -> bool {
        self.stream.is_readable(wait_ms)
    }

    /// Where produces have spent their time since the broker started, if it is a keelmq.
    pub fn stages(&mut self) -> Result<Option<Stages>, ClientError> {
        self.call_own(stages::KEY, &[], stages::decode).map(Option::flatten)
    }

    /// Where each of a topic's partitions lies, if it is a keelmq.
    pub fn placements(
        &mut self,
        topic: Uuid,
    ) -> Result<Option<Vec<(i32, Placement)>>, ClientError> {
        self.call_own(placement::KEY, topic.as_bytes(), placement::decode)
    }

    /// An error code, and who is connected, if it is a keelmq.
    pub fn clients(&mut self) -> Result<Option<(i16, Vec<ClientStats>)>, ClientError> {
        self.call_own(clients::KEY, &[], clients::decode)
    }

    /// An error code and the answer, if it is a keelmq.
    pub fn nodes(
        &mut self,
        request: &nodes::Request,
    ) -> Result<Option<(i16, nodes::Response)>, ClientError> {
        self.call_own(
            nodes::KEY,
            &postcard::to_stdvec(request).expect("plain data"),
            nodes::decode_response,
        )
    }

    /// An error code and the state of the backup, if it is a keelmq.
    pub fn backup(&mut self) -> Result<Option<(i16, backup::Response)>, ClientError> {
        self.call_own(backup::KEY, &[], backup::decode_response)
    }

    /// The queues that it leads, if it is a keelmq.
    pub fn queues(&mut self) -> Result<Option<Vec<queues::Row>>, ClientError> {
        self.call_own(queues::KEY, &[], queues::decode_response)
    }

    /// What is wrong with it, if it is a keelmq.
    pub fn health(&mut self) -> Result<Option<(i16, Vec<Problem>)>, ClientError> {
        self.call_own(health::KEY, &[], health::decode_response)
    }

    pub fn serves(&self, key: i16) -> bool {
        self.versions.iter().any(|(known, _)| *known == key)
    }

    pub(super) fn call_own<T>(
        &mut self,
        key: i16,
        body: &[u8],
        decode: fn(&[u8]) -> Result<T, Malformed>,
    ) -> Result<Option<T>, ClientError> {
        if !self.serves(key) {
            return Ok(None);
        }
        self.write_frame(key, 0, 1, |out| out.write_all(body).map_err(|it| it.to_string()))?;
        let body = self.read_frame(self.correlation_id, 0)?;
        decode(&body).map(Some).map_err(|error| self.garbled(error))
    }

    /// Gives up the socket, for a caller that does its own framing from here on.
    pub fn into_stream(self) -> Stream {
        self.stream
    }

    pub(super) fn send_as<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<Ticket<R>, ClientError> {
        let body =
            |out: &mut Vec<u8>| request.encode(out, version).map_err(|error| error.to_string());
        self.write_frame(R::KEY, version, R::header_version(version), body)?;
        Ok(Ticket { correlation_id: self.correlation_id, version, request: PhantomData })
    }

    fn write_frame(
        &mut self,
        key: i16,
        version: i16,
        header_version: i16,
        body: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
    ) -> Result<(), ClientError> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let header = RequestHeader::default()
            .with_request_api_key(key)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(StrBytes::from_static_str(CLIENT_ID)));
        self.frame.clear();
        self.frame.extend_from_slice(&[0; 4]);
        header.encode(&mut self.frame, header_version).map_err(|error| self.garbled(error))?;
        body(&mut self.frame).map_err(|error| self.garbled(error))?;
        let size = i32::try_from(self.frame.len() - 4).map_err(|error| self.garbled(error))?;
        self.frame[..4].copy_from_slice(&size.to_be_bytes());
        self.stream.write_all(&self.frame).map_err(|error| self.failed(error))
    }

    /// The body of the next reply.
    fn read_frame(
        &mut self,
        correlation_id: i32,
        header_version: i16,
    ) -> Result<Bytes, ClientError> {
        let size_bytes = self.read_size()?;
        let mut frame = self.read_bytes(size_bytes)?;
        let header =
            ResponseHeader::decode(&mut frame, header_version).map_err(|e| self.garbled(e))?;
        if header.correlation_id != correlation_id {
            return Err(self.garbled("a reply came out of order"));
        }
        self.answered_id = correlation_id;
        Ok(frame)
    }

    /// Asks for the peer's versions in version 0, which every broker answers. The peer may be
    /// anything, so the reply is read by hand: `kafka-protocol` believes the counts that it reads.
    fn handshake(&mut self) -> Result<Vec<(i16, VersionRange)>, ClientError> {
        // A broker that refuses the client's certificate may have gone already, and left an alert.
        match self.send_as(&ApiVersionsRequest::default(), 0) {
            Ok(_) | Err(ClientError::Disconnected { .. }) => {}
            Err(error) => return Err(error),
        }
        let (address, is_plain) = (self.address.clone(), self.stream.tls.is_none());
        let reply = match self.read_size() {
            Ok(size_bytes @ ..=MAX_HANDSHAKE_BYTES) => self.read_bytes(size_bytes),
            Ok(start) if is_plain && start >> 16 == TLS_ALERT => {
                return Err(ClientError::TlsNeeded { address });
            }
            other => other.map(|_| Bytes::new()),
        };
        let symptom = match reply.map(|reply| parse_versions(&reply, self.correlation_id)) {
            Ok(Some(versions)) => return Ok(versions),
            Ok(None) => "it speaks another protocol",
            Err(ClientError::Disconnected { .. }) => CLOSED,
            Err(error) => return Err(error),
        };
        let remedy = match is_plain {
            true => "add --tls if it expects TLS",
            false => "whether it expects a --client-cert",
        };
        Err(ClientError::NotKafka { address, symptom, remedy })
    }

    /// Logs in with SASL. A refusal is final, and is never retried.
    fn log_in(&mut self, login: &Login) -> Result<(), ClientError> {
        let address = self.address.clone();
        let failed = |source| ClientError::Login {
            address: address.clone(),
            user: login.user.clone(),
            source,
        };
        if self.version::<SaslAuthenticateRequest>().is_err() {
            return Err(failed(LoginError::NotOffered));
        }
        let wanted = login.sasl.name();
        let reply = self.call(&SaslHandshakeRequest::default().with_mechanism(wanted.into()))?;
        match ResponseError::try_from_code(reply.error_code) {
            None => {}
            Some(ResponseError::UnsupportedSaslMechanism) if !reply.mechanisms.is_empty() => {
                let offered: Vec<_> = reply.mechanisms.iter().map(|it| it.as_str()).collect();
                let offered = offered.join(", ");
                return Err(failed(LoginError::OtherMechanisms { wanted, offered }));
            }
            Some(_) => return Err(failed(LoginError::NotOffered)),
        }

        let mut say = |message: Vec<u8>| -> Result<Bytes, ClientError> {
            let request = SaslAuthenticateRequest::default().with_auth_bytes(message.into());
            let reply = self.call(&request)?;
            if reply.error_code == ResponseError::SaslAuthenticationFailed.code() {
                return Err(failed(LoginError::Denied(wanted)));
            }
            let subject = || format!("the login of {}", login.user);
            ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
            Ok(reply.auth_bytes)
        };
        let Sasl::Scram(mechanism) = login.sasl else {
            return say([b"\0", login.user.as_bytes(), b"\0", login.password.expose()].concat())
                .map(drop);
        };
        let exchange = Exchange::start(mechanism, &login.user);
        let challenge = say(exchange.first_message())?;
        let (answer, expected) = {
            let mut salted = login.salted.lock().expect("no holder panics");
            exchange.answer(&challenge, &login.password, &mut salted).map_err(failed)?
        };
        expected.check(&say(answer)?).map_err(failed)
    }

    /// Whether the port expects a login. Asking uses up a new connection.
    fn expects_login(mut self) -> bool {
        let request =
            SaslHandshakeRequest::default().with_mechanism(Mechanism::Sha256.name().into());
        self.call(&request).is_ok_and(|it| it.error_code == 0 || !it.mechanisms.is_empty())
    }

    /// A broker that expects a login closes the connection at any other request, without a word.
    fn explain_hang_up(&self, error: ClientError, security: &Security) -> ClientError {
        match Self::open(&self.address, security, self.timeout).is_ok_and(Self::expects_login) {
            true => ClientError::LoginNeeded { address: self.address.clone() },
            false => error,
        }
    }

    fn read_size(&mut self) -> Result<usize, ClientError> {
        let mut size = [0; 4];
        self.stream.read_exact(&mut size).map_err(|error| self.failed(error))?;
        Ok(u32::from_be_bytes(size) as usize)
    }

    fn read_bytes(&mut self, size_bytes: usize) -> Result<Bytes, ClientError> {
        // Beyond this, memory is taken as the bytes arrive, and not because the size field says so.
        let mut bytes = Vec::with_capacity(size_bytes.min(16 << 20));
        match (&mut self.stream).take(size_bytes as u64).read_to_end(&mut bytes) {
            Ok(read_bytes) if read_bytes == size_bytes => Ok(bytes.into()),
            Ok(_) => Err(self.failed(ErrorKind::UnexpectedEof.into())),
            Err(error) => Err(self.failed(error)),
        }
    }

    fn failed(&self, source: io::Error) -> ClientError {
        let address = self.address.clone();
        if let Some(source) = TlsError::within(&source) {
            return ClientError::Tls { address, source };
        }
        match source.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                ClientError::TimedOut { address, timeout: self.timeout }
            }
            ErrorKind::UnexpectedEof => {
                ClientError::Disconnected { address, source: io::Error::other("it was closed") }
            }
            _ => ClientError::Disconnected { address, source },
        }
    }

    fn garbled(&self, detail: impl ToString) -> ClientError {
        ClientError::Protocol { address: self.address.clone(), detail: detail.to_string() }
    }
}

fn parse_versions(mut reply: &[u8], correlation_id: i32) -> Option<Vec<(i16, VersionRange)>> {
    let (echo, error_code) = (reply.try_get_i32().ok()?, reply.try_get_i16().ok()?);
    let count = reply.try_get_u32().ok()? as usize;
    let entry = |mut entry: &[u8]| {
        (entry.get_i16(), VersionRange { min: entry.get_i16(), max: entry.get_i16() })
    };
    (echo == correlation_id && error_code == 0 && reply.len() == count * 6)
        .then(|| reply.chunks_exact(6).map(entry).collect())
}

/// The versions in which requests name topics by name and one group or member, Metadata can decline
/// to create a topic, and OffsetFetch can ask for every topic.
fn usable_versions(key: i16) -> VersionRange {
    let (min, max) = match ApiKey::try_from(key) {
        // From these on a transaction follows KIP-890.
        Ok(ApiKey::Produce) => (0, 11),
        Ok(ApiKey::AddPartitionsToTxn | ApiKey::EndTxn) => (0, 3),
        Ok(ApiKey::Fetch) => (0, 12),
        Ok(ApiKey::DeleteTopics) => (0, 5),
        Ok(ApiKey::Metadata) => (4, 12),
        Ok(ApiKey::FindCoordinator) => (0, 3),
        Ok(ApiKey::LeaveGroup) => (0, 2),
        Ok(ApiKey::OffsetCommit) => (2, 9),
        Ok(ApiKey::OffsetFetch) => (2, 7),
        _ => (0, i16::MAX),
    };
    VersionRange { min, max }
}
