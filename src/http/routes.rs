//! Which request gets which answer.

use std::net::IpAddr;

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::Door;
use super::cursor::Seal;
use super::json::Pieces;
use super::reply::{Body, Refusal, Response, quoted, respond};
use super::{Phase, Status, parameters};
use crate::lookup::FindError;

#[derive(Clone)]
pub struct Routes {
    pub status: Status,
    /// Whether only this machine can connect.
    pub is_local: bool,
}

enum Route<'a> {
    Ready,
    Messages { topic: &'a str },
}

impl<'a> Route<'a> {
    fn of(path: &'a str) -> Option<Self> {
        match path.splitn(6, '/').collect::<Vec<_>>()[..] {
            ["", "ready"] => Some(Self::Ready),
            ["", "v1", "topics", topic, "messages"] => Some(Self::Messages { topic }),
            _ => None,
        }
    }
}

impl Routes {
    pub async fn answer(&self, request: Parts) -> Response {
        match self.body(&request).await {
            Ok(body) => respond(StatusCode::OK, body),
            Err(refusal) => refusal.into(),
        }
    }

    async fn body(&self, request: &Parts) -> Result<Body, Refusal> {
        self.check_host(request)?;
        let path = request.uri.path();
        let Some(route) = Route::of(path) else {
            let path = quoted(path.as_bytes());
            let cause = format!("nothing is at {path}; look-ups are at /v1/topics/TOPIC/messages");
            return Err(Refusal(StatusCode::NOT_FOUND, cause));
        };
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "the method must be GET".into()));
        }
        let door = self.door()?;
        match route {
            Route::Ready => Ok(Body::of(&json!({ "ready": true }))),
            Route::Messages { topic } => {
                let topic = percent_decode_str(topic).decode_utf8_lossy();
                messages(door, &topic, request.uri.query().unwrap_or_default()).await
            }
        }
    }

    /// A web page can have its own name resolve to loopback, and then read what it fetches there.
    fn check_host(&self, request: &Parts) -> Result<(), Refusal> {
        let mut hosts = request.headers.get_all(header::HOST).iter().map(|host| host.as_bytes());
        match hosts.find(|host| self.is_local && !names_loopback(host)) {
            None => Ok(()),
            Some(host) => Err(Refusal(
                StatusCode::FORBIDDEN,
                format!("the Host must be localhost or a loopback address, not {}", quoted(host)),
            )),
        }
    }

    fn door(&self) -> Result<Door, Refusal> {
        let cause = match self.status.get() {
            Phase::Serving(door) => return Ok(door),
            Phase::Starting => "the broker is starting".into(),
            Phase::Stopping => FindError::Stopping.to_string(),
        };
        Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, cause))
    }
}

fn names_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
    })
}

async fn messages(door: Door, topic: &str, parameters: &str) -> Result<Body, Refusal> {
    let query = parameters::parse(topic, parameters)
        .map_err(|cause| Refusal(StatusCode::BAD_REQUEST, cause))?;
    let seal = Seal::new(topic, &query.target);
    let page = door.find(topic.to_owned(), query).await.map_err(|error| {
        let status = match error {
            FindError::UnknownTopic => StatusCode::NOT_FOUND,
            FindError::KeysNotIndexed
            | FindError::HeaderNotIndexed
            | FindError::IdOfOtherTopic(_)
            | FindError::IdOfNoPartition(_) => StatusCode::BAD_REQUEST,
            FindError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal(status, format!("topic {}: {error}", quoted(topic.as_bytes())))
    })?;
    let cursor = page.next.map(|next| seal.encode(next));
    Ok(Body::Streamed(Pieces::new(page, cursor)))
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ready(routes: &Routes, host: &str) -> Refusal {
        let request = hyper::Request::get("/ready").header(header::HOST, host).body(()).unwrap();
        routes.body(&request.into_parts().0).await.err().unwrap()
    }

    #[tokio::test]
    async fn a_broker_that_starts_or_stops_is_not_ready() {
        let routes = Routes { status: Status::default(), is_local: true };
        for (phase, word) in [
            (Phase::Starting, "starting"),
            (Phase::Stopping, "stopping"),
            (Phase::Starting, "stopping"),
        ] {
            routes.status.set(phase);
            let Refusal(status, cause) = ready(&routes, "localhost").await;
            assert!(status == 503 && cause.contains(word), "{status}: {cause}");
        }
    }

    #[tokio::test]
    async fn on_loopback_only_its_names_are_served() {
        let [local, open] =
            [true, false].map(|is_local| Routes { status: Status::default(), is_local });
        for host in ["LocalHost", "localhost:1", "127.0.0.2:9644", "[::1]:9644", "[::1]"] {
            assert_eq!(ready(&local, host).await.0, 503, "{host}");
        }
        for host in ["a.test", "localhost.a.test:9644", "127.0.0.1.a.test", "localhost@a.test", ""]
        {
            assert_eq!(ready(&local, host).await.0, 403, "{host}");
            assert_eq!(ready(&open, host).await.0, 503, "{host}");
        }
    }
}
