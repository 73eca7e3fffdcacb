//! Responses. Each is marked so that no browser takes a user's text for a page, and no other site
//! can embed it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{self, HeaderName, HeaderValue};
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::channel::Stopping;
use super::json::Pieces;
use crate::lookup::FindError;

pub type Response = hyper::Response<Body>;

pub enum Body {
    /// `None` once it is sent.
    Whole(Option<Bytes>),
    Streamed(Pieces),
    /// Another task writes it. If that ends before the last piece, the connection is cut.
    Live(Receiver<Piece>),
}

pub enum Piece {
    More(Bytes),
    Last(Bytes),
}

impl Body {
    pub fn of(value: &impl Serialize) -> Self {
        let mut text = Vec::new();
        crate::base::json::write(&mut text, value).expect("memory takes any write");
        text.push(b'\n');
        Self::Whole(Some(text.into()))
    }

    pub fn live() -> (Sender<Piece>, Self) {
        let (sender, receiver) = mpsc::channel(1);
        (sender, Self::Live(receiver))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let piece = match &mut *self {
            Self::Whole(bytes) => bytes.take(),
            Self::Streamed(pieces) => pieces.next().map(Bytes::from),
            Self::Live(pieces) => match ready!(pieces.poll_recv(context)) {
                Some(Piece::More(bytes)) => Some(bytes),
                Some(Piece::Last(bytes)) => {
                    *self = Self::Whole(None);
                    Some(bytes)
                }
                None => return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into()))),
            },
        };
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Streamed(_) | Self::Live(_) => SizeHint::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub enum Format {
    Json,
    Metrics,
    Html,
}

pub fn respond(format: Format, body: Body) -> Response {
    let content_type = match format {
        Format::Json => "application/json",
        Format::Metrics => "text/plain; version=0.0.4; charset=utf-8",
        Format::Html => "text/html; charset=utf-8",
    };
    let mut response = Response::new(body);
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Why a request gets no answer, in words that name the cause.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn bad_request(cause: String) -> Self {
        Self(StatusCode::BAD_REQUEST, cause)
    }
}

impl From<Stopping> for Refusal {
    fn from(Stopping: Stopping) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, FindError::Stopping.to_string())
    }
}

impl From<Refusal> for Response {
    fn from(Refusal(status, cause): Refusal) -> Self {
        let mut response = respond(Format::Json, Body::of(&json!({ "error": cause })));
        *response.status_mut() = status;
        let (name, remedy) = match status {
            StatusCode::METHOD_NOT_ALLOWED => (header::ALLOW, "GET, HEAD"),
            StatusCode::UNAUTHORIZED => {
                (header::WWW_AUTHENTICATE, r#"Basic realm="keelmq", charset="UTF-8""#)
            }
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(remedy));
        response
    }
}

/// A client's bytes, short enough to repeat in a [`Refusal`].
pub fn quoted(bytes: &[u8]) -> String {
    const MOST_BYTES: usize = 256;
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_BYTES)]);
    format!("'{shown}{}'", if bytes.len() > MOST_BYTES { "…" } else { "" })
}
