//! Looks messages up through keelmq's HTTP API, a page at a time.

use std::error::Error;
use std::fmt::Write;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use reqwest::header::{AUTHORIZATION, HeaderValue};
use reqwest::{Client, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::runtime::{self, Runtime};

use super::tls::{Tls, TlsError};
use super::{Login, Security};
use crate::base::json::Decoded;
use crate::format::batch::{Header, Record};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The broker takes a head of 16 KiB, which also has the other parameters and the headers.
const TARGET_BYTES: usize = 15 << 10;
/// Above the largest message with every byte escaped.
const REPLY_BYTES: usize = 1 << 30;
/// Well before the broker closes an idle connection, so that no request meets its closing.
const IDLE_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum FinderError {
    #[error("cannot start an HTTP client: {0}")]
    Start(Box<dyn Error + Send + Sync>),
    #[error(
        "no answer over HTTP from {address}: {cause}. Start keelmq, or give its HTTP address with --http"
    )]
    Unanswered { address: String, cause: String },
    #[error("no TLS with {address}: {source}")]
    Tls { address: String, source: TlsError },
    #[error(
        "{address} does not answer in plain HTTP: {cause}. If it expects TLS, give --http https://{address}"
    )]
    NotPlain { address: String, cause: String },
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
    /// `aborted` or `pending`, unless consumers of committed messages see it.
    pub transaction: Option<String>,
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
    client: Client,
    /// Runs each request on the caller's thread.
    runtime: Runtime,
    address: String,
    security: Security,
}

impl Finder {
    /// The finder talks to `address` alone: through no proxy, and following no redirect.
    pub fn new(address: &str, security: &Security, timeout: Duration) -> Result<Self, FinderError> {
        let runtime = runtime::Builder::new_current_thread().enable_all().build();
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .http1_only()
            .pool_idle_timeout(IDLE_TIME)
            .read_timeout(timeout)
            .tls_backend_preconfigured(Tls::http_config(security.tls.as_deref()))
            .build();
        Ok(Self {
            client: client.map_err(|error| FinderError::Start(error.into()))?,
            runtime: runtime.map_err(|error| FinderError::Start(error.into()))?,
            address: address.to_owned(),
            security: security.clone(),
        })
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
        let (status, body) = self.runtime.block_on(self.request(path))?;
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

    async fn request(&self, path: &str) -> Result<(StatusCode, Vec<u8>), FinderError> {
        let scheme = if self.security.tls.is_some() { "https" } else { "http" };
        let mut request = self.client.get(format!("{scheme}://{}{path}", self.address));
        if let Some(login) = &self.security.login {
            request = request.header(AUTHORIZATION, basic(login));
        }
        let mut reply = request.send().await.map_err(|error| self.explain(&error))?;
        let unanswered = |cause| FinderError::Unanswered { address: self.address.clone(), cause };
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|it| unanswered(root_cause(&it)))? {
            if body.len() + chunk.len() > REPLY_BYTES {
                return Err(unanswered("the reply is larger than 1 GiB".into()));
            }
            body.extend_from_slice(&chunk);
        }
        Ok((reply.status(), body))
    }

    /// Why no reply began.
    fn explain(&self, error: &reqwest::Error) -> FinderError {
        let (address, cause) = (self.address.clone(), root_cause(error));
        match causes(error).find_map(|it| TlsError::within(it.downcast_ref()?)) {
            Some(TlsError::NotTls) => FinderError::NotTls { address },
            Some(source) => FinderError::Tls { address, source },
            None if self.security.tls.is_none() && causes(error).any(is_other_protocol) => {
                FinderError::NotPlain { address, cause }
            }
            None => FinderError::Unanswered { address, cause },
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

/// `error`, and the errors that it wraps. An `io::Error` leaves its payload out of `source`.
fn causes(error: &reqwest::Error) -> impl Iterator<Item = &(dyn Error + 'static)> {
    successors(Some(error as &dyn Error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|payload| payload as _),
        None => error.source(),
    })
}

/// reqwest's own message has only the URL.
fn root_cause(error: &reqwest::Error) -> String {
    causes(error).last().unwrap_or(error).to_string()
}

/// Whether the server hung up, or answered with something other than HTTP.
fn is_other_protocol(error: &(dyn Error + 'static)) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    let http = error.downcast_ref::<hyper::Error>();
    matches!(kind, Some(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset))
        || http.is_some_and(|it| it.is_parse() || it.is_incomplete_message())
}

fn basic(login: &Login) -> HeaderValue {
    let pair = BASE64.encode([login.user.as_bytes(), b":", login.password.expose()].concat());
    let mut value = HeaderValue::try_from(format!("Basic {pair}")).expect("base64 fits a header");
    value.set_sensitive(true);
    value
}
