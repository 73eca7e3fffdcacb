//! Which request gets which answer.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::Semaphore;

use super::door::Stopping;
use super::reply::{Body, Format, Refusal, Response, quoted, respond};
use super::visitor::{Rights, Visitor};
use super::{Door, Phase, Status, groups, messages, metrics, page, shards, topics};

/// How many lists are put together at once. That takes more memory than sending one.
const MAX_LISTINGS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    Page,
    Ready,
    Metrics,
    Shards,
    Topics,
    Messages,
    Groups,
    Offsets,
}

/// A 404 lists these paths, and a test holds each that is listed to the ACLs.
const ROUTES: &[(&str, Route)] = &[
    ("/", Route::Page),
    ("/ready", Route::Ready),
    ("/metrics", Route::Metrics),
    ("/v1/shards", Route::Shards),
    ("/v1/topics", Route::Topics),
    ("/v1/topics/TOPIC/messages", Route::Messages),
    ("/v1/groups", Route::Groups),
    ("/v1/offsets", Route::Offsets),
];

/// The route, and what the path has for `TOPIC`.
fn route_of(path: &str) -> Result<(Route, &str), Refusal> {
    let matching = ROUTES.iter().find_map(|&(pattern, route)| match pattern.split_once("TOPIC") {
        None => (pattern == path).then_some((route, "")),
        Some((before, after)) => {
            let topic = path.strip_prefix(before)?.strip_suffix(after)?;
            (!topic.contains('/')).then_some((route, topic))
        }
    });
    matching.ok_or_else(|| {
        let paths = Vec::from_iter(ROUTES.iter().map(|(pattern, _)| *pattern)).join(", ");
        let cause = format!("nothing is at {}; the paths are {paths}", quoted(path.as_bytes()));
        Refusal(StatusCode::NOT_FOUND, cause)
    })
}

#[derive(Clone)]
pub struct Routes {
    status: Status,
    /// Whether only this machine can connect.
    is_local: bool,
    started: (Instant, SystemTime),
    listings: Arc<Semaphore>,
}

impl Routes {
    pub fn new(status: Status, is_local: bool) -> Self {
        let started = (Instant::now(), SystemTime::now());
        Self { status, is_local, started, listings: Arc::new(Semaphore::new(MAX_LISTINGS)) }
    }

    pub async fn answer(&self, request: Parts) -> Response {
        self.route(&request).await.unwrap_or_else(Response::from)
    }

    async fn route(&self, request: &Parts) -> Result<Response, Refusal> {
        self.check_host(request)?;
        let (route, topic) = route_of(request.uri.path())?;
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "the method must be GET".into()));
        }
        let visitor = Visitor { door: self.door()?, rights: Rights };
        let parameters = request.uri.query().unwrap_or_default();
        let _turn = match route {
            Route::Topics | Route::Groups | Route::Offsets => self.listings.acquire().await.ok(),
            _ => None,
        };
        let json = match route {
            Route::Page => return Ok(page::response()),
            Route::Metrics => {
                return Ok(respond(
                    Format::Metrics,
                    metrics::scrape(visitor, self.started.1).await?,
                ));
            }
            Route::Ready => Body::of(&json!({ "ready": true })),
            Route::Shards => shards::list(visitor, parameters, self.started.0.elapsed()).await?,
            Route::Topics => topics::list(visitor, parameters).await?,
            Route::Groups => groups::list(visitor, parameters).await?,
            Route::Offsets => groups::offsets(visitor, parameters).await?,
            Route::Messages => {
                let topic = percent_decode_str(topic).decode_utf8_lossy();
                messages::find(visitor, &topic, parameters).await?
            }
        };
        Ok(respond(Format::Json, json))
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
            Phase::Stopping => return Err(Stopping.into()),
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

#[cfg(test)]
mod tests {
    use super::*;

    async fn ready(routes: &Routes, host: &str) -> Refusal {
        let request = hyper::Request::get("/ready").header(header::HOST, host).body(()).unwrap();
        routes.route(&request.into_parts().0).await.err().unwrap()
    }

    #[tokio::test]
    async fn a_broker_that_starts_or_stops_is_not_ready() {
        let routes = Routes::new(Status::default(), true);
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
        let [local, open] = [true, false].map(|is_local| Routes::new(Status::default(), is_local));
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
