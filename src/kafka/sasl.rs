//! Kafka's SASL exchange: any number of ApiVersions, a SaslHandshake, and then the mechanism's tokens.
//!
//! After v0 of the handshake each token is a bare frame, and otherwise it is in a SaslAuthenticate. A
//! session lasts until its user is deleted. No error quotes the client, which may have put its
//! password anywhere.

use std::io::{self, ErrorKind};

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::time::{Instant, sleep_until};

use crate::auth::scram::Hello;
use crate::auth::{Mechanism, PENALTY, UserId, Verifier};
use crate::base::audit;
use crate::kafka::api::versions_response;
use crate::kafka::wire::RequestHeader;
use crate::kafka::wire::guard::{self, Layout};
use crate::mail::Client;
use crate::net::handshake::{PendingConnection, Sasl};
use crate::quota::LimitReached;

const PLAIN: &str = "PLAIN";
const WRONG: &str = "the user or the password is wrong";
/// Of tagged fields, which these requests do not use.
const ELEMENTS: usize = 16;

type User = (String, UserId);
/// The user and the last token for it, or else why it is refused.
type Verdict = Result<(User, String), &'static str>;

pub struct KafkaSasl;

impl Sasl for KafkaSasl {
    async fn authenticate(
        connection: &mut PendingConnection,
        verifier: &Verifier,
        admit: impl FnOnce(&str, UserId) -> Result<Client, LimitReached>,
    ) -> io::Result<Client> {
        let (mechanism, is_bare) = negotiate(connection).await?;
        let exchange = &mut Exchange { connection, is_bare, asked: None };
        let first = exchange.read().await?;
        let began = Instant::now();
        let mut name = String::new();
        let verdict = match mechanism {
            None => plain(&first, &mut name, verifier).await?,
            Some(mechanism) => scram(&first, &mut name, mechanism, exchange, verifier).await?,
        };
        match verdict {
            Ok(((user, id), last)) => match admit(&user, id) {
                Ok(client) => exchange.write(Ok(last)).await.map(|()| client),
                Err(limit) => {
                    exchange.write(Err(&limit.to_string())).await?;
                    Err(io::Error::other(limit))
                }
            },
            Err(reason) => {
                let (address, mechanism) =
                    (exchange.connection.address(), mechanism.map_or(PLAIN, Mechanism::name));
                audit::failed_login(verifier.known(&name).await, address, mechanism, reason);
                sleep_until(began + PENALTY).await;
                exchange.write(Err(reason)).await?;
                Err(io::Error::other(format!("{mechanism}: {reason}")))
            }
        }
    }
}

/// Returns the mechanism unless it is PLAIN, and whether tokens are bare.
async fn negotiate(connection: &mut PendingConnection) -> io::Result<(Option<Mechanism>, bool)> {
    loop {
        let frame = connection.read_frame().await?;
        let header = RequestHeader::parse(&frame).map_err(io::Error::other)?;
        if header.api_key == ApiKey::ApiVersions as i16 {
            let (version, response) = versions_response(header.version);
            reply(connection, RequestHeader { version, ..header }, &response).await?;
            continue;
        }
        let SaslHandshakeRequest { mechanism: asked, .. } =
            decode(&frame, ApiKey::SaslHandshake, &guard::SASL_HANDSHAKE)?.1;
        let mechanism = Mechanism::ALL.iter().copied().find(|it| it.name() == asked.as_str());
        let is_known = mechanism.is_some() || asked.as_str() == PLAIN;
        let names = Mechanism::ALL.iter().map(|it| it.name()).chain([PLAIN]);
        let response = SaslHandshakeResponse::default()
            .with_error_code(if is_known { 0 } else { Code::UnsupportedSaslMechanism.code() })
            .with_mechanisms(names.map(Into::into).collect());
        reply(connection, header, &response).await?;
        let chosen = is_known.then_some((mechanism, header.version == 0));
        return chosen
            .ok_or_else(|| io::Error::other("its SASL mechanism is neither PLAIN nor SCRAM"));
    }
}

/// RFC 4616. `name` becomes that of the user whom the client claims to be.
async fn plain(token: &[u8], name: &mut String, verifier: &Verifier) -> io::Result<Verdict> {
    let fields = Vec::from_iter(token.split(|&byte| byte == 0));
    let [acts_as, user, password] = fields[..] else {
        return Ok(Err("the token is not one of PLAIN"));
    };
    let Some(user) = str::from_utf8(user).ok().filter(|_| acts_as.is_empty() || acts_as == user)
    else {
        return Ok(Err("a client can act only as the user that it logs in as"));
    };
    user.clone_into(name);
    let credential = verifier.credential(user, None).await.ok_or(ErrorKind::UnexpectedEof)?;
    if !verifier.is_password(&credential, password).await.ok_or(ErrorKind::UnexpectedEof)? {
        return Ok(Err(WRONG));
    }
    let id = verifier.confirm(user, &credential).await.ok_or(ErrorKind::UnexpectedEof)?;
    Ok(id.map(|id| ((user.into(), id), String::new())).ok_or(WRONG))
}

async fn scram(
    first: &[u8],
    name: &mut String,
    mechanism: Mechanism,
    exchange: &mut Exchange<'_>,
    verifier: &Verifier,
) -> io::Result<Verdict> {
    let Some(hello) = Hello::parse(first) else {
        return Ok(Err("the token is not SCRAM's first, for one user and without channel binding"));
    };
    name.clone_from(&hello.user);
    let credential =
        verifier.credential(&hello.user, Some(mechanism)).await.ok_or(ErrorKind::UnexpectedEof)?;
    let nonce = BASE64.encode(rand::random::<[u8; 24]>());
    let challenge = hello.challenge(credential.clone(), &nonce);
    exchange.write(Ok(challenge.message.clone())).await?;
    let Some(last) = challenge.verify(&exchange.read().await?) else { return Ok(Err(WRONG)) };
    let user = challenge.hello.user;
    let id = verifier.confirm(&user, &credential).await.ok_or(ErrorKind::UnexpectedEof)?;
    Ok(id.map(|id| ((user, id), last)).ok_or(WRONG))
}

struct Exchange<'a> {
    connection: &'a mut PendingConnection,
    is_bare: bool,
    /// The request that carried the last token.
    asked: Option<RequestHeader>,
}

impl Exchange<'_> {
    async fn read(&mut self) -> io::Result<Vec<u8>> {
        let frame = self.connection.read_frame().await?;
        if self.is_bare {
            return Ok(frame);
        }
        let (header, SaslAuthenticateRequest { auth_bytes, .. }) =
            decode(&frame, ApiKey::SaslAuthenticate, &guard::SASL_AUTHENTICATE)?;
        self.asked = Some(header);
        Ok(auth_bytes.into())
    }

    /// A bare exchange has no way to tell of a failure, but to end.
    async fn write(&mut self, token: Result<String, &str>) -> io::Result<()> {
        let response = SaslAuthenticateResponse::default()
            .with_error_message(token.as_ref().err().map(|it| it.to_string().into()));
        match (self.asked, token) {
            (None, Ok(token)) => self.connection.write_frame(token.as_bytes()).await,
            (None, Err(_)) => Ok(()),
            (Some(asked), Ok(token)) => {
                reply(self.connection, asked, &response.with_auth_bytes(token.into())).await
            }
            (Some(asked), Err(_)) => {
                reply(
                    self.connection,
                    asked,
                    &response.with_error_code(Code::SaslAuthenticationFailed.code()),
                )
                .await
            }
        }
    }
}

fn decode<R: Decodable>(
    frame: &[u8],
    key: ApiKey,
    layout: &Layout,
) -> io::Result<(RequestHeader, R)> {
    let header @ RequestHeader { api_key, version, .. } =
        RequestHeader::parse(frame).map_err(io::Error::other)?;
    if api_key != key as i16 {
        return Err(io::Error::other(format!("this port needs SASL, and {key:?} was due")));
    }
    let (_, mut body) =
        RequestHeader::split(frame, version >= layout.first_flexible).map_err(io::Error::other)?;
    layout.check(body, version, ELEMENTS).map_err(io::Error::other)?;
    Ok((header, R::decode(&mut body, version).map_err(io::Error::other)?))
}

async fn reply<R: Encodable + HeaderVersion>(
    connection: &mut PendingConnection,
    to: RequestHeader,
    response: &R,
) -> io::Result<()> {
    let mut frame = to.correlation_id.to_be_bytes().to_vec();
    frame.extend((R::header_version(to.version) > 0).then_some(0));
    response.encode(&mut frame, to.version).map_err(io::Error::other)?;
    connection.write_frame(&frame).await
}
