//! Every advertised API and every HTTP route, at its largest and from many connections at once, stays within
//! `--memory`, on a broker that is already full of topics, groups, users and ACLs.
//!
//! This program is also the broker, so that it runs under a counting [`allocator`]. An API or a route that
//! is not in the tables of [`largest`] fails the test.

#[path = "../common/mod.rs"]
pub mod common;

mod allocator;
mod largest;
mod state;

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, thread};

use kafka_protocol::messages::ApiVersionsRequest;
use rustls::{ClientConnection, StreamOwned};

use self::allocator::{SOCKET_VARIABLE, live_and_peak_bytes};
use self::common::Options;
use self::common::security::{ADMIN, Secured};

const SHARDS: usize = 4;
/// The least that four shards start with, where there is TLS.
const MEMORY: &str = "80MiB";
/// What that leaves for the heap. The program takes 8 MiB, and each page pool keeps 2.
const MAX_HEAP_BYTES: usize = (80 - 8 - 2 * SHARDS) << 20;
const CONNECTIONS: usize = 32;
/// Clients leave their replies untaken for this long, so that those pile up.
const DELAY: Duration = Duration::from_millis(100);

fn main() -> ExitCode {
    if env::args().nth(1).as_deref() == Some("serve") {
        allocator::serve_peaks();
        return keelmq::cli::main();
    } else if env::var_os(SOCKET_VARIABLE).is_some() {
        check_everything();
        return ExitCode::SUCCESS;
    }
    let (program, directory) = (env::current_exe().unwrap(), tempfile::tempdir().unwrap());
    let status = Command::new(&program)
        .env("KEELMQ_TEST_BINARY", &program)
        .env(SOCKET_VARIABLE, directory.path().join("peak"))
        .status();
    if status.unwrap().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn check_everything() {
    let secured = Secured::with(Options { memory: Some(MEMORY), ..Options::shards(SHARDS) });
    let stored = state::fill(&secured);
    let requests = largest::requests(&stored);
    let advertised = secured.broker.connect().call(0, &ApiVersionsRequest::default()).api_keys;
    assert_eq!(
        BTreeSet::from_iter(requests.iter().map(|it| it.key)),
        advertised.iter().map(|it| it.api_key).collect()
    );
    let tls = secured.authority.client(Some(secured.authority.issue(ADMIN)));
    let get = |path: &str, delay| {
        let stream = TcpStream::connect(secured.broker.http_address()).unwrap();
        let tls = ClientConnection::new(tls.clone(), "localhost".try_into().unwrap()).unwrap();
        let (mut stream, mut response) = (StreamOwned::new(tls, stream), Vec::new());
        write!(stream, "GET {path} HTTP/1.1\r\nConnection: close\r\n\r\n").unwrap();
        thread::sleep(delay);
        stream.read_to_end(&mut response).unwrap();
        String::from_utf8(response).unwrap()
    };
    let (paths, unknown) = (largest::paths(&stored), get("/nothing", Duration::ZERO));
    let listed = unknown.split_once("the paths are ").unwrap().1.split('"').next().unwrap();
    assert_eq!(BTreeSet::from_iter(paths.iter().map(|it| it.0)), listed.split(", ").collect());

    let mut excessive = Vec::new();
    for (route, path) in paths {
        let is_within = from_many_connections(route, || {
            let response = get(&path, DELAY);
            assert!(response.starts_with("HTTP/1.1 200"), "{route}: {response:.300}");
            response.len()
        });
        excessive.extend((!is_within).then(|| route.to_string()));
    }
    for largest::Largest { name, frame, .. } in requests {
        let is_within = from_many_connections(&name, || {
            let mut connection = secured.broker.connect();
            connection.write(&frame).unwrap();
            thread::sleep(DELAY);
            connection.read_frame().unwrap_or_else(|error| panic!("{name}: {error}")).len()
        });
        excessive.extend((!is_within).then_some(name));
    }
    assert!(excessive.is_empty(), "too much memory for {excessive:?}");
}

/// `ask` returns the size of its reply. Returns whether the broker has kept within its memory.
fn from_many_connections(name: &str, ask: impl Fn() -> usize + Sync) -> bool {
    let [before, _] = live_and_peak_bytes();
    let reply_bytes = thread::scope(|scope| {
        let clients = Vec::from_iter((0..CONNECTIONS).map(|_| scope.spawn(&ask)));
        clients.into_iter().map(|client| client.join().unwrap()).max().unwrap()
    });
    let [_, peak] = live_and_peak_bytes();
    let [reply, from, to] = [reply_bytes, before, peak].map(|bytes| bytes >> 10);
    println!("{name:<40} replies of {reply:>5} KiB took the heap from {from} to {to} KiB");
    peak <= MAX_HEAP_BYTES
}
