//! Sends finished batches to their leaders, with several requests in flight, and tracks the outcome
//! of each batch.
//!
//! Every batch ends up delivered, certainly not stored, or in doubt. After a failure nothing new is
//! sent until all replies are in; then the failed batches go again, in order, but only if that can
//! neither duplicate nor reorder anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest, ProduceResponse};

use super::backoff::Backoff;
use super::connection::Ticket;
use super::topic::NodeId;
use super::transaction::Transaction;
use super::{Acks, ClientError, Cluster, Topic};

/// A broker remembers an idempotent producer's last five batches in each partition.
const MAX_ROUNDS_IN_FLIGHT: usize = 5;

/// An encoded batch, with the tags of its messages.
pub(super) struct PendingBatch {
    partition: i32,
    bytes: Bytes,
    pub tags: Vec<u64>,
    /// Whether an attempt that was not acknowledged may still have stored it.
    pub in_doubt: bool,
}

impl PendingBatch {
    pub fn new(partition: i32, bytes: Bytes, tags: Vec<u64>) -> Self {
        Self { partition, bytes, tags, in_doubt: false }
    }
}

/// One request that awaits its reply.
struct InFlightRequest {
    node: NodeId,
    batches: Vec<PendingBatch>,
    pending_reply: PendingReply,
}

enum PendingReply {
    Reply(Ticket<ProduceRequest>),
    /// `acks=0` has no reply, and a broker that refuses closes the connection. The reply to a
    /// request sent after it shows that it got that far.
    Probe(Ticket<ApiVersionsRequest>),
}

pub(super) struct Pipeline {
    pub cluster: Cluster,
    pub topic: Topic,
    pub transaction: Option<Transaction>,
    acks: Acks,
    idempotent: bool,
    /// Oldest first. A round has at most one batch for each partition.
    rounds: VecDeque<Vec<InFlightRequest>>,
    /// Partitions that have accepted a batch from this producer.
    accepted: BTreeSet<i32>,
    /// Brokers whose connection broke with requests in flight.
    cut_off: BTreeSet<NodeId>,
    /// The batches that are neither delivered nor in flight.
    pub undelivered: Vec<PendingBatch>,
    /// Why those batches were not delivered.
    failure: Option<ClientError>,
    /// Set when sending them again could duplicate or reorder messages.
    must_stop: bool,
    pub delivered_messages: u64,
}

impl Pipeline {
    pub fn new(cluster: Cluster, topic: Topic, acks: Acks, idempotent: bool) -> Self {
        Self {
            cluster,
            topic,
            transaction: None,
            acks,
            idempotent,
            rounds: VecDeque::new(),
            accepted: BTreeSet::new(),
            cut_off: BTreeSet::new(),
            undelivered: Vec::new(),
            failure: None,
            must_stop: false,
            delivered_messages: 0,
        }
    }

    /// Sends one round, once there is room for it. After an error nothing is in flight.
    pub fn submit(&mut self, round: Vec<PendingBatch>) -> Result<(), ClientError> {
        // A broker lets an unknown producer start at any sequence, so a second batch could
        // overtake a first one that is refused.
        let is_unproven = |batch: &PendingBatch| !self.accepted.contains(&batch.partition);
        let in_flight = self.rounds.iter().flatten().flat_map(|request| &request.batches);
        let unproven: BTreeSet<_> =
            in_flight.filter(|p| is_unproven(p)).map(|p| p.partition).collect();
        let may_overtake = round.iter().any(|batch| unproven.contains(&batch.partition));
        if let Err(error) = self.settle(if may_overtake { 0 } else { MAX_ROUNDS_IN_FLIGHT - 1 }) {
            self.undelivered.extend(round);
            return Err(error);
        }
        self.transmit(round);
        Ok(())
    }

    /// Waits until at most `keep` rounds are in flight, and no batch has been left behind.
    pub fn settle(&mut self, keep: usize) -> Result<(), ClientError> {
        self.collect(keep);
        let mut backoff = Backoff::new(self.cluster.timeout());
        while !self.undelivered.is_empty() {
            if let Some(error) = self.failure.take() {
                if self.must_stop {
                    return Err(error);
                }
                backoff.pause_or_fail(error)?;
                self.cluster.refresh(&mut self.topic)?;
            }
            self.cut_off.clear();
            self.undelivered.sort_by_key(|batch| batch.tags.first().copied());
            let mut seen = BTreeSet::new();
            let oldest = self.undelivered.extract_if(.., |batch| seen.insert(batch.partition));
            let round = oldest.collect();
            self.transmit(round);
            self.collect(0);
        }
        Ok(())
    }

    fn transmit(&mut self, round: Vec<PendingBatch>) {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for batch in round {
            match self.topic.leader(batch.partition) {
                Ok(leader) => by_leader.entry(leader).or_default().push(batch),
                Err(error) => self.fail([batch], error),
            }
        }
        let mut requests = Vec::new();
        for (node, batches) in by_leader {
            // Connecting is a step of its own: if it fails, nothing has been sent.
            if let Err(error) = self.cluster.on(node, |c| c.version::<ProduceRequest>()) {
                self.fail(batches, error);
                continue;
            }
            match self.send(node, &batches) {
                Ok(pending_reply) => {
                    requests.push(InFlightRequest { node, batches, pending_reply })
                }
                Err(error) => self.lose(node, batches, Some(error)),
            }
        }
        self.rounds.push_back(requests);
    }

    fn send(
        &mut self,
        node: NodeId,
        batches: &[PendingBatch],
    ) -> Result<PendingReply, ClientError> {
        let partitions = batches.iter().map(|batch| {
            let data = PartitionProduceData::default().with_index(batch.partition);
            data.with_records(Some(batch.bytes.clone()))
        });
        let topic = TopicProduceData::default()
            .with_name(self.topic.name.clone())
            .with_partition_data(partitions.collect());
        let request = ProduceRequest::default()
            .with_transactional_id(self.transaction.as_ref().map(|it| it.id.clone()))
            .with_acks(self.acks as i16)
            .with_timeout_ms(self.cluster.broker_timeout_ms())
            .with_topic_data(vec![topic]);
        self.cluster.on(node, |connection| {
            let ticket = connection.send(&request)?;
            if self.acks != Acks::None {
                return Ok(PendingReply::Reply(ticket));
            }
            let probe = ApiVersionsRequest::default();
            connection.send_as(&probe, 0).map(PendingReply::Probe)
        })
    }

    /// Reads replies until `keep` rounds are left, or after a failure until none is.
    pub fn collect(&mut self, keep: usize) {
        while self.rounds.len() > if self.undelivered.is_empty() { keep } else { 0 } {
            for InFlightRequest { node, batches, pending_reply } in
                self.rounds.pop_front().unwrap_or_default()
            {
                if self.cut_off.contains(&node) {
                    self.lose(node, batches, None);
                    continue;
                }
                let reply = self.cluster.on(node, |connection| match pending_reply {
                    PendingReply::Reply(ticket) => connection.receive(ticket).map(Some),
                    PendingReply::Probe(ticket) => connection.receive(ticket).map(|_| None),
                });
                match reply {
                    Ok(Some(reply)) => self.judge(batches, &reply),
                    Ok(None) => batches.into_iter().for_each(|batch| self.deliver(batch)),
                    Err(error) => self.lose(node, batches, Some(error)),
                }
            }
        }
    }

    fn judge(&mut self, batches: Vec<PendingBatch>, reply: &ProduceResponse) {
        use ResponseError::*;
        let results = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        let results: BTreeMap<_, _> = results.map(|result| (result.index, result)).collect();
        for mut batch in batches {
            let subject = || self.topic.describe(batch.partition);
            let verdict = match results.get(&batch.partition) {
                Some(r) => ClientError::check(r.error_code, r.error_message.as_ref(), subject),
                None => Err(ClientError::Incomplete { subject: subject() }),
            };
            let Err(error) = verdict else {
                self.deliver(batch);
                continue;
            };
            match error.refusal() {
                Some(DuplicateSequenceNumber) => self.deliver(batch),
                // Only a consequence of the earlier failure, which stays the one to report.
                Some(OutOfOrderSequenceNumber) if self.follows_failure(&batch) => {
                    self.undelivered.push(batch);
                }
                // Without replicas to wait for, a broker finds this out before it appends.
                Some(NotLeaderOrFollower) if self.acks != Acks::All => self.fail([batch], error),
                Some(KafkaStorageError) if error.is_disk_full() => self.fail([batch], error),
                None
                | Some(
                    NotLeaderOrFollower
                    | NotEnoughReplicasAfterAppend
                    | RequestTimedOut
                    | KafkaStorageError
                    | UnknownServerError,
                ) => {
                    batch.in_doubt = true;
                    self.fail([batch], error);
                }
                Some(_) => self.fail([batch], error),
            }
        }
    }

    fn follows_failure(&self, batch: &PendingBatch) -> bool {
        let is_earlier = |other: &PendingBatch| other.tags.first() < batch.tags.first();
        self.undelivered.iter().any(|other| other.partition == batch.partition && is_earlier(other))
    }

    fn deliver(&mut self, batch: PendingBatch) {
        self.must_stop |= !self.idempotent && self.follows_failure(&batch);
        self.accepted.insert(batch.partition);
        self.delivered_messages += batch.tags.len() as u64;
    }

    /// Notes that no reply will come for `batches`, nor for any other request to `node`.
    fn lose(&mut self, node: NodeId, mut batches: Vec<PendingBatch>, error: Option<ClientError>) {
        self.cut_off.insert(node);
        batches.iter_mut().for_each(|batch| batch.in_doubt = true);
        match error {
            Some(error) => self.fail(batches, error),
            None => self.undelivered.extend(batches),
        }
    }

    fn fail(&mut self, batches: impl IntoIterator<Item = PendingBatch>, error: ClientError) {
        for batch in batches {
            self.must_stop |= batch.in_doubt && !self.idempotent;
            self.undelivered.push(batch);
        }
        if self.failure.as_ref().is_none_or(|known| known.is_transient() && !error.is_transient()) {
            self.failure = Some(error);
        }
    }
}
