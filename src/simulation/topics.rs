//! Creating and deleting topics on a disk that fails.

use std::path::{Path, PathBuf};

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{DeleteTopicsRequest, MetadataRequest, TopicName};

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::{Client, STORAGE_ERROR};
use crate::io::sim::{Crash, World};

const THREE_LOGS: &[(&str, &str)] = &[("partition.groups", "3")];

/// A broker with one record in the topic `old`.
fn started() -> (World, Broker, Client) {
    let world = new_world(1);
    let mut broker = Broker::start(&world, 2, tiny_limits()).unwrap();
    let client = Client::connect(&world);
    assert_eq!(client.create(&mut broker, "old", 1, &[]), Some(0));
    assert_eq!(client.produce(&mut broker, "old", b"kept"), Ok(0));
    assert!(broker.stop());
    let (mut broker, client) = restart(&world);
    // By then each shard has measured the free space.
    broker.idle(std::time::Duration::from_millis(1));
    (world, broker, client)
}

fn restart(world: &World) -> (Broker, Client) {
    world.state().disk.failing = None;
    world.crash(Crash::PowerCut);
    let broker = Broker::start(world, 2, tiny_limits()).unwrap();
    assert_eq!(broker.findings, []);
    (broker, Client::connect(world))
}

fn fail(world: &World, filter: impl FnMut(&str, &Path) -> bool + 'static) {
    world.state().disk.failing = Some(Box::new(filter));
}

fn delete(broker: &mut Broker, client: &Client, topic: &str) -> i16 {
    client.send_delete(topic);
    client.reply::<DeleteTopicsRequest>(broker).unwrap().responses[0].error_code
}

fn topics(broker: &mut Broker, client: &Client) -> Vec<String> {
    let all = client.call(broker, &MetadataRequest::default().with_topics(None)).unwrap();
    all.topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect()
}

/// The operations of a creation that succeeds, up to its write of the metadata.
fn steps_before_the_commit() -> Vec<(&'static str, PathBuf)> {
    let (world, mut broker, client) = started();
    world.state().disk.history.clear();
    assert_eq!(client.create(&mut broker, "new", 3, THREE_LOGS), Some(0));
    let mut steps = std::mem::take(&mut world.state().disk.history);
    steps.truncate(steps.iter().position(|step| *step == ("write", layout().metadata())).unwrap());
    steps
}

#[test]
fn a_creation_that_fails_at_any_step_before_the_commit_leaves_nothing_and_stops_nothing() {
    let steps = steps_before_the_commit();
    assert_eq!(steps.last(), Some(&("create", layout().metadata())));
    for (nth, step) in steps.iter().enumerate() {
        let (world, mut broker, client) = started();
        let (files, mut count) = (world.state().disk.files(), 0..);
        fail(&world, move |_, _| count.next() == Some(nth));
        let refusal = client.create(&mut broker, "new", 3, THREE_LOGS);
        assert_eq!(refusal, Some(STORAGE_ERROR), "{step:?}");
        assert_eq!(world.state().disk.files(), files, "{step:?}");
        assert_eq!(topics(&mut broker, &client), ["old"]);

        assert_eq!(delete(&mut broker, &client, "old"), 0, "{step:?}");
        assert_eq!(client.create(&mut broker, "new", 3, THREE_LOGS), Some(0), "{step:?}");
        assert_eq!(client.produce(&mut broker, "new", b"x"), Ok(0));
        let (mut broker, client) = restart(&world);
        assert_eq!(topics(&mut broker, &client), ["new"]);
        assert_eq!(client.read_all(&mut broker, "new", 0).unwrap().end, 1);
    }
}

#[test]
fn a_deletion_succeeds_amid_auto_creations_that_fail() {
    let (world, mut broker, operator) = started();
    fail(&world, |verb, path| verb == "create" && path.starts_with(layout().logs()));
    let missing = MetadataRequestTopic::default().with_name(Some(TopicName("new".into())));
    let request = MetadataRequest::default().with_topics(Some(vec![missing]));
    let producers = [(); 8].map(|()| Client::connect(&world));
    for producer in &producers {
        (0..10).for_each(|_| producer.send(&request));
    }
    assert!(broker.run_until(|_| producers.iter().all(Client::has_reply)));
    assert_eq!(delete(&mut broker, &operator, "old"), 0);
    for producer in &producers {
        let reply = producer.reply::<MetadataRequest>(&mut broker).unwrap();
        assert_eq!(reply.topics[0].error_code, STORAGE_ERROR);
    }
}

#[test]
fn a_deletion_that_cannot_open_the_metadata_harms_nothing_and_can_be_repeated() {
    let (world, mut broker, client) = started();
    fail(&world, |_, path| path == layout().metadata());
    assert_eq!(delete(&mut broker, &client, "old"), STORAGE_ERROR);
    assert_eq!(client.read_all(&mut broker, "old", 0).unwrap().records, [(0, b"kept".into())]);
    world.state().disk.failing = None;
    assert_eq!(delete(&mut broker, &client, "old"), 0);
    let (mut broker, client) = restart(&world);
    assert!(topics(&mut broker, &client).is_empty());
}

#[test]
fn after_a_failed_write_or_sync_of_the_metadata_no_topic_changes_until_the_next_start() {
    for failing in ["write", "sync"] {
        let (world, mut broker, client) = started();
        fail(&world, move |verb, path| verb == failing && path == layout().metadata());
        assert_eq!(client.create(&mut broker, "new", 1, &[]), Some(STORAGE_ERROR));
        world.state().disk.failing = None;
        assert_eq!(client.create(&mut broker, "other", 1, &[]), Some(STORAGE_ERROR));
        assert_eq!(delete(&mut broker, &client, "old"), STORAGE_ERROR);
        assert_eq!(client.produce(&mut broker, "old", b"more"), Ok(1));

        // The unsynced record survives this, and its log must be there.
        world.crash(Crash::Kill);
        let mut broker = Broker::start(&world, 2, tiny_limits()).unwrap();
        assert_eq!(broker.findings, []);
        let client = Client::connect(&world);
        assert_eq!(delete(&mut broker, &client, "old"), 0);
        assert_eq!(client.produce(&mut broker, "new", b"x").is_ok(), failing == "sync");
    }
}
