//! Which request gets which answer.

use std::time::{Instant, SystemTime};

use hyper::header::HeaderValue;
use hyper::http::request::Parts;
use hyper::{Method, StatusCode, header};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::Semaphore;

use super::admission::Admission;
use super::caller::{Caller, Rights};
use super::channel::Stopping;
use super::hosts::Hosts;
use super::login::{Login, Peer};
use super::reply::{Body, Format, Refusal, Response, quoted, respond};
use super::{
    AdminChannel, Phase, Status, clients, cluster, groups, messages, metrics, newest, page,
    parameters, queues, shards, spikes, topic, topics, transactions,
};

/// How many lists are put together at once. That takes more memory than sending one.
const MAX_LISTINGS: usize = 2;

/// The routes that need a user, if authentication is on. Readiness needs none, and is not among them.
#[derive(Clone, Copy)]
enum Route {
    Page,
    Metrics,
    Cluster,
    Shards,
    Topics,
    Messages,
    Groups,
    Offsets,
    Health,
    Nodes,
    Backup,
    Clients,
    Errors,
    Spikes,
    Quotas,
    Newest,
    Partitions,
    Settings,
    Queues,
    Transactions,
}

/// A 404 lists these paths, and a test holds each that is listed to the ACLs.
const ROUTES: &[(&str, Option<Route>)] = &[
    ("/", Some(Route::Page)),
    ("/ready", None),
    ("/metrics", Some(Route::Metrics)),
    ("/v1/cluster", Some(Route::Cluster)),
    ("/v1/health", Some(Route::Health)),
    ("/v1/nodes", Some(Route::Nodes)),
    ("/v1/backup", Some(Route::Backup)),
    ("/v1/shards", Some(Route::Shards)),
    ("/v1/topics", Some(Route::Topics)),
    ("/v1/topics/TOPIC/messages", Some(Route::Messages)),
    ("/v1/topics/TOPIC/newest", Some(Route::Newest)),
    ("/v1/topics/TOPIC/partitions", Some(Route::Partitions)),
    ("/v1/topics/TOPIC/settings", Some(Route::Settings)),
    ("/v1/groups", Some(Route::Groups)),
    ("/v1/offsets", Some(Route::Offsets)),
    ("/v1/queues", Some(Route::Queues)),
    ("/v1/transactions", Some(Route::Transactions)),
    ("/v1/clients", Some(Route::Clients)),
    ("/v1/errors", Some(Route::Errors)),
    ("/v1/spikes", Some(Route::Spikes)),
    ("/v1/quotas", Some(Route::Quotas)),
];

/// The route, and what the path has for `TOPIC`.
fn route_of(path: &str) -> Result<(Option<Route>, &str), Refusal> {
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

pub struct Routes {
    status: Status,
    hosts: Hosts,
    pub login: Login,
    started: (Instant, SystemTime),
    admission: Admission,
    listings: Semaphore,
}

impl Routes {
    pub fn new(status: Status, hosts: Hosts, login: Login) -> Self {
        let started = (Instant::now(), SystemTime::now());
        Self {
            status,
            hosts,
            login,
            started,
            admission: Admission::new(),
            listings: Semaphore::new(MAX_LISTINGS),
        }
    }

    pub async fn answer(&self, request: Parts, peer: &Peer) -> Response {
        if !self.login.is_required() {
            peer.admitted_flag.grant();
        }
        let mut response = self.route(&request, peer).await.unwrap_or_else(Response::from);
        // So an unauthenticated client gets one guess at a password, and is not cut off in a later request.
        if !peer.admitted_flag.is_granted()
            || !self.admission.may_stay(&peer.place)
            || response.status() == StatusCode::UNAUTHORIZED
        {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn route(&self, request: &Parts, peer: &Peer) -> Result<Response, Refusal> {
        self.hosts.check(request)?;
        let (route, topic) = route_of(request.uri.path())?;
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, "the method must be GET".into()));
        }
        let channel = self.channel()?;
        if channel.has_stale_access() || (route.is_none() && channel.lacks_quorum()) {
            return Err(Refusal(
                StatusCode::SERVICE_UNAVAILABLE,
                "this node is not in touch with a quorum of its cluster".into(),
            ));
        }
        let Some(route) = route else {
            if channel.is_behind() {
                return Err(Refusal(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "this node's replicas have yet to catch up since its start".into(),
                ));
            }
            return Ok(respond(Format::Json, Body::of(&json!({ "ready": true }))));
        };
        let caller = Caller { channel, rights: Rights(self.login.identify(request, peer).await?) };
        peer.admitted_flag.grant();
        self.admission.enter(&peer.place).await?;
        let parameters = request.uri.query().unwrap_or_default();
        let _turn = match route {
            Route::Page
            | Route::Metrics
            | Route::Cluster
            | Route::Shards
            | Route::Messages
            | Route::Health => None,
            _ => self.listings.acquire().await.ok(),
        };
        if let Route::Cluster
        | Route::Health
        | Route::Nodes
        | Route::Backup
        | Route::Settings
        | Route::Transactions = route
        {
            parameters::values(parameters, []).map_err(Refusal::bad_request)?;
        }
        let topic = percent_decode_str(topic).decode_utf8_lossy();
        let json = match route {
            Route::Page => return Ok(page::response()),
            Route::Metrics => {
                return Ok(respond(
                    Format::Metrics,
                    metrics::scrape(caller, self.started.1).await?,
                ));
            }
            Route::Health => return cluster::health(caller).await,
            Route::Cluster => cluster::describe(caller, self.status.clone()).await?,
            Route::Nodes => cluster::nodes(caller, self.status.clone()).await?,
            Route::Backup => cluster::backup(caller).await?,
            Route::Shards => shards::list(caller, parameters, self.started.0.elapsed()).await?,
            Route::Topics => topics::list(caller, parameters).await?,
            Route::Messages => messages::find(caller, &topic, parameters).await?,
            Route::Newest => newest::list(caller, &topic, parameters).await?,
            Route::Partitions => topic::partitions(caller, topic.into(), parameters).await?,
            Route::Settings => topic::settings(caller, topic.into()).await?,
            Route::Groups => groups::list(caller, parameters).await?,
            Route::Offsets => groups::offsets(caller, parameters).await?,
            Route::Queues => queues::list(caller, parameters).await?,
            Route::Transactions => transactions::list(caller).await?,
            Route::Clients => clients::list(caller, parameters).await?,
            Route::Errors => clients::errors(caller, parameters).await?,
            Route::Spikes => spikes::list(caller, parameters).await?,
            Route::Quotas => clients::quotas(caller, parameters).await?,
        };
        Ok(respond(Format::Json, json))
    }

    fn channel(&self) -> Result<AdminChannel, Refusal> {
        let cause = match self.status.get() {
            Phase::Serving(channel) => return Ok(channel),
            Phase::Starting => "the broker is starting".into(),
            Phase::Stopping => return Err(Stopping.into()),
        };
        Err(Refusal(StatusCode::SERVICE_UNAVAILABLE, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_broker_that_starts_or_stops_is_not_ready() {
        let hosts = Hosts { is_local: true, names: Vec::new() };
        let routes = Routes::new(Status::default(), hosts, Login::new(None));
        let peer = Peer::new(([127, 0, 0, 1], 1).into(), None, Default::default());
        let (request, ()) = hyper::Request::get("/ready").body(()).unwrap().into_parts();
        for (phase, word) in [
            (Phase::Starting, "starting"),
            (Phase::Stopping, "stopping"),
            (Phase::Starting, "stopping"),
        ] {
            routes.status.set(phase);
            let Refusal(status, cause) = routes.route(&request, &peer).await.err().unwrap();
            assert!(status == 503 && cause.contains(word), "{status}: {cause}");
        }
    }
}
