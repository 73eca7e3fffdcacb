//! Consumer groups and their offsets, in every version. Time-outs are tested in `src/coordinator/group`.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use crate::code;
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, unique_name, wait_for};
use crate::versions::versions;

const OUTSIDER: (&str, i32) = ("", -1);
/// Read, delete, describe, and describe and alter settings.
const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

/// A connection to a group's coordinator, once that is ready.
struct Client {
    connection: Connection,
    group: GroupId,
}

impl Client {
    fn new(broker: &Broker, group: &str) -> Self {
        let mut client = Self { connection: broker.connect(), group: text(group) };
        wait_for("the coordinator", || {
            client.connection.call(0, &FindCoordinatorRequest::default().with_key(text(group)));
            (client.connection.call(7, &client.fetch_request()).error_code == 0).then_some(())
        });
        client
    }

    fn fetch_request(&self) -> OffsetFetchRequest {
        OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None)
    }

    /// Each committed partition's number, offset and metadata.
    fn offsets(&mut self) -> Vec<(i32, i64, String)> {
        let topics = self.connection.call(7, &self.fetch_request()).topics;
        let partitions = topics.into_iter().flat_map(|topic| topic.partitions);
        partitions
            .map(|it| (it.partition_index, it.committed_offset, it.metadata.unwrap().to_string()))
            .collect()
    }

    fn commit(
        &mut self,
        version: i16,
        (member, generation): (&str, i32),
        topic: &Topic,
        (index, offset, metadata): (i32, i64, &str),
    ) -> i16 {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_metadata(Some(text(metadata)));
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        only(only(self.connection.call(version, &request).topics).partitions).error_code
    }

    fn join_request(&self, member: &str, topic: &Topic) -> JoinGroupRequest {
        // The consumer protocol's version, one topic, and null user data.
        let length = (topic.name.len() as u16).to_be_bytes();
        let metadata =
            [&[0, 0, 0, 0, 0, 1][..], &length, topic.name.as_bytes(), &[0xff; 4]].concat();
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(text(member))
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name(text("range"))
                    .with_metadata(metadata.into()),
            ])
    }

    fn sync_request(&self, joined: &JoinGroupResponse) -> SyncGroupRequest {
        let assignments = joined.members.iter().map(|it| {
            SyncGroupRequestAssignment::default()
                .with_member_id(it.member_id.clone())
                .with_assignment(assignment_of(&it.member_id))
        });
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(joined.member_id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect())
    }

    /// Becomes the group's only member, with this version of each request or the nearest below.
    fn join_alone(&mut self, version: i16, topic: &Topic) -> JoinGroupResponse {
        let mut joined = self.connection.call(version, &self.join_request("", topic));
        if version >= 4 {
            assert_eq!(joined.error_code, code::MEMBER_ID_REQUIRED);
            joined = self.connection.call(version, &self.join_request(&joined.member_id, topic));
        }
        assert_eq!(
            (joined.error_code, &joined.leader, joined.members.len()),
            (0, &joined.member_id, 1)
        );
        let synced = self.connection.call(version.min(5), &self.sync_request(&joined));
        assert_eq!((synced.error_code, synced.assignment), (0, assignment_of(&joined.member_id)));
        joined
    }

    fn heartbeat(&mut self, version: i16, (member, generation): (&str, i32)) -> i16 {
        let request = HeartbeatRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(text(member));
        self.connection.call(version, &request.with_generation_id(generation)).error_code
    }

    fn delete(&mut self, version: i16) -> i16 {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        only(self.connection.call(version, &request).results).error_code
    }

    fn delete_offset(&mut self, topic: &Topic) -> i16 {
        let topic = OffsetDeleteRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(vec![OffsetDeleteRequestPartition::default()]);
        let request = OffsetDeleteRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(vec![topic]);
        only(only(self.connection.call(0, &request).topics).partitions).error_code
    }
}

/// Bytes that are no consumer's assignment, and differ for each member.
fn assignment_of(member: &str) -> Bytes {
    [&[0xff, 0], member.as_bytes()].concat().into()
}

#[test]
fn a_member_joins_is_described_and_leaves_in_every_version() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    for version in versions(ApiKey::JoinGroup) {
        let mut client = Client::new(&broker, &unique_name());
        let at_most = |api| version.min(*versions(api).end());
        let JoinGroupResponse { member_id: id, generation_id, .. } =
            client.join_alone(version, &topic);
        let beats =
            [(id.as_str(), generation_id), (&id, generation_id + 1), ("nobody", generation_id)];
        let codes = beats.map(|who| client.heartbeat(at_most(ApiKey::Heartbeat), who));
        assert_eq!(codes, [0, code::ILLEGAL_GENERATION, code::UNKNOWN_MEMBER_ID]);
        assert_eq!(client.delete(at_most(ApiKey::DeleteGroups)), code::NON_EMPTY_GROUP);

        let request = DescribeGroupsRequest::default().with_groups(vec![client.group.clone()]);
        let request = request.with_include_authorized_operations(version > 3);
        let group = only(client.connection.call(at_most(ApiKey::DescribeGroups), &request).groups);
        assert_eq!(
            group.authorized_operations,
            if version > 3 { GROUP_OPERATIONS } else { i32::MIN }
        );
        assert_eq!((group.group_state.as_str(), group.protocol_data.as_str()), ("Stable", "range"));
        assert_eq!(only(group.members).member_assignment, assignment_of(&id));
        let listed =
            client.connection.call(at_most(ApiKey::ListGroups), &ListGroupsRequest::default());
        assert!(
            listed
                .groups
                .iter()
                .any(|it| it.group_id == client.group && *it.protocol_type == *"consumer")
        );

        let request = LeaveGroupRequest::default().with_group_id(client.group.clone());
        let request = match version {
            ..3 => request.with_member_id(id.clone()),
            3.. => request.with_members(vec![MemberIdentity::default().with_member_id(id.clone())]),
        };
        let left = client.connection.call(at_most(ApiKey::LeaveGroup), &request);
        assert!(left.error_code == 0 && left.members.iter().all(|it| it.error_code == 0));
        assert_eq!(client.heartbeat(0, (&id, generation_id)), code::UNKNOWN_MEMBER_ID);
        let codes = [(); 2].map(|()| client.delete(at_most(ApiKey::DeleteGroups)));
        assert_eq!(codes, [0, code::GROUP_ID_NOT_FOUND]);
    }
}

#[test]
fn in_version_0_a_round_waits_for_the_session_and_each_member_gets_its_own_bytes() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(1);
    let [mut first, mut second] = [(); 2].map(|()| Client::new(&broker, &group));
    let alone = first.join_alone(0, &topic);
    let joining = second.connection.send(0, &second.join_request("", &topic));
    wait_for("the round", || {
        (first.heartbeat(0, (&alone.member_id, alone.generation_id)) != 0).then_some(())
    });
    let leader = first.connection.call(0, &first.join_request(&alone.member_id, &topic));
    let follower = second.connection.receive(joining);
    assert_eq!([leader.members.len(), follower.members.len()], [2, 0]);

    let syncing = second.connection.send(0, &second.sync_request(&follower));
    assert_eq!(
        first.connection.call(0, &first.sync_request(&leader)).assignment,
        assignment_of(&leader.member_id)
    );
    assert_eq!(second.connection.receive(syncing).assignment, assignment_of(&follower.member_id));
}

#[test]
fn an_offset_comes_back_with_its_metadata_in_every_version() {
    let broker = Broker::start();
    let (topic, mut client) = (broker.topic(2), Client::new(&broker, &unique_name()));
    for version in versions(ApiKey::OffsetCommit) {
        assert_eq!(client.commit(version, OUTSIDER, &topic, (1, version.into(), "nöte")), 0);
        assert_eq!(client.offsets(), [(1, version.into(), "nöte".into())]);
    }
}

#[test]
fn a_commit_that_is_refused_changes_nothing() {
    let broker = Broker::start();
    let (topic, mut client) = (broker.topic(1), Client::new(&broker, &unique_name()));
    let joined = client.join_alone(3, &topic);
    let (id, generation, long) =
        (joined.member_id.as_str(), joined.generation_id, "m".repeat(4097));
    for (who, offset, expected) in [
        ((id, generation), (0, 1, ""), code::NONE),
        ((id, generation + 1), (0, 2, ""), code::ILLEGAL_GENERATION),
        (("nobody", generation), (0, 2, ""), code::UNKNOWN_MEMBER_ID),
        (OUTSIDER, (0, 2, ""), code::UNKNOWN_MEMBER_ID),
        ((id, generation), (0, 2, &long), code::OFFSET_METADATA_TOO_LARGE),
        ((id, generation), (1, 2, ""), code::UNKNOWN_TOPIC_OR_PARTITION),
    ] {
        assert_eq!(client.commit(8, who, &topic, offset), expected);
        assert_eq!(client.offsets(), [(0, 1, String::new())]);
    }
}

#[test]
fn an_offset_can_be_deleted_unless_a_member_reads_its_topic() {
    let broker = Broker::start();
    let ([read, other], mut client) =
        ([broker.topic(1), broker.topic(1)], Client::new(&broker, &unique_name()));
    assert_eq!([&read, &other].map(|it| client.commit(8, OUTSIDER, it, (0, 5, &it.name))), [0, 0]);
    client.join_alone(3, &read);
    assert_eq!(
        [&read, &other].map(|it| client.delete_offset(it)),
        [code::GROUP_SUBSCRIBED_TO_TOPIC, 0]
    );
    assert_eq!(client.offsets(), [(0, 5, read.name)]);
}

#[test]
fn a_topic_that_is_created_again_has_no_offsets() {
    let broker = Broker::start();
    let (topic, mut client) = (broker.topic(1), Client::new(&broker, &unique_name()));
    assert_eq!(client.commit(8, OUTSIDER, &topic, (0, 5, "")), 0);
    assert_eq!(client.connection.delete_topic(&topic.name), 0);
    broker.settle(|| client.connection.describe(&topic.name).error_code != 0);
    assert_ne!(broker.create_topic(&topic.name, 1, &[]).id, topic.id);
    broker.settle(|| client.offsets().is_empty());
}

#[test]
fn a_member_of_the_consumer_protocol_is_assigned_and_fenced_in_every_version() {
    let broker = Broker::start();
    let topic = broker.topic(3);
    for version in versions(ApiKey::ConsumerGroupHeartbeat) {
        let mut client = Client::new(&broker, &unique_name());
        let beat = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(client.group.clone())
            .with_member_id(text("m"));
        let join =
            beat.clone().with_rebalance_timeout_ms(60_000).with_topic_partitions(Some(Vec::new()));
        let join = join.with_subscribed_topic_names(Some(vec![text(&topic.name)]));
        let (epoch, mut partitions) = wait_for("an assignment", || {
            let response = client.connection.call(version, &join);
            Some((response.member_epoch, response.assignment?.topic_partitions.pop()?.partitions))
        });
        partitions.sort_unstable();
        assert_eq!(partitions, [0, 1, 2]);

        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![client.group.clone()]);
        let request = request.with_include_authorized_operations(true);
        let group = only(client.connection.call(version, &request).groups);
        assert_eq!(group.authorized_operations, GROUP_OPERATIONS);
        assert_eq!(
            (group.group_state.as_str(), group.assignor_name.as_str()),
            ("Stable", "uniform")
        );
        assert_eq!(
            only(only(group.members).assignment.topic_partitions).topic_name.as_str(),
            topic.name
        );

        let codes = [epoch, epoch + 1].map(|it| client.commit(9, ("m", it), &topic, (0, 1, "")));
        assert_eq!(codes, [0, code::STALE_MEMBER_EPOCH]);
        let codes = [epoch, epoch + 1, -1, epoch].map(|it| {
            client.connection.call(version, &beat.clone().with_member_epoch(it)).error_code
        });
        assert_eq!(codes, [0, code::FENCED_MEMBER_EPOCH, 0, code::UNKNOWN_MEMBER_ID]);
    }
}

#[test]
fn a_commit_of_several_batches_survives_a_kill_and_a_longer_name_is_refused() {
    let (mut broker, name) = (Broker::spawn(Options::shards(1)), "g".repeat(512));
    let (topic, mut client) = (broker.topic(3000), Client::new(&broker, &name));
    let partitions =
        (0..3000).map(|it| OffsetCommitRequestPartition::default().with_partition_index(it));
    let offsets = OffsetCommitRequestTopic::default()
        .with_name(text(&topic.name))
        .with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default().with_topics(vec![offsets]);
    let codes = [name.clone(), name.clone() + "g"].map(|it| {
        only(client.connection.call(8, &request.clone().with_group_id(text(&it))).topics).partitions
            [0]
        .error_code
    });
    assert_eq!(codes, [0, code::INVALID_GROUP_ID]);
    broker.restart(Stop::Kill);
    assert_eq!(Client::new(&broker, &name).offsets().len(), 3000);
}

#[test]
fn a_restart_loses_no_offset_and_disturbs_no_member() {
    let mut broker = Broker::spawn(Options::default());
    let (topic, mut client) = (broker.topic(1), Client::new(&broker, "g"));
    let joined = client.join_alone(9, &topic);
    let member = (joined.member_id.as_str(), joined.generation_id);
    for (offset, how, shards) in [(1, Stop::Kill, 1), (2, Stop::Terminate, 2)] {
        assert_eq!(client.commit(9, member, &topic, (0, offset, "m")), 0);
        broker.stop(how);
        broker.resume(Options::shards(shards));
        client = Client::new(&broker, "g");
        assert_eq!(
            (client.offsets(), client.heartbeat(4, member)),
            (vec![(0, offset, "m".into())], 0)
        );
    }
    let all = client.connection.call(METADATA, &MetadataRequest::default().with_topics(None));
    assert_eq!(all.topics.len(), 1, "the groups' topic is hidden");
}
