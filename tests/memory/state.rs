//! Fills a broker with what its replies grow with, all under the longest names.

use kafka_protocol::messages::*;

use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::security::acl::{ALL, CLUSTER, CLUSTER_NAME, GROUP, TOPIC, TRANSACTIONAL_ID};
use crate::common::security::{ADMIN, Secured, allowance, upsertion};
use crate::common::{Connection, Topic};
use crate::{one, with};

pub const TOPICS: usize = 1500;
pub const WIDTH: i32 = 4000;
pub const GROUPS: usize = 1500;
pub const TRANSACTIONS: usize = 1500;
pub const MESSAGE_BYTES: usize = 1_000_000;

pub struct Stored {
    pub wide: Topic,
    /// Its messages are large, and have one key.
    pub large: Topic,
    /// The one member of the group `classic`.
    pub member: JoinGroupResponse,
}

pub fn topic_name(number: usize) -> String {
    format!("{number:0249}")
}

/// Of a group, a transactional id or a resource in an ACL.
pub fn long_name(number: usize) -> String {
    format!("{number:0512}")
}

pub fn fill(secured: &Secured) -> Stored {
    let admin = &mut secured.log_in(ADMIN);
    admin.add_acls([TOPIC, GROUP, TRANSACTIONAL_ID].map(|kind| allowance("*", ALL, kind, "*")));
    admin.add_acls([allowance("*", ALL, CLUSTER, CLUSTER_NAME)]);
    add_access(admin);
    let (wide, large) = (secured.topic("wide", WIDTH), secured.topic("large", 1));
    let topics = (0..TOPICS).map(|it| new_topic(&topic_name(it), 1, &[])).collect();
    let created = admin.call(CREATE_TOPICS, &with!(CreateTopicsRequest { topics: topics }));
    assert!(created.topics.iter().all(|it| it.error_code == 0));
    for _ in 0..12 {
        let record = Record { key: Some(b"key".into()), ..Record::new(vec![b'x'; MESSAGE_BYTES]) };
        admin.append(&large, 0, &Batch::new([record]));
    }
    for _ in 0..1000 {
        let producer = admin.init_producer();
        admin.append(&wide, 0, &Batch::of(1).by(producer));
    }
    for key_type in 0..2 {
        admin.call(3, &with!(FindCoordinatorRequest { key_type: key_type }));
    }
    for id in (0..TRANSACTIONS).map(|it| Some(text(&long_name(it)))) {
        let request = with!(InitProducerIdRequest { transactional_id: id });
        assert_eq!(admin.call(4, &request.with_transaction_timeout_ms(TIMEOUT_MS)).error_code, 0);
    }
    Stored { member: add_groups(admin), wide, large }
}

fn add_access(admin: &mut Connection) {
    let user = |number: usize| format!("{number:0255}");
    for numbers in [0..2000, 2000..4000] {
        admin.add_acls(numbers.map(|it| allowance(&user(it), ALL, TOPIC, &long_name(it))));
    }
    let first = upsertion("");
    let upsertions = (0..2000).map(|it| first.clone().with_name(text(&user(it)))).collect();
    let made = admin.call(0, &with!(AlterUserScramCredentialsRequest { upsertions: upsertions }));
    assert!(made.results.iter().all(|it| it.error_code == 0));
    for numbers in [0..1000, 1000..2000] {
        let entries = numbers.map(user).map(|name| {
            quota(
                &[("user", Some(&name)), ("client-id", Some(&name))],
                "request_percentage",
                Some(1.0),
            )
        });
        let set = admin.call(1, &with!(AlterClientQuotasRequest { entries: entries.collect() }));
        assert!(set.entries.iter().all(|it| it.error_code == 0));
    }
}

#[rustfmt::skip]
pub fn commit(group: &str, partitions: i32, metadata: &str) -> OffsetCommitRequest {
    let partitions = (0..partitions).map(|index| with!(offset_commit_request::OffsetCommitRequestPartition { partition_index: index, committed_metadata: Some(text(metadata)) }));
    with!(OffsetCommitRequest { group_id: text(group), topics: one!(offset_commit_request::OffsetCommitRequestTopic { name: text("wide"), partitions: partitions.collect() }) })
}

#[rustfmt::skip]
pub fn join(member_id: &str) -> JoinGroupRequest {
    let protocols = one!(join_group_request::JoinGroupRequestProtocol { name: text("range"), metadata: vec![0; MESSAGE_BYTES].into() });
    with!(JoinGroupRequest { group_id: text("classic"), member_id: text(member_id), session_timeout_ms: 1_800_000, rebalance_timeout_ms: TIMEOUT_MS, protocol_type: text("other"), protocols: protocols })
}

#[rustfmt::skip]
pub fn consumer_heartbeat() -> ConsumerGroupHeartbeatRequest {
    with!(ConsumerGroupHeartbeatRequest { group_id: text("consumer"), member_id: text("m"), rebalance_timeout_ms: TIMEOUT_MS, subscribed_topic_names: Some(vec![text("wide")]) })
}

#[rustfmt::skip]
fn add_groups(admin: &mut Connection) -> JoinGroupResponse {
    let member = admin.call(3, &join(""));
    let assignments = one!(sync_group_request::SyncGroupRequestAssignment { member_id: member.member_id.clone(), assignment: vec![0; MESSAGE_BYTES].into() });
    let sync = with!(SyncGroupRequest { group_id: text("classic"), generation_id: member.generation_id, member_id: member.member_id.clone(), assignments: assignments });
    assert_eq!(admin.call(3, &sync).error_code, 0);
    assert_eq!(admin.call(1, &consumer_heartbeat()).error_code, 0);
    let small = (0..GROUPS).map(|it| commit(&long_name(it), 1, ""));
    for request in [commit("offsets", 400, &"m".repeat(4096))].into_iter().chain(small) {
        assert_eq!(admin.call(8, &request).topics[0].partitions[0].error_code, 0);
    }
    member
}
