//! Responses. Every one is JSON, marked so that no browser takes a user's text for a page.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use hyper::StatusCode;
use hyper::body::{Frame, SizeHint};
use hyper::header::{self, HeaderValue};
use serde_json::{Value, json};

use super::json::Pieces;

pub type Response = hyper::Response<Body>;

pub enum Body {
    /// `None` once it is sent.
    Whole(Option<Bytes>),
    Streamed(Pieces),
}

impl Body {
    pub fn of(value: &Value) -> Self {
        let mut text = Vec::new();
        crate::base::json::write(&mut text, value).expect("memory takes any write");
        text.push(b'\n');
        Self::Whole(Some(text.into()))
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let piece = match self.get_mut() {
            Self::Whole(bytes) => bytes.take(),
            Self::Streamed(pieces) => pieces.next().map(Bytes::from),
        };
        Poll::Ready(piece.map(|piece| Ok(Frame::data(piece))))
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.as_ref().map_or(0, Bytes::len) as u64),
            Self::Streamed(_) => SizeHint::new(),
        }
    }
}

pub fn respond(status: StatusCode, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let fixed = [
        (header::CONTENT_TYPE, "application/json"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let allow = (status == StatusCode::METHOD_NOT_ALLOWED).then_some((header::ALLOW, "GET, HEAD"));
    for (name, value) in fixed.into_iter().chain(allow) {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Why a request gets no answer, in words that name the cause.
#[derive(Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl From<Refusal> for Response {
    fn from(Refusal(status, cause): Refusal) -> Self {
        respond(status, Body::of(&json!({ "error": cause })))
    }
}

/// A client's bytes, short enough to repeat in a [`Refusal`].
pub fn quoted(bytes: &[u8]) -> String {
    const MOST_BYTES: usize = 256;
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_BYTES)]);
    format!("'{shown}{}'", if bytes.len() > MOST_BYTES { "…" } else { "" })
}
