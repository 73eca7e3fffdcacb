//! Members of one KIP-848 group on the first topic. Each resumes from the group's offsets, and commits
//! what it has read.

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::protocol::StrBytes;
use keelmq_history::{Bookmark, Event};

use super::connection::Connection;
use super::context::Partition;
use super::readers::advance;
use crate::simulation::client::name;
use keelmq_history::Topic;

use kafka_protocol::messages::*;

pub const GROUP: &str = "readers";

pub async fn run(mut connection: Connection) {
    let topic = Rc::clone(&connection.context.topics.borrow()[0]);
    let joining = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(GROUP.into()))
        .with_member_id(connection.context.number().to_string().into())
        .with_rebalance_timeout_ms(5_000)
        .with_subscribed_topic_names(Some(vec![name(&topic.topic)]))
        .with_topic_partitions(Some(Vec::new()));
    let mut beat = joining.clone();
    while connection.context.goes_on().await {
        if connection.context.one_in(40) {
            connection.call(&beat.with_member_epoch(-1)).await;
            beat = joining.clone();
        }
        match connection.call_until_final(&beat, |it| it.error_code).await {
            Ok(response) => accept(response, &mut beat),
            Err(Code::FencedMemberEpoch | Code::UnknownMemberId) => beat = joining.clone(),
            Err(code) => return connection.context.fail(format!("a heartbeat got {code:?}")),
        }
        let owned = beat.topic_partitions.iter().flatten().flat_map(|it| it.partitions.clone());
        let owned = Vec::from_iter(owned);
        read(&mut connection, &topic, &owned, (&beat.member_id, beat.member_epoch)).await;
    }
}

/// `member` is an id, with an epoch or a generation.
pub async fn read(
    connection: &mut Connection,
    topic: &Rc<Topic>,
    owned: &[i32],
    member: (&StrBytes, i32),
) {
    for &index in owned {
        let partition = Partition { topic: Rc::clone(topic), index };
        let from = fetch_committed(connection, GROUP, &partition).await.max(0);
        if let Some(next) =
            advance(connection, &partition, from, true).await.filter(|&it| it > from)
        {
            commit(connection, member, &partition, next).await;
        }
    }
}

fn accept(response: ConsumerGroupHeartbeatResponse, beat: &mut ConsumerGroupHeartbeatRequest) {
    beat.member_epoch = response.member_epoch;
    if let Some(assignment) = response.assignment {
        let owned = assignment.topic_partitions.into_iter();
        let owned = owned.map(|it| {
            TopicPartitions::default().with_topic_id(it.topic_id).with_partitions(it.partitions)
        });
        beat.topic_partitions = Some(owned.collect());
    }
}

async fn commit(
    connection: &mut Connection,
    (member_id, epoch): (&StrBytes, i32),
    at: &Partition,
    offset: i64,
) {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(at.index)
        .with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default()
        .with_name(name(at.name()))
        .with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(GROUP.into()))
        .with_member_id(member_id.clone())
        .with_generation_id_or_member_epoch(epoch)
        .with_topics(vec![topic]);
    let (id, place) =
        (connection.context.number(), Bookmark(GROUP.into(), at.name().into(), at.index));
    connection.context.note(Event::Mark { id, place, offset, transaction: None });
    match connection
        .call(&request)
        .await
        .and_then(|it| connection.outcome(it.topics[0].partitions[0].error_code))
    {
        Some(Ok(())) => connection.context.note(Event::Marked { id }),
        None | Some(Err(Code::StaleMemberEpoch | Code::UnknownMemberId)) => {}
        Some(Err(Code::IllegalGeneration | Code::RebalanceInProgress)) => {}
        // The member has expired, and its group had nothing else.
        Some(Err(Code::GroupIdNotFound)) => {}
        Some(Err(code)) => connection.note_unexpected("OffsetCommit", at, code),
    }
}

pub async fn fetch_committed(
    connection: &mut Connection,
    group: &'static str,
    at: &Partition,
) -> i64 {
    let topic = OffsetFetchRequestTopic::default()
        .with_name(name(at.name()))
        .with_partition_indexes(vec![at.index]);
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(group.into()))
        .with_topics(Some(vec![topic]));
    let since = connection.context.moment();
    let response = connection.call_until_final(&request, |it| it.error_code).await.unwrap();
    let offset = response.topics[0].partitions[0].committed_offset;
    let place = Bookmark(group.into(), at.name().into(), at.index);
    connection.context.note(Event::Recall { since, place, offset });
    offset
}
