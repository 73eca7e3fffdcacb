//! One member of a share group, subscribed to one topic.
//!
//! It has no thread of its own: a fetch sends the heartbeat when one is due, and so does [`Worker::keep_alive`].
//! Answers wait for the next request to their partition's leader. They are sent once, because the locks that they are
//! for end with the connection.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::share_fetch_request::{
    AcknowledgementBatch, FetchPartition, FetchTopic, ForgottenTopic,
};
use kafka_protocol::messages::share_fetch_response::PartitionData;
use kafka_protocol::messages::{ShareFetchRequest, ShareGroupHeartbeatRequest};
use kafka_protocol::protocol::StrBytes;

use super::groups::group_id;
use super::topic::NodeId;
use super::{ClientError, Cluster, Topic};
use crate::format::batch::{BatchError, Record, RecordReader, batches};

const MAX_BYTES: i32 = 8 << 20;
const RECORD_LIMIT_MODE: i8 = 1;
const CLOSES: i32 = -1;
/// Until the first assignment comes.
const EAGER_HEARTBEAT: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The offset has no record.
    Gap = 0,
    Accept = 1,
    Release = 2,
    Reject = 3,
    Renew = 4,
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub messages: u32,
    /// Otherwise the last batch comes whole.
    pub is_strict: bool,
    pub wait: Duration,
}

pub struct Job<'a> {
    pub partition: i32,
    pub record: &'a Record<'a>,
    /// This one counts.
    pub deliveries: i16,
}

/// What has become of the answers that were sent. Renewals count only if they fail.
#[derive(Default)]
pub struct Receipts {
    pub taken: u64,
    pub refused: u64,
    pub last_refusal: Option<String>,
}

type Answers = BTreeMap<i32, Vec<(Range<i64>, Answer)>>;

#[derive(Default)]
struct Session {
    epoch: i32,
    partitions: BTreeSet<i32>,
}

pub struct Worker {
    group: String,
    topic: Topic,
    id: StrBytes,
    epoch: i32,
    heartbeat_at: Instant,
    assigned: Vec<i32>,
    sessions: BTreeMap<NodeId, Session>,
    /// Where the last messages came from, which is where their answers go.
    source: NodeId,
    answers: Answers,
    lock: Duration,
    reader: RecordReader,
    receipts: Receipts,
}

impl Worker {
    pub fn new(group: &str, topic: Topic) -> Self {
        Self {
            group: group.into(),
            topic,
            id: format!("{:032x}", rand::random::<u128>()).into(),
            epoch: 0,
            heartbeat_at: Instant::now(),
            assigned: Vec::new(),
            sessions: BTreeMap::new(),
            source: 0,
            answers: Answers::new(),
            lock: Duration::ZERO,
            reader: RecordReader::new(),
            receipts: Receipts::default(),
        }
    }

    pub fn is_assigned(&self) -> bool {
        !self.assigned.is_empty()
    }

    /// How long the last messages stay locked without a renewal.
    pub fn lock(&self) -> Duration {
        self.lock
    }

    /// Those since the last call.
    pub fn take_receipts(&mut self) -> Receipts {
        std::mem::take(&mut self.receipts)
    }

    pub fn keep_alive(&mut self, cluster: &mut Cluster) -> Result<(), ClientError> {
        if Instant::now() < self.heartbeat_at {
            return Ok(());
        }
        let request = self.heartbeat(self.epoch);
        let reply = cluster.coordinated(&self.group, |cluster, node| {
            let reply = cluster.call(node, &request)?;
            match Code::try_from_code(reply.error_code) {
                Some(Code::UnknownMemberId | Code::FencedMemberEpoch) => Ok(None),
                Some(Code::GroupIdNotFound) if request.member_epoch > 0 => Ok(None),
                // The code's own meaning would mislead: the name is that of a group of another kind.
                Some(Code::GroupIdNotFound) => {
                    Err(ClientError::NoShareGroup { group: self.group.clone() })
                }
                _ => ClientError::check(reply.error_code, reply.error_message.as_ref(), || {
                    format!("group {}", self.group)
                })
                .map(|()| Some(reply)),
            }
        })?;
        let Some(reply) = reply else {
            self.epoch = 0;
            return self.keep_alive(cluster);
        };
        self.epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let own =
                assignment.topic_partitions.into_iter().filter(|it| it.topic_id == self.topic.id);
            self.assigned = own.flat_map(|it| it.partitions).collect();
            cluster.refresh(&mut self.topic)?;
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.max(0) as u64);
        self.heartbeat_at =
            Instant::now() + if self.is_assigned() { interval } else { EAGER_HEARTBEAT };
        Ok(())
    }

    fn heartbeat(&self, epoch: i32) -> ShareGroupHeartbeatRequest {
        ShareGroupHeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
            .with_subscribed_topic_names((epoch == 0).then(|| vec![self.topic.name.clone()]))
    }

    /// Shows `visit` the messages that one of the leaders has, in order within each partition. Each needs an answer.
    pub fn fetch(
        &mut self,
        cluster: &mut Cluster,
        wanted: Wanted,
        mut visit: impl FnMut(Job),
    ) -> Result<(), ClientError> {
        self.keep_alive(cluster)?;
        if !self.is_assigned() {
            std::thread::sleep(wanted.wait.min(EAGER_HEARTBEAT));
            return cluster.refresh(&mut self.topic);
        }
        let mut topic = self.topic.clone();
        let fetched =
            cluster.retry(&mut topic, |cluster, topic| self.ask_leaders(cluster, topic, wanted));
        self.topic = topic;
        let (fetched, is_outdated) = fetched?;
        for data in &fetched {
            let subject = self.topic.describe(data.partition_index);
            self.read(data, &mut visit).map_err(|source| ClientError::Batch { subject, source })?;
        }
        if is_outdated { cluster.refresh(&mut self.topic) } else { Ok(()) }
    }

    /// They take turns, and share the wait. Also returns whether any of them has failed.
    fn ask_leaders(
        &mut self,
        cluster: &mut Cluster,
        topic: &Topic,
        wanted: Wanted,
    ) -> Result<(Vec<PartitionData>, bool), ClientError> {
        let (mut leaders, mut failure) = (BTreeMap::<NodeId, BTreeSet<i32>>::new(), None);
        for &partition in &self.assigned {
            match topic.leader(partition) {
                Ok(node) => _ = leaders.entry(node).or_default().insert(partition),
                Err(ClientError::NoSuchPartition { .. }) => {
                    failure = ClientError::check(Code::LeaderNotAvailable.code(), None, || {
                        topic.describe(partition)
                    })
                    .err()
                }
                Err(error) => failure = Some(error),
            }
        }
        let later = leaders.split_off(&self.source.saturating_add(1));
        let turns = Vec::from_iter(later.into_iter().chain(leaders));
        if turns.first().is_none_or(|it| it.0 != self.source) {
            self.commit(cluster);
        }
        let waits = [Duration::ZERO, wanted.wait / turns.len().max(1) as u32];
        for &wait in &waits[usize::from(turns.len() == 1)..] {
            for (node, partitions) in &turns {
                let request = ShareFetchRequest::default()
                    .with_max_wait_ms(wait.as_millis() as i32)
                    .with_min_bytes(1)
                    .with_max_bytes(MAX_BYTES)
                    .with_max_records(wanted.messages as i32)
                    .with_batch_size(wanted.messages as i32)
                    .with_share_acquire_mode(if wanted.is_strict { RECORD_LIMIT_MODE } else { 0 });
                self.source = *node;
                let mut fetched =
                    self.exchange(cluster, request, Some(partitions)).unwrap_or_else(|error| {
                        failure = Some(error);
                        Vec::new()
                    });
                for it in &fetched {
                    let checked =
                        ClientError::check(it.error_code, it.error_message.as_ref(), || {
                            topic.describe(it.partition_index)
                        });
                    failure = checked.err().or(failure);
                }
                fetched.retain(|it| !it.acquired_records.is_empty());
                if !fetched.is_empty() {
                    return Ok((fetched, failure.is_some()));
                }
            }
        }
        failure.map_or(Ok((Vec::new(), false)), Err)
    }

    fn read(
        &mut self,
        data: &PartitionData,
        visit: &mut impl FnMut(Job),
    ) -> Result<(), BatchError> {
        let (partition, mut gaps) = (data.partition_index, Vec::new());
        let ranges = data.acquired_records.iter();
        let mut acquired = ranges
            .flat_map(|it| {
                (it.first_offset..=it.last_offset).map(|offset| (offset, it.delivery_count))
            })
            .peekable();
        for batch in batches(data.records.as_deref().unwrap_or_default()) {
            let batch = batch?;
            if batch.header.is_control() {
                continue;
            }
            for record in self.reader.read(batch)? {
                let record = &record?;
                gaps.extend(std::iter::from_fn(|| acquired.next_if(|it| it.0 < record.offset)));
                if let Some((_, deliveries)) = acquired.next_if(|it| it.0 == record.offset) {
                    visit(Job { partition, record, deliveries });
                }
            }
        }
        gaps.into_iter()
            .chain(acquired)
            .for_each(|(offset, _)| self.answer(partition, offset, Answer::Gap));
        Ok(())
    }

    /// For a message of the last fetch.
    pub fn answer(&mut self, partition: i32, offset: i64, answer: Answer) {
        let answers = self.answers.entry(partition).or_default();
        match answers.last_mut() {
            Some((offsets, last)) if (offsets.end, *last) == (offset, answer) => offsets.end += 1,
            _ => answers.push((offset..offset + 1, answer)),
        }
    }

    /// Sends the answers now. The receipts say what has come of them.
    pub fn commit(&mut self, cluster: &mut Cluster) {
        if !self.answers.is_empty() {
            _ = self.exchange(cluster, ShareFetchRequest::default().with_max_bytes(0), None);
        }
    }

    /// Sends the answers, and releases all else that it holds. A failure costs only time, so nothing is retried.
    pub fn leave(&mut self, cluster: &mut Cluster) {
        self.commit(cluster);
        for node in std::mem::take(&mut self.sessions).into_keys() {
            _ = cluster.call(node, &self.signed(ShareFetchRequest::default(), CLOSES));
        }
        if self.epoch > 0 {
            _ = cluster
                .coordinator(&self.group)
                .and_then(|node| cluster.call(node, &self.heartbeat(CLOSES)));
        }
    }

    fn signed(&self, request: ShareFetchRequest, epoch: i32) -> ShareFetchRequest {
        request
            .with_group_id(Some(group_id(&self.group)))
            .with_member_id(Some(self.id.clone()))
            .with_share_session_epoch(epoch)
    }

    /// One request to the source, with the answers. The session is left with `partitions`, or as it is.
    fn exchange(
        &mut self,
        cluster: &mut Cluster,
        request: ShareFetchRequest,
        partitions: Option<&BTreeSet<i32>>,
    ) -> Result<Vec<PartitionData>, ClientError> {
        let (node, answers) = (self.source, std::mem::take(&mut self.answers));
        let session = self.sessions.remove(&node).unwrap_or_default();
        let partitions = partitions.unwrap_or(&session.partitions).clone();
        let mut named = BTreeMap::from_iter(
            partitions.difference(&session.partitions).map(|&it| (it, Vec::new())),
        );
        named.extend(answers.iter().map(|(&partition, answers)| (partition, batches_of(answers))));
        let named = named.into_iter().map(|(index, batches)| {
            FetchPartition::default()
                .with_partition_index(index)
                .with_acknowledgement_batches(batches)
        });
        let forgotten = session.partitions.difference(&partitions).copied().collect();
        let request = (self.signed(request, session.epoch))
            .with_is_renew_ack(answers.values().flatten().any(|it| it.1 == Answer::Renew))
            .with_topics(vec![
                FetchTopic::default().with_topic_id(self.topic.id).with_partitions(named.collect()),
            ])
            .with_forgotten_topics_data(vec![
                ForgottenTopic::default().with_topic_id(self.topic.id).with_partitions(forgotten),
            ]);
        let subject = || format!("group {}", self.group);
        let outcome = cluster.call(node, &request).and_then(|reply| {
            ClientError::check(reply.error_code, reply.error_message.as_ref(), subject)?;
            if reply.acquisition_lock_timeout_ms > 0 {
                self.lock = Duration::from_millis(reply.acquisition_lock_timeout_ms as u64);
            }
            self.sessions.insert(
                node,
                Session { epoch: session.epoch.checked_add(1).unwrap_or(1), partitions },
            );
            Ok(Vec::from_iter(reply.responses.into_iter().flat_map(|it| it.partitions)))
        });
        for (partition, answers) in answers {
            let subject = || self.topic.describe(partition);
            let taken = outcome.as_ref().map_err(ToString::to_string).and_then(|all| {
                let data = all.iter().find(|it| it.partition_index == partition);
                let data = data.ok_or_else(|| ClientError::Incomplete { subject: subject() });
                data.and_then(|it| {
                    ClientError::check(
                        it.acknowledge_error_code,
                        it.acknowledge_error_message.as_ref(),
                        subject,
                    )
                })
                .map_err(|it| it.to_string())
            });
            self.receipts.note(&answers, taken);
        }
        outcome
    }
}

impl Receipts {
    fn note(&mut self, answers: &[(Range<i64>, Answer)], taken: Result<(), String>) {
        let counts = |answer| answer != Answer::Gap && (answer != Answer::Renew || taken.is_err());
        let count: u64 =
            answers.iter().filter(|it| counts(it.1)).map(|it| (it.0.end - it.0.start) as u64).sum();
        match taken {
            Ok(()) => self.taken += count,
            Err(why) => (self.refused, self.last_refusal) = (self.refused + count, Some(why)),
        }
    }
}

fn batches_of(answers: &[(Range<i64>, Answer)]) -> Vec<AcknowledgementBatch> {
    let mut batches = Vec::from_iter(answers.iter().map(|(offsets, answer)| {
        AcknowledgementBatch::default()
            .with_first_offset(offsets.start)
            .with_last_offset(offsets.end - 1)
            .with_acknowledge_types(vec![*answer as i8])
    }));
    batches.sort_unstable_by_key(|it| it.first_offset);
    batches
}
