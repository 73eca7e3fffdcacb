//! TLS: carrying requests, naming users, and reading certificates again.

use std::fs;

use kafka_protocol::messages::{ApiVersionsRequest, MetadataRequest};
use nix::sys::signal::Signal;

use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::security::*;
use crate::common::{Connection, Options, wait_for};
use crate::{WIDE, code};

fn is_served(mut client: Connection) -> bool {
    let (frame, pending) = client.frame(0, &ApiVersionsRequest::default());
    client.write(&frame).and_then(|()| client.try_receive(pending)).is_ok()
}

#[test]
fn pipelined_requests_of_any_size_pass_whole_also_while_the_connection_changes_shards() {
    let secured = Secured::start();
    let (topic, mut client) = (secured.topic("t", WIDE), secured.log_in(ADMIN));
    let sizes = [1, 100, 4000, 16_300, 16_384, 1, 40_000, 1, 1, 900_000];
    // Each partition is on another shard, and draws the connection there.
    for partition in 0..3 {
        let records = Vec::from_iter((0..4).flat_map(|_| sizes).map(|bytes| {
            Record::new(Vec::from_iter((0..bytes).map(|at: usize| (at % 251) as u8)))
        }));
        let (frames, pending): (Vec<_>, Vec<_>) = (records.iter())
            .map(|it| produce_request(&topic, [(partition, Batch::new([it.clone()]).encode())]))
            .map(|request| client.frame(PRODUCE, &request))
            .unzip();
        client.write(&frames.concat()).unwrap();
        let offsets = pending.into_iter().map(|it| produced(client.receive(it)).base_offset);
        assert!(offsets.eq(0..records.len() as i64));
        assert!(client.read_all(&topic, partition) == Vec::from_iter((0..).zip(records)));
    }
}

#[test]
fn a_certificate_names_the_user_and_without_one_there_is_none() {
    let secured = Secured::with(Options::shards(1));
    let (authority, mut admin) = (&secured.authority, secured.log_in(ADMIN));
    ["ann", "ANONYMOUS"].into_iter().for_each(|user| _ = secured.topic(user, 1));
    admin.add_acls(["ann", "ANONYMOUS"].map(|user| allowance(user, acl::READ, acl::TOPIC, user)));
    let showing = |scheme, identity| {
        Connection::open(secured.address(scheme)).with_tls(authority.client(identity))
    };
    for (mut client, user) in [
        (showing("mtls", Some(authority.issue("ann"))), "ann"),
        (showing("ssl", Some(authority.issue("ann"))), "ANONYMOUS"),
        (secured.broker.connect(), "ANONYMOUS"),
    ] {
        let seen = client.call(METADATA, &MetadataRequest::default().with_topics(None)).topics;
        assert_eq!(only(seen).name, Some(text(user)));
        assert_eq!(client.delete_topic(user), code::TOPIC_AUTHORIZATION_FAILED);
    }
    let stranger = Authority::default();
    for identity in [None, Some(stranger.issue("ann")), Some(authority.issue("*"))] {
        assert!(!is_served(showing("mtls", identity)));
    }
    assert!(!is_served(Connection::open(secured.address("ssl"))));
}

#[test]
fn sighup_takes_new_certificates_and_keeps_the_old_over_bad_ones() {
    let (secured, next) = (Secured::with(Options::shards(1)), Authority::default());
    let (mut early, [certificate, key]) = (secured.log_in(ADMIN), next.issue("broker"));
    let reload = |expected: &str| {
        secured.broker.signal(Signal::SIGHUP);
        wait_for(expected, || secured.broker.log().contains(expected).then_some(()));
        let trusting =
            |it: &Authority| Connection::open(secured.address("ssl")).with_tls(it.client(None));
        [&secured.authority, &next].map(|authority| is_served(trusting(authority)))
    };
    fs::copy(certificate, secured.authority.path("broker.pem")).unwrap();
    assert_eq!(reload("it is not the key of"), [true, false]);
    let saved_on_windows =
        format!("\u{feff}{}", fs::read_to_string(key).unwrap().replace('\n', "\r\n"));
    fs::write(secured.authority.path("broker.key"), saved_on_windows).unwrap();
    assert_eq!(reload("have been read again"), [false, true]);
    assert_eq!(early.create_topic(new_topic("t", 1, &[])).error_code, 0);
}

#[test]
fn a_client_that_ends_its_session_gets_its_replies_and_is_closed() {
    let secured = Secured::with(Options::shards(1));
    let (topic, mut client) = (secured.topic("t", 1), secured.log_in(ADMIN));
    client.append(&topic, 0, &Batch::of(1));
    let pending = client.send(PRODUCE, &produce_request(&topic, [(0, Batch::of(1).encode())]));
    client.say_goodbye();
    assert_eq!(produced(client.receive(pending)).base_offset, 1);
    assert!(client.closes());
}
