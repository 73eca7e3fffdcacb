//! Metadata: which topics are listed or created, and the identities that it reports.

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use uuid::Uuid;

use crate::code;
use crate::common::batch::Batch;
use crate::common::requests::*;
use crate::common::{Broker, Options, Stop, Topic, unique_name};

#[test]
fn an_empty_list_means_all_topics_in_version_0_and_none_later_where_null_means_all() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let mut names = |version, topics| {
        let response = client.call(version, &MetadataRequest::default().with_topics(topics));
        response.topics.into_iter().map(|topic| topic.name.unwrap().to_string()).collect::<Vec<_>>()
    };
    assert!(names(0, Some(vec![])).contains(&topic.name));
    for version in 1..=METADATA {
        assert!(names(version, Some(vec![])).is_empty());
        assert!(names(version, None).contains(&topic.name));
    }
}

#[test]
fn a_missing_topic_is_created_only_when_the_request_allows() {
    let broker = Broker::start();
    let mut client = broker.connect();
    // Before version 4 a request cannot say, and that allows it.
    for version in [0, 3, 4, METADATA] {
        let name = unique_name();
        for _ in 0..2 {
            assert_eq!(client.describe(&name).error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        }
        client.call(version, &metadata_request(&name, true));
        broker.settle(|| client.describe(&name).error_code == code::NONE);
        assert!(!client.describe(&name).partitions.is_empty());
    }
}

#[test]
fn clients_that_create_a_topic_at_once_get_the_same_one() {
    let broker = Broker::start();
    let name = unique_name();
    let mut clients: Vec<_> = (0..8).map(|_| broker.connect()).collect();
    let request = metadata_request(&name, true);
    let pending: Vec<_> =
        clients.iter_mut().map(|client| client.send(METADATA, &request)).collect();
    let answers: Vec<_> =
        clients.iter_mut().zip(pending).map(|(client, p)| only(client.receive(p).topics)).collect();

    broker.settle(|| clients[0].describe(&name).error_code == code::NONE);
    let id = clients[0].describe(&name).topic_id;
    for answer in answers {
        assert!(answer.error_code != code::NONE || answer.topic_id == id, "{answer:?}");
        assert_ne!(answer.error_code, code::TOPIC_ALREADY_EXISTS);
    }
}

#[test]
fn a_topic_can_be_looked_up_by_id() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut client = broker.connect();
    let mut look_up = |id| {
        let by_id = MetadataRequestTopic::default().with_topic_id(id).with_name(None);
        let request = MetadataRequest::default().with_topics(Some(vec![by_id]));
        only(client.call(METADATA, &request).topics)
    };
    assert_eq!(look_up(topic.id).name, Some(text(&topic.name)));
    assert_eq!(look_up(Uuid::new_v4()).error_code, code::UNKNOWN_TOPIC_ID);
}

/// Appends a batch, checks that every API reports the same leader epoch, and returns it.
fn agreed_leader_epoch(broker: &Broker, topic: &Topic) -> i32 {
    let mut client = broker.connect();
    let epoch = only(client.describe(&topic.name).partitions).leader_epoch;
    assert!(epoch >= 0);
    let offset = client.append(topic, 0, &Batch::of(1));
    assert_eq!(only(batches(&client.fetch(topic, 0, offset))).leader_epoch, epoch);
    assert_eq!(client.list_offset(topic, 0, LATEST).leader_epoch, epoch);

    for (believed, expected) in [(epoch, code::NONE), (epoch + 1, code::UNKNOWN_LEADER_EPOCH)] {
        let mut fetch = fetch_request(topic, [(0, offset)]);
        fetch.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(fetched(client.call(FETCH, &fetch)).error_code, expected);

        let mut list = list_offsets_request(topic, 0, LATEST);
        list.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(client.call(LIST_OFFSETS, &list).topics[0].partitions[0].error_code, expected);
    }
    epoch
}

#[test]
fn the_leader_epoch_agrees_everywhere_and_never_goes_back() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let mut epochs = vec![agreed_leader_epoch(&broker, &topic)];
    for how in [Stop::Terminate, Stop::Kill] {
        broker.restart(how);
        epochs.push(agreed_leader_epoch(&broker, &topic));
    }
    assert!(epochs.is_sorted(), "{epochs:?}");
    let stored = batches(&broker.connect().fetch(&topic, 0, 0));
    assert!(stored.iter().map(|batch| batch.leader_epoch).eq(epochs));
}

#[test]
fn the_cluster_and_its_topics_keep_their_ids_across_restarts() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.topic(1);
    let ids = |broker: &Broker| {
        let response = broker.connect().call(METADATA, &metadata_request(&topic.name, false));
        (response.cluster_id.unwrap(), only(response.topics).topic_id)
    };
    let before = ids(&broker);
    for how in [Stop::Kill, Stop::Terminate] {
        broker.restart(how);
        assert_eq!(ids(&broker), before);
    }
}

#[test]
fn a_topic_of_no_given_size_gets_the_brokers_default_partitions() {
    let broker =
        Broker::spawn(Options { flags: &["--default-partitions", "4"], ..Options::default() });
    let mut client = broker.connect();
    let asked_for = only(client.call(METADATA, &metadata_request("asked-for", true)).topics);
    assert_eq!(asked_for.partitions.len(), 4);
    assert_eq!(client.create_topic(new_topic("unsized", -1, &[])).num_partitions, 4);
    assert_eq!(client.create_topic(new_topic("sized", 2, &[])).num_partitions, 2);
}

#[test]
fn a_broker_can_be_told_to_create_no_topic_that_is_only_asked_for() {
    let broker = Broker::spawn(Options { flags: &["--no-auto-create"], ..Options::default() });
    let mut client = broker.connect();
    for version in [0, METADATA] {
        let topic = only(client.call(version, &metadata_request("missing", true)).topics);
        assert_eq!(topic.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
    }
    assert_eq!(client.create_topic(new_topic("missing", 1, &[])).error_code, code::NONE);
}
