//! A user at a limit gets an error that names it and loses nothing, and the other users go on.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{ANN, ANONYMOUS};
use crate::format::batch::{BatchBuilder, Codec, Sequence};
use crate::simulation::broker::tiny_limits;
use crate::simulation::client::{Client, batch_request, create_request, name, produce_request};
use crate::simulation::site::{Site, ms, seconds};

const POLICY_VIOLATION: i16 = 44;

/// Whether it was allowed. A refusal has to name `limit`.
#[track_caller]
fn is_allowed(code: i16, message: &Option<StrBytes>, limit: &str) -> bool {
    let names_limit = message.as_ref().is_some_and(|it| it.contains(limit));
    assert!(code == 0 || (code == POLICY_VIOLATION && names_limit), "{code} {message:?}");
    code == 0
}

fn creates(site: &mut Site, client: &Client, topic: &str, partitions: i32) -> bool {
    let result = &site.call(client, &create_request(topic, partitions, [])).topics[0];
    is_allowed(result.error_code, &result.error_message, "max_partitions=")
}

fn widens(site: &mut Site, client: &Client, topic: &str, count: i32) -> bool {
    let topic = CreatePartitionsTopic::default().with_name(name(topic)).with_count(count);
    let request =
        CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(None)]);
    let result = &site.call(client, &request).results[0];
    is_allowed(result.error_code, &result.error_message, "max_partitions=")
}

fn stores(site: &mut Site, client: &Client, topic: &str) -> bool {
    let reply = site.call(client, &produce_request(topic, 0, -1, &[vec![1; 9900]], None));
    let result = &reply.responses[0].partition_responses[0];
    is_allowed(result.error_code, &result.error_message, "max_stored_bytes=")
}

/// How many batches of just under 10 kB the topics take, in turns.
fn fill(site: &mut Site, client: &Client, topics: &[&str]) -> usize {
    topics.iter().cycle().take(100).take_while(|topic| stores(site, client, topic)).count()
}

fn group(name: &'static str) -> GroupId {
    GroupId(name.into())
}

/// By the consumer protocol.
fn joins(site: &mut Site, client: &Client, name: &'static str) -> bool {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(group(name))
        .with_member_id("member".into())
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_names(Some(vec![TopicName("0".into())]))
        .with_topic_partitions(Some(Vec::new()));
    let reply = site.call(client, &request);
    is_allowed(reply.error_code, &reply.error_message, "max_groups")
}

/// Returns the last error code.
fn join_classic(site: &mut Site, client: &Client, name: &'static str) -> i16 {
    const MEMBER_ID_REQUIRED: i16 = 79;
    let request = JoinGroupRequest::default()
        .with_group_id(group(name))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(1000)
        .with_protocol_type("consumer".into())
        .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
    match site.call(client, &request) {
        JoinGroupResponse { error_code: MEMBER_ID_REQUIRED, member_id, .. } => {
            site.call(client, &request.with_member_id(member_id)).error_code
        }
        reply => reply.error_code,
    }
}

#[test]
fn connections_beyond_the_limit_are_closed_until_another_ends() {
    let mut site = Site::new(2, tiny_limits());
    site.set_quota(ANONYMOUS, "max_connections", 3.0);
    for _ in 0..2 {
        let clients = [(); 5].map(|()| site.connect(""));
        assert_eq!(clients.each_ref().map(|it| site.serves(it)), [true, true, true, false, false]);
        // It still counts once when it has moved to the other shard.
        for topic in ["0", "1"] {
            (0..40).for_each(|_| _ = clients[0].produce(&mut site.broker, topic, b"x").unwrap());
        }
        clients[0].close();
        site.pass(ms(10));
        let later = [(); 2].map(|()| site.connect(""));
        assert_eq!(later.each_ref().map(|it| site.serves(it)), [true, false]);
        site = site.cut_power();
    }
    let clients = [(); 2].map(|()| site.connect(""));
    assert!(clients.iter().all(|it| site.serves(it)));
    site.set_quota(ANONYMOUS, "max_connections", 1.0);
    assert!(clients.iter().all(|it| site.serves(it)), "a lower limit closes nothing");
}

#[test]
fn the_retry_of_a_batch_that_has_filled_the_limit_is_acknowledged() {
    let mut site = Site::new(1, tiny_limits());
    site.set_quota(ANN, "max_stored_bytes", 15_000.0);
    let ann = site.log_in("ann");
    assert!(creates(&mut site, &ann, "own", 1));
    let results = [0, 0, 1].map(|base_sequence| {
        let sequence = Sequence { producer_id: 1, producer_epoch: 0, base_sequence };
        let request = produce_request("own", 0, -1, &[vec![1; 9900]], Some(sequence));
        let result = &site.call(&ann, &request).responses[0].partition_responses[0];
        is_allowed(result.error_code, &result.error_message, "max_stored_bytes")
    });
    assert_eq!(results, [true, true, false]);
}

#[test]
fn partitions_count_for_the_topics_creator_until_the_topic_is_deleted() {
    let mut site = Site::new(2, tiny_limits());
    let [ann, bob] = ["ann", "bob"].map(|user| site.log_in(user));
    assert!(creates(&mut site, &ann, "before", 4));
    site.set_quota(ANN, "max_partitions", 10.0);
    assert!(!creates(&mut site, &ann, "a", 7));
    assert!(creates(&mut site, &ann, "a", 5));
    assert!(!widens(&mut site, &ann, "a", 7) && !widens(&mut site, &bob, "a", 7));
    assert!(widens(&mut site, &ann, "a", 6));
    assert!(creates(&mut site, &bob, "b", 20));

    let mut site = site.cut_power();
    let ann = site.log_in("ann");
    assert!(!creates(&mut site, &ann, "c", 1));
    let asked = MetadataRequestTopic::default().with_name(Some(name("c")));
    let automatic = MetadataRequest::default().with_topics(Some(vec![asked]));
    assert_eq!(site.call(&ann, &automatic).topics[0].error_code, POLICY_VIOLATION);
    site.delete_topic("before");
    assert!(!creates(&mut site, &ann, "c", 5) && creates(&mut site, &ann, "c", 4));

    site.set_quota(ANN, "max_partitions", 0.0);
    assert!(stores(&mut site, &ann, "a") && stores(&mut site, &ann, "c"));
}

#[test]
fn the_topics_of_one_request_count_together_and_a_default_limits_each_user() {
    let mut site = Site::new(2, tiny_limits());
    site.set_quota(&[("user", None)], "max_partitions", 5.0);
    for user in ["ann", "bob"] {
        let topics = (0..3).flat_map(|it| create_request(&format!("{user}{it}"), 2, []).topics);
        let (client, request) = (site.log_in(user), CreateTopicsRequest::default());
        let reply = site.call(&client, &request.with_topics(topics.collect()));
        assert!(reply.topics.iter().map(|it| it.error_code).eq([0, 0, POLICY_VIOLATION]));
    }
}

#[test]
fn groups_count_for_their_creator_however_they_are_made_until_they_are_deleted() {
    let mut site = Site::new(2, tiny_limits());
    site.set_quota(ANN, "max_groups", 3.0);
    let ann = site.log_in("ann");
    assert_eq!(site.commit(&ann, "committed", "0", 0), 0);
    assert!(joins(&mut site, &ann, "consumer"));
    assert_eq!(join_classic(&mut site, &ann, "classic"), 0);
    for theirs in ["bob's", "bob's other"] {
        let [ann, bob] = ["ann", "bob"].map(|user| site.log_in(user));
        assert_eq!(site.commit(&ann, "more", "0", 0), POLICY_VIOLATION);
        assert!(!joins(&mut site, &ann, "more"));
        assert_eq!(join_classic(&mut site, &ann, "more"), POLICY_VIOLATION);
        assert_eq!(site.commit(&ann, "committed", "1", 0), 0);
        assert_eq!([&bob, &ann].map(|client| site.commit(client, theirs, "0", 0)), [0, 0]);
        site = site.cut_power();
    }
    let deletion = DeleteGroupsRequest::default().with_groups_names(vec![group("committed")]);
    assert_eq!(site.operate(&deletion).results[0].error_code, 0);
    let mut site = site.cut_power();
    let ann = site.log_in("ann");
    assert_eq!(["more", "most"].map(|it| site.commit(&ann, it, "0", 0)), [0, POLICY_VIOLATION]);
}

#[test]
fn a_group_that_has_only_offsets_of_a_deleted_topic_no_longer_counts() {
    let mut site = Site::new(2, tiny_limits());
    site.set_quota(ANN, "max_groups", 1.0);
    let ann = site.log_in("ann");
    assert_eq!(["a", "b"].map(|it| site.commit(&ann, it, "0", 0)), [0, POLICY_VIOLATION]);
    site.delete_topic("0");
    site.pass(ms(100));
    assert_eq!(site.commit(&ann, "b", "1", 0), 0);
}

#[test]
fn stored_bytes_count_over_all_shards_and_restarts_until_a_topic_is_deleted() {
    let mut site = Site::new(2, tiny_limits());
    site.set_quota(ANN, "max_stored_bytes", 200_000.0);
    let [ann, bob] = ["ann", "bob"].map(|user| site.log_in(user));
    assert!(creates(&mut site, &ann, "a", 1) && creates(&mut site, &ann, "b", 1));
    assert_eq!(fill(&mut site, &ann, &["a", "b"]), 20);
    site.pass(seconds(5));
    assert!(!stores(&mut site, &ann, "a") && !stores(&mut site, &bob, "b"));
    assert!(creates(&mut site, &bob, "c", 1) && stores(&mut site, &bob, "c"));

    let mut site = site.cut_power();
    let ann = site.log_in("ann");
    assert_eq!(fill(&mut site, &ann, &["a", "b"]), 0);
    assert_eq!(ann.read_all(&mut site.broker, "a", 0).unwrap().records.len(), 10);
    site.delete_topic("a");
    site.pass(seconds(2));
    assert_eq!(fill(&mut site, &ann, &["b"]), 10);
    site.set_quota(ANN, "max_stored_bytes", None);
    assert!(stores(&mut site, &ann, "b"));
}

#[test]
fn a_new_limit_counts_what_is_stored_already_and_retention_makes_room() {
    let mut site = Site::new(2, tiny_limits());
    let ann = site.log_in("ann");
    assert_eq!(ann.create(&mut site.broker, "a", 1, &[("retention.ms", "60000")]), Some(0));
    (0..15).for_each(|_| assert!(stores(&mut site, &ann, "a")));
    site.set_quota(&[("user", None)], "max_stored_bytes", 200_000.0);
    assert_eq!(fill(&mut site, &ann, &["a"]), 5);
    site.pass(seconds(50));
    assert!(!stores(&mut site, &ann, "a"));
    site.pass(seconds(50));
    assert_eq!(fill(&mut site, &ann, &["a"]), 20);
}

#[test]
fn batches_that_wait_for_a_slow_disk_count_as_stored() {
    let mut site = Site::new(1, tiny_limits());
    site.set_quota(ANN, "max_stored_bytes", 50_000.0);
    let ann = site.log_in("ann");
    assert!(creates(&mut site, &ann, "a", 1) && stores(&mut site, &ann, "a"));
    site.world.state().disk_is_busy = true;
    for _ in 0..8 {
        ann.send(&produce_request("a", 0, -1, &[vec![1; 9900]], None));
        site.pass(seconds(2));
    }
    site.world.state().disk_is_busy = false;
    site.pass(seconds(1));
    assert_eq!(site.operator.read_all(&mut site.broker, "a", 0).unwrap().records.len(), 5);
}

#[test]
fn a_batch_counts_once_although_the_next_in_its_request_takes_long_to_check() {
    let mut site = Site::new(1, tiny_limits());
    site.set_quota(ANN, "max_stored_bytes", 15_000.0);
    let ann = site.log_in("ann");
    assert!(creates(&mut site, &ann, "a", 1) && creates(&mut site, &ann, "b", 1));
    let (mut builder, mut expanding) = (BatchBuilder::new(Codec::Zstd), Vec::new());
    builder.push(site.world.unix_ms(), None, Some(&vec![0; 600_000]), &[]);
    builder.finish(None, &mut expanding).unwrap();
    let mut request = produce_request("a", 0, -1, &[vec![1; 9900]], None);
    request.topic_data.extend(batch_request("b", 0, -1, expanding).topic_data);
    let topics = site.call(&ann, &request).responses;
    assert_eq!(
        Vec::from_iter(topics.iter().map(|it| it.partition_responses[0].error_code)),
        [0, 0]
    );
}
