//! Looks messages up through keelmq's HTTP API, a page at a time.

use std::fmt::Write;
use std::io::ErrorKind;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderValue, StatusCode};

use super::tls::TlsError;
use super::{Login, Security};
use crate::base::json::Decoded;
use crate::format::batch::{Header, Record};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The broker takes a head of 16 KiB, which also has the other parameters and the headers.
const TARGET_BYTES: usize = 15 << 10;
/// Above the largest message with every byte escaped.
const REPLY_BYTES: u64 = 1 << 30;
/// Well before the broker closes an idle connection, so that no request meets its closing.
const IDLE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum FinderError {
    #[error(
        "no answer over HTTP from {address}: {source}. Start keelmq, or give its HTTP address with --http"
    )]
    Unanswered { address: String, source: ureq::Error },
    #[error("no TLS with {address}: {source}")]
    Tls { address: String, source: TlsError },
    #[error(
        "{address} does not answer in plain HTTP: {source}. If it expects TLS, give --http https://{address}"
    )]
    NotPlain { address: String, source: ureq::Error },
    #[error("{address} does not seem to speak TLS. If it has none, give --http http://{address}")]
    NotTls { address: String },
    #[error("{address} expects a login. Give --user and a password, or --client-cert")]
    LoginNeeded { address: String },
    #[error("cannot log in to {address} as {user}: wrong user name or password. Check both")]
    Denied { address: String, user: String },
    #[error(
        "topic {topic}: not authorised. An administrator can allow it with `keelmq acl add USER --consumer --topic {topic}` ({reason})"
    )]
    Forbidden { topic: String, reason: String },
    #[error("{address} answers with {status}, but not as keelmq does. Check --http")]
    NotKeelmq { address: String, status: StatusCode },
    #[error("the {0} is too long to look up: in a URL it may take {TARGET_BYTES} bytes")]
    TooLong(&'static str),
    #[error("{0}")]
    Refused(String),
}

pub struct Search<'a> {
    pub topic: &'a str,
    /// `key`, `id` or `header`, and its value.
    pub target: (&'static str, &'a [u8]),
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
    pub is_uncommitted: bool,
}

#[derive(Debug, Deserialize)]
pub struct FoundPage {
    pub messages: Vec<Found>,
    pub complete: bool,
    pub cursor: Option<String>,
    #[serde(default)]
    pub errors: Vec<String>,
}

#[derive(Debug, Deserialize)]
pub struct Found {
    pub id: String,
    pub partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Decoded>,
    value: Option<Decoded>,
    headers: Vec<FoundHeader>,
}

#[derive(Debug, Deserialize)]
struct FoundHeader {
    name: Decoded,
    value: Option<Decoded>,
}

impl Found {
    pub fn record(&self) -> Record<'_> {
        fn bytes(field: &Option<Decoded>) -> Option<&[u8]> {
            field.as_ref().map(|field| &field.0[..])
        }
        let headers = self.headers.iter();
        Record {
            offset: self.offset,
            timestamp_ms: self.timestamp,
            key: bytes(&self.key),
            value: bytes(&self.value),
            headers: headers
                .map(|it| Header { name: &it.name.0, value: bytes(&it.value) })
                .collect(),
        }
    }
}

pub struct Finder {
    agent: Agent,
    address: String,
    security: Security,
}

impl Finder {
    /// It talks to `address` alone: through no proxy, and following no redirect.
    pub fn new(address: &str, security: &Security, timeout: Duration) -> Self {
        let mut config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_idle_age(IDLE_TIME)
            .timeout_connect(Some(timeout))
            .timeout_per_read(Some(timeout))
            .timeout_per_write(Some(timeout));
        if let Some(tls) = &security.tls {
            config = config.tls_config(tls.for_http());
        }
        let agent = config.build().new_agent();
        Self { agent, address: address.to_owned(), security: security.clone() }
    }

    /// Up to `max` matches after `cursor`. It reads the reply whole, so that a slow caller holds
    /// none of the broker's memory.
    pub fn page(
        &self,
        search: &Search,
        max: u64,
        cursor: Option<&str>,
    ) -> Result<FoundPage, FinderError> {
        self.get(&self.path(search, max, cursor)?, search.topic)
    }

    /// The id that the broker also gives in Kafka's Metadata.
    pub fn cluster_id(&self) -> Result<String, FinderError> {
        #[derive(Deserialize)]
        struct Reply {
            cluster_id: String,
        }
        self.get("/v1/cluster", "").map(|reply: Reply| reply.cluster_id)
    }

    /// `topic` is what a refusal by the ACLs is about.
    fn get<T: DeserializeOwned>(&self, path: &str, topic: &str) -> Result<T, FinderError> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let scheme = if self.security.tls.is_some() { "https" } else { "http" };
        let mut request = self.agent.get(format!("{scheme}://{}{path}", self.address));
        if let Some(login) = &self.security.login {
            request = request.header(AUTHORIZATION, basic(login));
        }
        let mut reply = request.call().map_err(|error| self.explain(error))?;
        let unanswered = |source| FinderError::Unanswered { address: self.address.clone(), source };
        let body = reply.body_mut().with_config().limit(REPLY_BYTES).read_to_vec();
        let (status, body) = (reply.status(), body.map_err(unanswered)?);
        let foreign = |_| FinderError::NotKeelmq { address: self.address.clone(), status };
        if status == StatusCode::OK {
            return serde_json::from_slice(&body).map_err(foreign);
        }
        if status == StatusCode::UNAUTHORIZED {
            let address = self.address.clone();
            return Err(match &self.security.login {
                Some(login) => FinderError::Denied { address, user: login.user.clone() },
                None => FinderError::LoginNeeded { address },
            });
        }
        let Refusal { error } = serde_json::from_slice(&body).map_err(foreign)?;
        Err(match status {
            // A name that the broker does not know itself by is forbidden too, and no ACL mends that.
            StatusCode::FORBIDDEN if error.contains("is not allowed") => {
                FinderError::Forbidden { topic: topic.into(), reason: error }
            }
            _ => FinderError::Refused(error),
        })
    }

    /// Why no reply began.
    fn explain(&self, error: ureq::Error) -> FinderError {
        let (objection, is_foreign) = match &error {
            ureq::Error::Rustls(error) => (Some(error.clone().into()), false),
            ureq::Error::Io(error) => (
                TlsError::within(error),
                matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset),
            ),
            other => (None, matches!(other, ureq::Error::Protocol(_))),
        };
        let address = self.address.clone();
        match objection {
            Some(TlsError::NotTls) => FinderError::NotTls { address },
            Some(source) => FinderError::Tls { address, source },
            None if is_foreign && self.security.tls.is_none() => {
                FinderError::NotPlain { address, source: error }
            }
            None => FinderError::Unanswered { address, source: error },
        }
    }

    fn path(&self, search: &Search, max: u64, cursor: Option<&str>) -> Result<String, FinderError> {
        let Search { topic, target: (name, value), since_ms, until_ms, is_uncommitted } = *search;
        let [topic, value] = [topic.as_bytes(), value].map(|it| percent_encode(it, ESCAPED));
        let value = value.to_string();
        if value.len() > TARGET_BYTES {
            return Err(FinderError::TooLong(name));
        }
        let mut url = format!("/v1/topics/{topic}/messages?{name}={value}&max={max}");
        for (name, time_ms) in [("since", since_ms), ("until", until_ms)] {
            if let Some(time_ms) = time_ms {
                _ = write!(url, "&{name}={time_ms}");
            }
        }
        if is_uncommitted {
            url += "&uncommitted=true";
        }
        if let Some(cursor) = cursor {
            _ = write!(url, "&cursor={}", percent_encode(cursor.as_bytes(), ESCAPED));
        }
        Ok(url)
    }
}

fn basic(login: &Login) -> HeaderValue {
    let pair = BASE64.encode([login.user.as_bytes(), b":", login.password.expose()].concat());
    let mut value = HeaderValue::try_from(format!("Basic {pair}")).expect("base64 fits a header");
    value.set_sensitive(true);
    value
}
