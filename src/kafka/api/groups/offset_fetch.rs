//! OffsetFetch, v1 to v9. A partition without a commit has offset -1. Up to v7 a request is about
//! one group, and from v8 about several. Null topics are all that have an offset. A client that asks for
//! stable ones is told to retry while a transaction has staged one.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, OffsetFetchResponse, TopicName};

use super::{
    Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, identity, locate,
    submit,
};
use crate::auth::{Kind, Operation};
use crate::base::budget::Permit;
use crate::base::ids::TopicPartition;
use crate::coordinator::group::{Ask, FetchedOffsets, GroupError, Identity};
use crate::format::group::Committed;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::submitted::{Submitted, answer};
use crate::kafka::targets::visible_name;
use crate::mail::Outcomes;

const FIRST_VERSION_WITH_MANY_GROUPS: i16 = 8;

/// Each group and partition is answered once, or a small request could ask for a huge reply.
struct GroupQuery {
    group: GroupId,
    partitions: Option<BTreeMap<TopicName, BTreeSet<i32>>>,
    asked: Submitted<Result<FetchedOffsets, GroupError>>,
    /// How many of the partitions existed.
    known: usize,
}

/// Its index, its error code and its offset.
type Partition = (i32, i16, Option<Committed>);

struct GroupOffsets {
    group: GroupId,
    error_code: i16,
    topics: Rc<[(TopicName, Rc<[Partition]>)]>,
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let OffsetFetchRequest { group_id, topics, mut groups, require_stable, .. } =
        request.decode(&guard::OFFSET_FETCH, kafka)?;
    if request.version < FIRST_VERSION_WITH_MANY_GROUPS {
        let report = topics.is_none().then(|| context.reserve_report(usize::MAX)).transpose()?;
        let topics =
            topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)));
        let query = GroupQuery::new(group_id, Identity::non_member(), topics, context);
        let has_error_code = request.version >= 2;
        let response = Streamed::single(
            request.version,
            move |outcomes, context| query.answer(outcomes, context, require_stable),
            move |group| describe_only_group(group, has_error_code),
        );
        return Ok(paid_for(response, report));
    }
    let asks_for_all = groups.iter().any(|group| group.topics.is_none());
    let report = asks_for_all.then(|| context.reserve_report(usize::MAX)).transpose()?;
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.group_id.clone()));
    let queries = groups.into_iter().map(|group| {
        let who = identity(&group.member_id.unwrap_or_default(), None, group.member_epoch);
        let topics =
            group.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)));
        GroupQuery::new(group.group_id, who, topics, context)
    });
    let queries: Vec<_> = queries.collect();
    let response = Streamed::array_of(
        request.version,
        queries,
        move |query, outcomes, context| query.answer(outcomes, context, require_stable),
        describe_group,
        |groups| OffsetFetchResponse::default().with_groups(groups),
    );
    Ok(paid_for(response, report))
}

/// Consumers name their partitions, and so never wait for other clients' reports.
fn paid_for(response: Streamed, report: Option<Permit>) -> Pending {
    match report {
        Some(permit) => response.charged_to(permit).into(),
        None => response.charged_to_lane().into(),
    }
}

impl GroupQuery {
    fn new(
        group: GroupId,
        who: Identity,
        topics: Option<impl Iterator<Item = (TopicName, Vec<i32>)>>,
        context: &mut Context,
    ) -> Self {
        let (is_all, mut partitions) = (topics.is_none(), BTreeMap::<_, BTreeSet<_>>::new());
        topics
            .into_iter()
            .flatten()
            .for_each(|(name, it)| partitions.entry(name).or_default().extend(it));
        let known = existing(&partitions, context);
        let count = known.len();
        let asked = submit(context, &group, Ask::fetch(who, (!is_all).then_some(known)));
        Self { group, partitions: (!is_all).then_some(partitions), asked, known: count }
    }

    fn answer(
        self,
        outcomes: &mut Outcomes,
        context: &Context,
        requires_stable: bool,
    ) -> GroupOffsets {
        // A new coordinator may have heard of a topic, and of its offsets, only while the request waited.
        let has_missed = context.catalog.cluster.is_some()
            && self.partitions.as_ref().is_some_and(|it| existing(it, context).len() > self.known);
        let mut topics = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, indexes) in self.partitions.unwrap_or_default() {
            let allowed = authorize::require(context, Operation::Describe, Kind::Topic, &name);
            let none = allowed.map(|()| None).map_err(|denial| denial.code());
            topics.insert(name, indexes.into_iter().map(|index| (index, none.clone())).collect());
        }
        let reply =
            if has_missed { Err(GroupError::Loading.into()) } else { answer(self.asked, outcomes) };
        let error_code = Refusal::of(&reply).0;
        if let Ok((offsets, staged)) = reply {
            let unstable = staged
                .into_iter()
                .filter(|_| requires_stable)
                .map(|it| (it, Err(Code::UnstableOffsetCommit.code())));
            for (partition, committed) in
                offsets.into_iter().map(|(it, committed)| (it, Ok(Some(committed)))).chain(unstable)
            {
                let Some(name) = visible_name(context, partition.topic) else { continue };
                topics.entry(name).or_default().insert(partition.index, committed);
            }
        }
        let topics = topics.into_iter().map(|(name, partitions)| {
            let partitions = partitions.into_iter().map(|(index, it)| {
                (index, it.as_ref().err().copied().unwrap_or(error_code), it.unwrap_or_default())
            });
            (name, partitions.collect())
        });
        GroupOffsets { group: self.group, error_code, topics: topics.collect() }
    }
}

fn describe((index, error_code, committed): &Partition) -> OffsetFetchResponsePartitions {
    let none = OffsetFetchResponsePartitions::default()
        .with_partition_index(*index)
        .with_error_code(*error_code)
        .with_committed_offset(-1);
    let Some(Committed { offset, leader_epoch, metadata, .. }) = committed else { return none };
    none.with_committed_offset(*offset)
        .with_committed_leader_epoch(*leader_epoch)
        .with_metadata(Some(metadata.to_string().into()))
}

fn describe_group(offsets: &GroupOffsets) -> Encoder<OffsetFetchResponseGroup> {
    let group = OffsetFetchResponseGroup::default()
        .with_group_id(offsets.group.clone())
        .with_error_code(offsets.error_code);
    let topics = Rc::clone(&offsets.topics);
    Encoder::array(
        move |all| group.clone().with_topics(all),
        topics.len(),
        move |at| {
            let topic = OffsetFetchResponseTopics::default().with_name(topics[at].0.clone());
            Encoder::list(move |all| topic.clone().with_partitions(all), &topics[at].1, describe)
        },
    )
}

fn describe_only_group(
    offsets: &GroupOffsets,
    has_error_code: bool,
) -> Encoder<OffsetFetchResponse> {
    if has_error_code && offsets.error_code != 0 {
        return Encoder::whole(OffsetFetchResponse::default().with_error_code(offsets.error_code));
    }
    let partition = |partition: &Partition| {
        let it = describe(partition);
        OffsetFetchResponsePartition::default()
            .with_partition_index(it.partition_index)
            .with_committed_offset(it.committed_offset)
            .with_committed_leader_epoch(it.committed_leader_epoch)
            .with_metadata(it.metadata)
            .with_error_code(it.error_code)
    };
    let topics = Rc::clone(&offsets.topics);
    Encoder::array(
        |all| OffsetFetchResponse::default().with_topics(all),
        topics.len(),
        move |at| {
            let topic = OffsetFetchResponseTopic::default().with_name(topics[at].0.clone());
            Encoder::list(move |all| topic.clone().with_partitions(all), &topics[at].1, partition)
        },
    )
}

fn existing(
    partitions: &BTreeMap<TopicName, BTreeSet<i32>>,
    context: &Context,
) -> Vec<TopicPartition> {
    let named =
        partitions.iter().flat_map(|(name, indexes)| indexes.iter().map(move |&it| (name, it)));
    named
        .filter_map(|(name, index)| locate(context, name, index, Operation::Describe).ok())
        .collect()
}
