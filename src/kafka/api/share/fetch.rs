//! ShareFetch and ShareAcknowledge, v1 and v2. They take several rounds, which [`PendingShare`] describes.
//!
//! As in Kafka, a partition's answers are taken together or not at all, and the sender need not be in the group.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{GroupId, ShareAcknowledgeRequest, ShareFetchRequest};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::session::{self, CLOSES, OPENS};
use super::{Context, Kafka, Pending, ProtocolError, Request, check_member_id, groups, guard};
use crate::auth::{Kind, Operation};
use crate::base::ids::{TopicId, TopicPartition};
use crate::base::position::Offset;
use crate::format::checksum::crc32c;
use crate::format::validation::Validate;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::MAX_WAIT;
use crate::kafka::pending::share::{Answers, Part, PendingShare, Wants};
use crate::mail::queue::Answer;
use crate::quota::Rate;

/// By their codes.
const ANSWERS: [Answer; 5] =
    [Answer::Gap, Answer::Accept, Answer::Release, Answer::Reject, Answer::Renew];
const RECORD_LIMIT_MODE: i8 = 1;

/// What both requests have.
struct Asked {
    group: Option<GroupId>,
    member_id: Option<StrBytes>,
    epoch: i32,
    renews: bool,
    named: BTreeMap<TopicPartition, Result<Answers, Refusal>>,
}

impl Asked {
    /// librdkafka may name a partition twice. A batch is its first and its last offset, and one type or one for each.
    fn add<'a>(
        &mut self,
        topic: Uuid,
        index: i32,
        batches: impl Iterator<Item = (i64, i64, &'a [i8])>,
    ) {
        let answers = self
            .named
            .entry(TopicPartition { topic: TopicId(topic), index })
            .or_insert(Ok(Vec::new()));
        for (first, last, types) in batches {
            if let Ok(list) = answers
                && let Err(problem) = push_batch(list, first, last, types, self.renews)
            {
                *answers = Err(Refusal::new(Code::InvalidRequest, problem));
            }
        }
    }
}

fn push_batch(
    answers: &mut Answers,
    first: i64,
    last: i64,
    types: &[i8],
    renews: bool,
) -> Result<(), &'static str> {
    if !Offset(first).is_valid() || !Offset(last).is_valid() || first > last {
        return Err("the acknowledged offsets are no range");
    } else if types.len() != 1 && types.len() as i64 != last - first + 1 {
        return Err("an acknowledgement has one type, or one for each of its offsets");
    }
    let mut start = Offset(first);
    for run in types.chunk_by(PartialEq::eq) {
        let answer =
            *ANSWERS.get(run[0] as usize).ok_or("there is no such type of acknowledgement")?;
        if answer == Answer::Renew && !renews {
            return Err("a request that renews locks has to say so");
        }
        let end = if types.len() == 1 { Offset(last + 1) } else { start + run.len() as i64 };
        answers.push((std::mem::replace(&mut start, end)..end, answer));
    }
    Ok(())
}

pub fn begin_fetch(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let fetch: ShareFetchRequest = request.decode(&guard::SHARE_FETCH, kafka)?;
    let (group, member_id, epoch) = (fetch.group_id, fetch.member_id, fetch.share_session_epoch);
    let mut asked =
        Asked { group, member_id, epoch, renews: fetch.is_renew_ack, named: BTreeMap::new() };
    for (topic, partition) in
        fetch.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it)))
    {
        let batches = partition.acknowledgement_batches.iter();
        asked.add(
            topic,
            partition.partition_index,
            batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..])),
        );
    }
    let forgotten = fetch.forgotten_topics_data.iter().flat_map(|topic| {
        topic
            .partitions
            .iter()
            .map(|&index| TopicPartition { topic: TopicId(topic.topic_id), index })
    });
    let limits = [fetch.max_records, fetch.max_bytes, fetch.min_bytes, fetch.max_wait_ms]
        .map(|it| it.max(0) as usize);
    let [max_messages, max_bytes, min_bytes, wait_ms] = limits;
    // Half a second's worth keeps a throttled consumer's pauses short.
    let quota_bytes = context
        .client
        .quotas
        .meter(Rate::FetchedBytes)
        .map(|it| (it.per_second() as usize / 2).max(1));
    let max_bytes =
        max_bytes.min(kafka.limits.reply_bytes / 4).min(quota_bytes.unwrap_or(usize::MAX));
    context.client.read_pace.note_fetch(context.now.moment);
    let first_turn = crc32c(asked.member_id.as_deref().unwrap_or_default().as_bytes()) as usize;
    let wants = Wants {
        max_messages: max_messages as u64,
        is_strict: fetch.share_acquire_mode == RECORD_LIMIT_MODE,
        min_bytes: min_bytes.min(max_bytes),
        max_bytes,
        deadline: context.now.moment + MAX_WAIT.min(Duration::from_millis(wait_ms as u64)),
        // Workers start at different partitions, and each moves on from one request to the next.
        turn: first_turn.wrapping_add(epoch as usize),
    };
    let has_answers = asked.named.values().any(|it| !matches!(it, Ok(it) if it.is_empty()));
    let problem = match () {
        () if asked.renews && limits != [0; 4] => {
            Some("a request that renews locks fetches nothing")
        }
        () if epoch == OPENS && has_answers => {
            Some("a request that opens a session acknowledges nothing")
        }
        () => None,
    };
    let problem = problem.map(|it| Refusal::new(Code::InvalidRequest, it));
    Ok(start(asked, problem, Some((wants, forgotten.collect())), kafka, request, context))
}

pub fn begin_acknowledge(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let acks: ShareAcknowledgeRequest = request.decode(&guard::SHARE_ACKNOWLEDGE, kafka)?;
    let (group, member_id, epoch) = (acks.group_id, acks.member_id, acks.share_session_epoch);
    let mut asked =
        Asked { group, member_id, epoch, renews: acks.is_renew_ack, named: BTreeMap::new() };
    for (topic, partition) in
        acks.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (topic.topic_id, it)))
    {
        let batches = partition.acknowledgement_batches.iter();
        asked.add(
            topic,
            partition.partition_index,
            batches.map(|it| (it.first_offset, it.last_offset, &it.acknowledge_types[..])),
        );
    }
    let problem = (epoch == OPENS)
        .then(|| Refusal::new(Code::InvalidShareSessionEpoch, "only a fetch opens a session"));
    Ok(start(asked, problem, None, kafka, request, context))
}

/// A fetch has what it wants, and the partitions that leave its session. `problem` counts only after the rights.
fn start(
    Asked { group, member_id, epoch, mut named, .. }: Asked,
    problem: Option<Refusal>,
    fetch: Option<(Wants, Vec<TopicPartition>)>,
    kafka: &Kafka,
    request: &Request,
    context: &mut Context,
) -> Pending {
    let (group, member_id, is_fetch) =
        (group.unwrap_or_default(), member_id.unwrap_or_default(), fetch.is_some());
    let (wants, forgotten) = fetch.unwrap_or_default();
    let mut sessions = context.client.share_sessions.borrow_mut();
    let admit = || {
        groups::check_name(&group).map_err(|it| Refusal::new(Code::InvalidRequest, &it.message))?;
        authorize::require(context, Operation::Read, Kind::Group, &group)?;
        check_member_id(&member_id)?;
        problem.map_or(Ok(()), Err)?;
        let added = named.keys().copied().filter(|_| is_fetch).collect();
        let change =
            session::Request { group: &group, member_id: &member_id, epoch, added, forgotten };
        session::advance(&mut sessions, change, &kafka.share_sessions)
    };
    let at = match { admit }() {
        Ok(at) => at,
        Err(refusal) => {
            return Pending::Share(
                PendingShare::refused(request.version, is_fetch, refusal).into(),
            );
        }
    };
    if !context.catalog.share_groups.get(&group).settings.allows_renewal {
        let renews =
            |it: &&mut Result<Answers, _>| it.iter().flatten().any(|it| it.1 == Answer::Renew);
        let refusal = Refusal::new(
            Code::InvalidRecordState,
            "the group has share.renew.acknowledge.enable=false",
        );
        named.values_mut().filter(renews).for_each(|it| *it = Err(refusal.clone()));
    }
    request.keep(named.values().flatten().map(|it| size_of_val(&it[..])).sum());
    let (session, is_last) = (&sessions[at], epoch == CLOSES);
    let fetches = wants.max_messages > 0 && wants.max_bytes > 0 && !is_last;
    let mut all = BTreeMap::from_iter(
        session.partitions.iter().filter(|_| fetches || is_last).map(|&it| (it, None)),
    );
    all.extend(named.into_iter().map(|(partition, answers)| (partition, Some(answers))));
    let parts = all
        .into_iter()
        .map(|(it, named)| Part::new(it, fetches && session.partitions.contains(&it), named));
    let (parts, worker) = (parts.collect(), session.worker());
    let closed = is_last.then(|| sessions.swap_remove(at).life);
    drop(sessions);
    let pending = PendingShare::start(
        (request.version, is_fetch),
        (group.to_string(), worker),
        wants,
        parts,
        closed,
        context,
    );
    Pending::Share(pending.into())
}
