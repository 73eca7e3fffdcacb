//! Carries finished batches to their leaders, several requests deep, and knows each one's fate.
//!
//! Every batch ends up delivered, certainly not stored, or in doubt. After a failure nothing new is
//! sent until all replies are in; then the failed batches go again, in order, but only if that can
//! neither duplicate nor reorder anything.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ApiVersionsRequest, ProduceRequest, ProduceResponse};

use super::connection::Ticket;
use super::patience::Patience;
use super::topic::NodeId;
use super::transaction::Transaction;
use super::{Acks, ClientError, Cluster, Topic};

/// A broker remembers an idempotent producer's last five batches in each partition.
const MAX_ROUNDS_IN_FLIGHT: usize = 5;

/// An encoded batch, with the tags of its messages.
pub(super) struct Parcel {
    partition: i32,
    bytes: Bytes,
    pub tags: Vec<u64>,
    /// Whether an attempt that was not acknowledged may still have stored it.
    pub in_doubt: bool,
}

impl Parcel {
    pub fn new(partition: i32, bytes: Bytes, tags: Vec<u64>) -> Self {
        Self { partition, bytes, tags, in_doubt: false }
    }
}

/// One request that awaits its reply.
struct Flight {
    node: NodeId,
    parcels: Vec<Parcel>,
    job_handle: JobHandle,
}

enum JobHandle {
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
    /// Oldest first. A round has at most one parcel for each partition.
    rounds: VecDeque<Vec<Flight>>,
    /// Partitions that have accepted a batch from this producer.
    accepted: BTreeSet<i32>,
    /// Brokers whose connection broke with requests in flight.
    cut_off: BTreeSet<NodeId>,
    /// The parcels that are neither delivered nor in flight.
    pub undelivered: Vec<Parcel>,
    /// Why they are not.
    trouble: Option<ClientError>,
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
            trouble: None,
            must_stop: false,
            delivered_messages: 0,
        }
    }

    /// Sends one round, once there is room for it. After an error nothing is in flight.
    pub fn submit(&mut self, round: Vec<Parcel>) -> Result<(), ClientError> {
        // A broker lets an unknown producer start at any sequence, so a second batch could
        // overtake a first one that is refused.
        let is_unproven = |parcel: &Parcel| !self.accepted.contains(&parcel.partition);
        let in_flight = self.rounds.iter().flatten().flat_map(|flight| &flight.parcels);
        let unproven: BTreeSet<_> =
            in_flight.filter(|p| is_unproven(p)).map(|p| p.partition).collect();
        let may_overtake = round.iter().any(|parcel| unproven.contains(&parcel.partition));
        if let Err(error) = self.settle(if may_overtake { 0 } else { MAX_ROUNDS_IN_FLIGHT - 1 }) {
            self.undelivered.extend(round);
            return Err(error);
        }
        self.transmit(round);
        Ok(())
    }

    /// Waits until at most `keep` rounds are in flight, and no parcel has been left behind.
    pub fn settle(&mut self, keep: usize) -> Result<(), ClientError> {
        self.collect(keep);
        let mut patience = Patience::new(self.cluster.timeout());
        while !self.undelivered.is_empty() {
            if let Some(error) = self.trouble.take() {
                if self.must_stop {
                    return Err(error);
                }
                patience.wait_out(error)?;
                self.cluster.refresh(&mut self.topic)?;
            }
            self.cut_off.clear();
            self.undelivered.sort_by_key(|parcel| parcel.tags.first().copied());
            let mut seen = BTreeSet::new();
            let oldest = self.undelivered.extract_if(.., |parcel| seen.insert(parcel.partition));
            let round = oldest.collect();
            self.transmit(round);
            self.collect(0);
        }
        Ok(())
    }

    fn transmit(&mut self, round: Vec<Parcel>) {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for parcel in round {
            match self.topic.leader(parcel.partition) {
                Ok(leader) => by_leader.entry(leader).or_default().push(parcel),
                Err(error) => self.fail([parcel], error),
            }
        }
        let mut flights = Vec::new();
        for (node, parcels) in by_leader {
            // Connecting is a step of its own: if it fails, nothing has been sent.
            if let Err(error) = self.cluster.on(node, |c| c.version::<ProduceRequest>()) {
                self.fail(parcels, error);
                continue;
            }
            match self.send(node, &parcels) {
                Ok(job_handle) => flights.push(Flight { node, parcels, job_handle }),
                Err(error) => self.lose(node, parcels, Some(error)),
            }
        }
        self.rounds.push_back(flights);
    }

    fn send(&mut self, node: NodeId, parcels: &[Parcel]) -> Result<JobHandle, ClientError> {
        let partitions = parcels.iter().map(|parcel| {
            let data = PartitionProduceData::default().with_index(parcel.partition);
            data.with_records(Some(parcel.bytes.clone()))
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
                return Ok(JobHandle::Reply(ticket));
            }
            let probe = ApiVersionsRequest::default();
            connection.send_as(&probe, 0).map(JobHandle::Probe)
        })
    }

    /// Reads replies until `keep` rounds are left, or after a failure until none is.
    pub fn collect(&mut self, keep: usize) {
        while self.rounds.len() > if self.undelivered.is_empty() { keep } else { 0 } {
            for Flight { node, parcels, job_handle } in self.rounds.pop_front().unwrap_or_default()
            {
                if self.cut_off.contains(&node) {
                    self.lose(node, parcels, None);
                    continue;
                }
                let reply = self.cluster.on(node, |connection| match job_handle {
                    JobHandle::Reply(ticket) => connection.receive(ticket).map(Some),
                    JobHandle::Probe(ticket) => connection.receive(ticket).map(|_| None),
                });
                match reply {
                    Ok(Some(reply)) => self.judge(parcels, &reply),
                    Ok(None) => parcels.into_iter().for_each(|parcel| self.deliver(parcel)),
                    Err(error) => self.lose(node, parcels, Some(error)),
                }
            }
        }
    }

    fn judge(&mut self, parcels: Vec<Parcel>, reply: &ProduceResponse) {
        use ResponseError::*;
        let results = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
        let results: BTreeMap<_, _> = results.map(|result| (result.index, result)).collect();
        for mut parcel in parcels {
            let subject = || self.topic.describe(parcel.partition);
            let verdict = match results.get(&parcel.partition) {
                Some(r) => ClientError::check(r.error_code, r.error_message.as_ref(), subject),
                None => Err(ClientError::Incomplete { subject: subject() }),
            };
            let Err(error) = verdict else {
                self.deliver(parcel);
                continue;
            };
            match error.refusal() {
                Some(DuplicateSequenceNumber) => self.deliver(parcel),
                // Only a consequence of the earlier failure, which stays the one to report.
                Some(OutOfOrderSequenceNumber) if self.follows_failure(&parcel) => {
                    self.undelivered.push(parcel);
                }
                // Without replicas to wait for, a broker finds this out before it appends.
                Some(NotLeaderOrFollower) if self.acks != Acks::All => self.fail([parcel], error),
                None
                | Some(
                    NotLeaderOrFollower
                    | NotEnoughReplicasAfterAppend
                    | RequestTimedOut
                    | KafkaStorageError
                    | UnknownServerError,
                ) => {
                    parcel.in_doubt = true;
                    self.fail([parcel], error);
                }
                Some(_) => self.fail([parcel], error),
            }
        }
    }

    fn follows_failure(&self, parcel: &Parcel) -> bool {
        let is_earlier = |other: &Parcel| other.tags.first() < parcel.tags.first();
        self.undelivered
            .iter()
            .any(|other| other.partition == parcel.partition && is_earlier(other))
    }

    fn deliver(&mut self, parcel: Parcel) {
        self.must_stop |= !self.idempotent && self.follows_failure(&parcel);
        self.accepted.insert(parcel.partition);
        self.delivered_messages += parcel.tags.len() as u64;
    }

    /// Notes that no reply will come for `parcels`, nor for any other request to `node`.
    fn lose(&mut self, node: NodeId, mut parcels: Vec<Parcel>, error: Option<ClientError>) {
        self.cut_off.insert(node);
        parcels.iter_mut().for_each(|parcel| parcel.in_doubt = true);
        match error {
            Some(error) => self.fail(parcels, error),
            None => self.undelivered.extend(parcels),
        }
    }

    fn fail(&mut self, parcels: impl IntoIterator<Item = Parcel>, error: ClientError) {
        for parcel in parcels {
            self.must_stop |= parcel.in_doubt && !self.idempotent;
            self.undelivered.push(parcel);
        }
        if self.trouble.as_ref().is_none_or(|known| known.is_transient() && !error.is_transient()) {
            self.trouble = Some(error);
        }
    }
}
