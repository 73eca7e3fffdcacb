//! HTTP with TLS, users and ACLs, and what a connection may take before it has said who it is.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialDeletion;
use nix::sys::signal::Signal;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde_json::{Value, json};

use crate::common::batch::Batch;
use crate::common::requests::{new_topic, only, text};
use crate::common::security::acl::*;
use crate::common::security::{ADMIN, Authority, PASSWORD, Secured, allowance};
use crate::common::{Broker, Options, PATIENCE, Stop, wait_for};
use crate::find::keyed;
use crate::http::request;
use crate::http_figures::commit;

/// Little memory means a short journal, and so a quick start.
fn small() -> Options {
    Options { memory: Some("40MiB"), ..Options::shards(1) }
}

#[derive(Debug, PartialEq)]
struct Reply {
    status: u16,
    /// Without the date.
    head: String,
    body: String,
}

impl Reply {
    fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

/// One connection, which is kept alive.
struct Client(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Client {
    fn new(secured: &Secured) -> Self {
        Self::with(secured, secured.authority.client(None))
    }

    fn with(secured: &Secured, config: Arc<ClientConfig>) -> Self {
        let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        Self(BufReader::new(StreamOwned::new(tls, connect(&secured.broker))))
    }

    /// HTTP/1.0, so that a reply has a length or else ends with the connection.
    fn try_get(&mut self, path: &str, headers: &str) -> io::Result<Reply> {
        let request = format!("GET {path} HTTP/1.0\r\nConnection: keep-alive\r\n{headers}\r\n");
        self.0.get_mut().write_all(request.as_bytes())?;
        let (mut head, mut length) = (String::new(), u64::MAX);
        loop {
            let line = (&mut self.0).lines().next().ok_or(io::ErrorKind::UnexpectedEof)??;
            match line.split_once(": ") {
                _ if line.is_empty() => break,
                Some(("date", _)) => {}
                Some(("content-length", value)) => length = value.parse().unwrap(),
                _ => head += &(line + "\n"),
            }
        }
        let body = io::read_to_string((&mut self.0).take(length))?;
        Ok(Reply { status: head[9..12].parse().unwrap(), head, body })
    }

    fn get(&mut self, path: &str, headers: &str) -> Reply {
        self.try_get(path, headers).unwrap()
    }
}

fn connect(broker: &Broker) -> TcpStream {
    let stream = TcpStream::connect(broker.http_address()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

fn basic(user: &str, password: &str) -> String {
    format!("Authorization: Basic {}\r\n", BASE64.encode(format!("{user}:{password}")))
}

fn get_as(secured: &Secured, user: &str, path: &str) -> Reply {
    Client::new(secured).get(path, &basic(user, PASSWORD))
}

/// The group `readers` has read nothing of the topics `orders` and `secrets`, which have a message each.
fn filled() -> Secured {
    let secured = Secured::with(small());
    let mut admin = secured.log_in(ADMIN);
    for topic in ["orders", "secrets"].map(|name| secured.topic(name, 1)) {
        admin.append(&topic, 0, &Batch::new([keyed("k", "payload")]));
        commit(&mut admin, "readers", &topic, &[0]);
    }
    secured
}

/// An operation, a kind of resource, and its name.
type Right = (i8, i8, &'static str);

enum Guard {
    Open,
    AnyUser,
    /// A user without the right gets 403.
    Refuses(Right),
    /// Such a user gets an answer without the row's text.
    Hides(Right),
}

const THE_CLUSTER: Right = (DESCRIBE, CLUSTER, CLUSTER_NAME);

/// Each path as the broker lists it, its query, its guard, and text that shows a real answer.
const ROUTES: &[(&str, &str, Guard, &str)] = &[
    ("/", "", Guard::AnyUser, "<title>keelmq"),
    ("/ready", "", Guard::Open, "true"),
    ("/metrics", "", Guard::Refuses(THE_CLUSTER), "keelmq_topics 3"),
    ("/v1/cluster", "", Guard::AnyUser, "cluster_id"),
    ("/v1/health", "", Guard::Refuses(THE_CLUSTER), "\"healthy\":true"),
    ("/v1/nodes", "", Guard::Refuses(THE_CLUSTER), "\"state\":\"up\""),
    ("/v1/backup", "", Guard::Refuses(THE_CLUSTER), "\"backup\":null"),
    ("/v1/shards", "", Guard::Refuses(THE_CLUSTER), "\"produced_messages\":3"),
    ("/v1/topics", "", Guard::Hides((DESCRIBE, TOPIC, "orders")), "orders"),
    ("/v1/topics/TOPIC/messages", "?key=k", Guard::Refuses((READ, TOPIC, "orders")), "payload"),
    ("/v1/topics/TOPIC/newest", "", Guard::Refuses((READ, TOPIC, "orders")), "payload"),
    ("/v1/topics/TOPIC/partitions", "", Guard::Refuses((DESCRIBE, TOPIC, "orders")), "\"end\":1"),
    (
        "/v1/topics/TOPIC/settings",
        "",
        Guard::Refuses((DESCRIBE_CONFIGS, TOPIC, "orders")),
        "retention.ms",
    ),
    ("/v1/groups", "", Guard::Hides((DESCRIBE, GROUP, "readers")), "readers"),
    ("/v1/offsets", "?group=readers", Guard::Refuses((DESCRIBE, GROUP, "readers")), "offsets"),
    ("/v1/queues", "", Guard::Hides((DESCRIBE, GROUP, "workers")), "workers"),
    ("/v1/transactions", "", Guard::Hides((DESCRIBE, TRANSACTIONAL_ID, "hung")), "hung"),
    ("/v1/clients", "", Guard::Refuses(THE_CLUSTER), "\"user\":\"admin\""),
    ("/v1/errors", "", Guard::Refuses(THE_CLUSTER), "TOPIC_ALREADY_EXISTS"),
    ("/v1/spikes", "", Guard::Refuses(THE_CLUSTER), "\"spikes\":["),
    ("/v1/quotas", "", Guard::Refuses((DESCRIBE_CONFIGS, CLUSTER, CLUSTER_NAME)), "max_groups"),
];

#[test]
fn every_route_refuses_a_user_without_its_right_and_serves_one_with_only_that() {
    let secured = filled();
    let paths = Vec::from_iter(ROUTES.iter().map(|row| row.0)).join(", ");
    let listed = get_as(&secured, ADMIN, "/none").json();
    assert_eq!(listed["error"], format!("nothing is at '/none'; the paths are {paths}"));

    let mut admin = secured.log_in(ADMIN);
    admin.open_transaction("hung", &secured.topic("held", 1), 600_000);
    admin.create_topic(new_topic("orders", 1, &[]));
    for line in [
        "queue alter workers -c share.auto.offset.reset=earliest",
        "consume secrets -q workers -e",
        "quota set --each-user max_groups=9",
    ] {
        crate::security::admin(&secured, line);
    }
    for (number, (path, query, guard, text)) in ROUTES.iter().enumerate() {
        let path = path.replace("TOPIC", "orders") + query;
        let outcome = |reply: Reply| (reply.status, reply.body.contains(text));
        let stranger = Client::new(&secured).get(&path, "");
        if let Guard::Open = guard {
            assert_eq!(outcome(stranger), (200, true), "{path}");
            continue;
        }
        assert!(stranger.head.contains("www-authenticate: Basic realm="), "{stranger:?}");
        assert_eq!(outcome(stranger), (401, false), "{path}");

        let [with, without] = ["with", "without"].map(|it| format!("{it}-{number}"));
        admin.add_user(&with);
        if let Guard::Refuses(right) | Guard::Hides(right) = guard {
            let &(operation, kind, name) = right;
            admin.add_user(&without);
            // A queue is shown only with its topic.
            admin.add_acls([allowance(&with, DESCRIBE, TOPIC, "secrets")]);
            admin.add_acls([allowance(&with, operation, kind, name)]);
            // Everything but that one right.
            admin.add_acls(
                [TOPIC, GROUP, CLUSTER, TRANSACTIONAL_ID]
                    .map(|kind| allowance(&without, ALL, kind, "*")),
            );
            admin.add_acls([allowance(&without, operation, kind, name).with_permission_type(DENY)]);
            let status = if let Guard::Refuses(_) = guard { 403 } else { 200 };
            assert_eq!(outcome(get_as(&secured, &without, &path)), (status, false), "{path}");
        }
        assert_eq!(outcome(get_as(&secured, &with, &path)), (200, true), "{path}");
    }
}

#[test]
fn nothing_tells_of_a_topic_or_group_that_the_user_may_not_describe() {
    let secured = filled();
    let mut admin = secured.log_in(ADMIN);
    commit(&mut admin, "spies", &secured.topic("other", 1), &[0]);
    admin.create_topic(new_topic("secrets", 1, &[]));
    admin.add_user("ann");
    let rights = [THE_CLUSTER, (READ, TOPIC, "orders"), (DESCRIBE, GROUP, "readers")];
    admin.add_acls(rights.map(|(operation, kind, name)| allowance("ann", operation, kind, name)));
    let get = |path: &str| get_as(&secured, "ann", path);

    for (path, seen) in [
        ("/metrics", r#"lag_messages{group="readers",topic="orders"} 1"#),
        ("/v1/errors", "TOPIC_ALREADY_EXISTS"),
        ("/v1/topics?max=1", "\"cursor\":null"),
        ("/v1/groups?max=1", "\"lag\":1}],\"complete\":true,\"cursor\":null"),
        ("/v1/offsets?group=readers&max=1", "\"lag\":1}],\"complete\":true,\"cursor\":null"),
    ] {
        let body = get(path).body;
        assert!(
            body.contains(seen) && !body.contains("secrets") && !body.contains("spies"),
            "{body}"
        );
    }
    for (path, hidden) in
        [("/v1/topics/X/messages?key=k", "secrets"), ("/v1/offsets?group=X", "spies")]
    {
        let [hidden, absent] = [hidden, "absent"].map(|name| {
            let reply = get(&path.replace('X', name));
            (reply.status, reply.body.replace(name, "X"))
        });
        assert_eq!((&hidden, hidden.0), (&absent, 403));
    }
    let secret = get_as(&secured, ADMIN, "/v1/topics/secrets/messages?key=k").json();
    let path =
        format!("/v1/topics/orders/messages?id={}", secret["messages"][0]["id"].as_str().unwrap());
    assert_eq!(get(&path).json(), json!({"messages": [], "complete": true, "cursor": null}));
    assert!(get_as(&secured, ADMIN, &path).body.contains("in topic secrets"));
}

#[test]
fn a_password_is_checked_at_every_request_and_reaches_no_log() {
    let mut secured = Secured::with(small());
    let mut admin = secured.log_in(ADMIN);
    admin.add_user("ann");
    let try_once = |headers: &str| Client::new(&secured).get("/", headers);
    let wrong = try_once(&basic("ann", "hunter2"));
    assert_eq!((wrong.status, &wrong), (401, &try_once(&basic("hunter3", PASSWORD))));
    for value in ["Basic", "Basic !", "Basic YW5u", "Basic /zo=", "Basic Og==", "Bearer hunter4"] {
        assert_eq!(try_once(&format!("Authorization: {value}\r\n")).status, 401, "{value}");
    }

    let right = basic("ann", PASSWORD);
    let logged_in = || {
        let mut client = Client::new(&secured);
        (0..2).for_each(|_| assert_eq!(client.get("/", &right).status, 200));
        client
    };
    for headers in ["", &basic("ann", "hunter2"), &basic("nobody", PASSWORD)] {
        let mut client = logged_in();
        assert_eq!(client.get("/", headers).status, 401);
        assert!(client.try_get("/", &right).is_err(), "a refusal closes the connection");
    }
    let mut client = logged_in();
    let deletion = ScramCredentialDeletion::default().with_name(text("ann")).with_mechanism(1);
    let removal = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
    assert_eq!(only(admin.call(0, &removal).results).error_code, 0);
    assert_eq!(client.get("/", &right), wrong);

    secured.broker.stop(Stop::Terminate);
    let log = secured.broker.log();
    assert!(log.contains(r#"user="ann" address=127.0.0.1 action="log in""#), "{log}");
    assert!(["hunter", "battery", "YW5u"].iter().all(|secret| !log.contains(secret)), "{log}");
}

#[test]
fn a_certificate_names_the_user_and_sighup_renews_the_brokers() {
    let secured = filled();
    let (authority, other) = (&secured.authority, Authority::default());
    let from = |host, name| allowance("ann", READ, TOPIC, name).with_host(text(host));
    secured.log_in(ADMIN).add_acls([from("127.0.0.1", "orders"), from("127.0.0.2", "secrets")]);
    let status = |identity, topic: &str| {
        let mut client = Client::with(&secured, authority.client(Some(identity)));
        client.try_get(&format!("/v1/topics/{topic}/messages?key=k"), "").ok().map(|it| it.status)
    };
    assert_eq!(status(authority.issue("ann"), "orders"), Some(200));
    assert_eq!(status(authority.issue("ann"), "secrets"), Some(403));
    assert_eq!(status(authority.issue("*"), "orders"), None);
    assert_eq!(status(other.issue("ann"), "orders"), None);

    let (mut plain, mut reply) = (connect(&secured.broker), Vec::new());
    plain.write_all(b"GET /ready HTTP/1.0\r\n\r\n").unwrap();
    _ = plain.read_to_end(&mut reply);
    assert!(!reply.starts_with(b"HTTP"));

    for (new, old) in other.issue("broker").into_iter().zip(["broker.pem", "broker.key"]) {
        std::fs::copy(new, authority.path(old)).unwrap();
    }
    secured.broker.signal(Signal::SIGHUP);
    let trusting = |it: &Authority| Client::with(&secured, it.client(None)).try_get("/ready", "");
    assert_eq!(wait_for("the new certificate", || trusting(&other).ok()).status, 200);
    assert!(trusting(authority).is_err());
}

#[test]
fn every_route_checks_the_host_whoever_asks() {
    let secured = Secured::with(Options { flags: &["--http-host", "MQ.test"], ..small() });
    let get = |path: &str, host: &str| {
        Client::new(&secured).get(path, &format!("Host: {host}\r\n{}", basic(ADMIN, PASSWORD)))
    };
    for (path, query, ..) in ROUTES {
        let reply = get(&format!("{path}{query}"), "rebound.test");
        assert!(reply.status == 403 && reply.body.contains("--http-host"), "{reply:?}");
    }
    let statuses = ["mq.test:443", "localhost", "192.0.2.1"].map(|host| get("/", host).status);
    assert_eq!(statuses, [200, 200, 403]);
    assert_eq!(get("https://rebound.test/", "localhost").status, 403);
}

#[test]
fn strangers_give_up_their_slots_and_users_keep_theirs() {
    let secured = Secured::with(small());
    let (mut early, password) = (Client::new(&secured), basic(ADMIN, PASSWORD));
    assert_eq!(early.get("/", &password).status, 200);
    let mut idle = Vec::from_iter((0..100).map(|_| connect(&secured.broker)));
    // The start of a handshake earns no more time.
    idle.iter_mut().for_each(|stream| stream.write_all(&[22, 3, 1, 1]).unwrap());

    let start = Instant::now();
    assert_eq!(Client::new(&secured).get("/ready", "").status, 200);
    assert!(start.elapsed() < Duration::from_secs(4), "it has waited for their time to end");
    assert_eq!(early.get("/", &password).status, 200);
    for mut stream in idle {
        let end = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(end, Ok(0) | Err(io::ErrorKind::ConnectionReset)), "{end:?}");
    }
    assert_eq!(early.get("/", &password).status, 200);
}

#[test]
fn tls_and_authentication_each_work_without_the_other() {
    let authority = Authority::default();
    let [certificate, key] = authority.issue("broker").map(|it| &*it.display().to_string().leak());
    let spawn = |flags: Vec<_>| Broker::spawn(Options { flags: flags.leak(), ..small() });

    std::fs::write(authority.path("password"), PASSWORD).unwrap();
    let file = authority.path("password").display().to_string().leak();
    let sasl = "--listen=sasl_plaintext://127.0.0.1:0";
    let broker = spawn(vec![sasl, "--admin", ADMIN, "--admin-password-file", file]);
    request(&broker, "GET /metrics").is_refusal(401, "HTTP Basic");
    let mut stream = connect(&broker);
    write!(stream, "GET /metrics HTTP/1.0\r\n{}\r\n", basic(ADMIN, PASSWORD)).unwrap();
    assert!(io::read_to_string(stream).unwrap().contains("keelmq_topics 0"));

    let broker =
        spawn(vec!["--http", "https://127.0.0.1:0", "--tls-cert", certificate, "--tls-key", key]);
    let reply = Client::new(&Secured { broker, authority }).get("/v1/topics", "");
    assert_eq!(reply.json()["topics"], json!([]));
}
