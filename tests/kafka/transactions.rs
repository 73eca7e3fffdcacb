//! Transactions, request by request.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_transactions_response::TransactionState;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use crate::code;
use crate::common::batch::{Batch, Producer};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, unique_name, wait_for};
use crate::versions::versions;

/// The last versions before KIP-890's second part.
const OLD_PRODUCE: i16 = 11;
const OLD_END: i16 = 4;

/// A transactional producer that writes to one topic.
struct Client {
    connection: Connection,
    topic: Topic,
    id: TransactionalId,
    producer: Producer,
}

impl Client {
    fn new(broker: &Broker, topic: &Topic) -> Self {
        Self::named(broker, topic, &unique_name(), 60_000)
    }

    fn named(broker: &Broker, topic: &Topic, id: &str, timeout_ms: i32) -> Self {
        let mut client = Self {
            connection: broker.connect(),
            topic: topic.clone(),
            id: text(id),
            producer: Producer::NONE,
        };
        for kind in [0, 1] {
            client
                .connection
                .call(1, &FindCoordinatorRequest::default().with_key(text(id)).with_key_type(kind));
        }
        assert_eq!(client.init(5, timeout_ms), 0);
        client
    }

    fn init(&mut self, version: i16, timeout_ms: i32) -> i16 {
        let own = if version >= 3 { self.producer } else { Producer::NONE };
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(timeout_ms)
            .with_producer_id(own.id.into())
            .with_producer_epoch(own.epoch);
        let response = self.connection.call(version, &request);
        if response.error_code == 0 {
            self.producer = Producer {
                id: response.producer_id.0,
                epoch: response.producer_epoch,
                sequence: 0,
            };
        }
        response.error_code
    }

    fn add(&mut self, version: i16, partitions: &[i32]) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(text(&self.topic.name))
            .with_partitions(partitions.into());
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(self.producer.id.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let results = only(self.connection.call(version, &request).results_by_topic_v3_and_below);
        results.results_by_partition.iter().map(|it| it.partition_error_code).collect()
    }

    /// Writes two records to partition 0.
    fn produce(&mut self, version: i16) -> i16 {
        let batch = Batch { is_transactional: true, ..Batch::of(2).by(self.producer) };
        let request = produce_request(&self.topic, [(0, batch.encode())])
            .with_transactional_id(Some(self.id.clone()));
        let error_code = produced(self.connection.call(version, &request)).error_code;
        self.producer.sequence += 2 * i32::from(error_code == 0);
        error_code
    }

    fn write(&mut self) {
        assert_eq!((self.add(3, &[0]), self.produce(OLD_PRODUCE)), (vec![0], 0));
    }

    fn end(&mut self, version: i16, commits: bool) -> i16 {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_committed(commits);
        let response = self.connection.call(version, &request);
        if version > OLD_END && response.error_code == 0 {
            self.producer = Producer {
                id: response.producer_id.0,
                epoch: response.producer_epoch,
                sequence: 0,
            };
        }
        response.error_code
    }

    /// The group has the name of the transactional id.
    fn add_group(&mut self, version: i16) -> i16 {
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_group_id(text(&self.id));
        self.connection.call(version, &request).error_code
    }

    fn stage(&mut self, version: i16, offset: i64, generation: i32) -> i16 {
        let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(text(&self.topic.name))
            .with_partitions(vec![partition]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(self.producer.id.into())
            .with_producer_epoch(self.producer.epoch)
            .with_group_id(text(&self.id))
            .with_generation_id_or_member_epoch(generation)
            .with_topics(vec![topic]);
        only(only(self.connection.call(version, &request).topics).partitions).error_code
    }

    fn committed(&mut self, requires_stable: bool) -> Result<i64, i16> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(&self.id))
            .with_topics(None)
            .with_require_stable(requires_stable);
        let Some(topic) = self.connection.call(7, &request).topics.pop() else { return Ok(-1) };
        let partition = only(topic.partitions);
        if partition.error_code == 0 {
            Ok(partition.committed_offset)
        } else {
            Err(partition.error_code)
        }
    }

    fn describe(&mut self) -> TransactionState {
        let request =
            DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        only(self.connection.call(0, &request).transaction_states)
    }

    fn fetch(&mut self, offset: i64, isolation: i8) -> PartitionData {
        fetched(self.connection.call(
            FETCH,
            &fetch_request(&self.topic, [(0, offset)]).with_isolation_level(isolation),
        ))
    }

    /// The producer ids and first offsets that a committed fetch names.
    fn aborted(&mut self, offset: i64) -> Vec<(i64, i64)> {
        let aborted = self.fetch(offset, 1).aborted_transactions.unwrap();
        aborted.iter().map(|it| (it.producer_id.0, it.first_offset)).collect()
    }
}

fn start() -> (Broker, Topic) {
    let broker = Broker::spawn(Options::default());
    let topic = broker.topic(2);
    (broker, topic)
}

#[test]
fn a_committed_fetch_stops_before_an_open_transaction_and_wakes_when_it_ends() {
    let (broker, topic) = start();
    let (mut client, mut other) = (Client::new(&broker, &topic), broker.connect());
    other.append(&topic, 0, &Batch::of(3));
    client.write();
    other.append(&topic, 0, &Batch::of(1));
    for (isolation, count, latest) in [(0, 3, 6), (1, 1, 3)] {
        let data = client.fetch(0, isolation);
        assert_eq!(
            (batches(&data).len(), data.last_stable_offset, data.high_watermark),
            (count, 3, 6)
        );
        let request = list_offsets_request(&topic, 0, LATEST).with_isolation_level(isolation);
        assert_eq!(only(only(other.call(LIST_OFFSETS, &request).topics).partitions).offset, latest);
    }
    let waiting =
        other.send(FETCH, &long_poll(fetch_request(&topic, [(0, 3)]).with_isolation_level(1)));
    assert!(other.is_quiet());
    assert_eq!(client.end(OLD_END, true), 0);
    let data = fetched(other.receive(waiting));
    assert_eq!((data.last_stable_offset, data.aborted_transactions.as_deref()), (7, Some(&[][..])));
    assert_eq!(batches(&data)[2].records[0].key, Some(vec![0, 0, 0, 1]));
}

#[test]
fn the_aborted_list_is_sorted_covers_the_reply_and_survives_a_kill() {
    let (mut broker, topic) = start();
    let [mut a, mut b] = [(); 2].map(|()| Client::new(&broker, &topic));
    // a: 0-1 and 4-5, aborted at 7. b: 2-3, aborted at 6; 8-9, committed at 10.
    a.write();
    b.write();
    a.write();
    assert_eq!([b.end(OLD_END, false), a.end(OLD_END, false)], [0, 0]);
    b.write();
    assert_eq!(b.end(OLD_END, true), 0);
    for _ in 0..2 {
        let (id_a, id_b) = (a.producer.id, b.producer.id);
        assert_eq!(a.aborted(0), [(id_a, 0), (id_b, 2)]);
        assert_eq!(a.aborted(5), [(id_a, 0)], "a fetch that starts inside one still has it named");
        assert_eq!(a.aborted(8), []);
        assert_eq!(a.fetch(0, 0).aborted_transactions, None);
        broker.restart(Stop::Kill);
        a.connection = broker.connect();
    }
}

#[test]
fn a_zombie_and_a_producer_that_timed_out_are_fenced_and_their_records_aborted() {
    let (broker, topic) = start();
    for (first, times_out) in [(0, false), (3, true)] {
        let mut old =
            Client::named(&broker, &topic, &unique_name(), if times_out { 1500 } else { 60_000 });
        old.write();
        if times_out {
            wait_for("the abort", || {
                (old.describe().transaction_state.as_str() == "CompleteAbort").then_some(())
            });
        } else {
            Client::named(&broker, &topic, &old.id, 60_000);
        }
        assert_eq!(
            [old.produce(OLD_PRODUCE), old.produce(PRODUCE), old.stage(5, 1, -1), old.end(1, true)],
            [code::INVALID_PRODUCER_EPOCH; 4]
        );
        assert_eq!(
            [old.end(OLD_END, true), old.end(5, true), old.add(3, &[0])[0], old.add_group(4)],
            [code::PRODUCER_FENCED; 4]
        );
        assert_eq!(old.aborted(first), [(old.producer.id, first)]);
        assert_eq!(old.init(5, 60_000), if times_out { 0 } else { code::PRODUCER_FENCED });
    }
}

#[test]
fn a_write_to_what_was_not_added_is_refused_in_the_code_of_its_version() {
    let (broker, topic) = start();
    let mut client = Client::new(&broker, &topic);
    for is_open in [false, true] {
        assert!(!is_open || client.add(3, &[1]) == [0]);
        let expected = [code::INVALID_TXN_STATE, code::TRANSACTION_ABORTABLE];
        assert_eq!([client.produce(10), client.produce(OLD_PRODUCE)], expected);
        assert_eq!([client.stage(3, 1, -1), client.stage(4, 1, -1)], expected);
    }
    assert_eq!(
        client.add(3, &[0, 2]),
        [code::OPERATION_NOT_ATTEMPTED, code::UNKNOWN_TOPIC_OR_PARTITION]
    );
    assert_eq!(
        (client.produce(10), client.fetch(0, 0).high_watermark),
        (code::INVALID_TXN_STATE, 0)
    );
    assert_eq!([0, 900_001].map(|it| client.init(5, it)), [code::INVALID_TRANSACTION_TIMEOUT; 2]);
    client.producer.id += 1000;
    assert_eq!(client.end(OLD_END, true), code::INVALID_PRODUCER_ID_MAPPING);
}

#[test]
fn an_end_can_be_repeated_but_not_reversed_in_every_version() {
    let (broker, topic) = start();
    for version in versions(ApiKey::EndTxn) {
        let mut client = Client::new(&broker, &topic);
        assert_eq!(
            (client.init(version, 60_000), client.end(version, true)),
            (0, code::INVALID_TXN_STATE)
        );
        assert_eq!((client.add(version.min(3), &[0]), client.produce(OLD_PRODUCE)), (vec![0], 0));
        let (producer, commits) = (client.producer, version % 2 == 0);
        for (commits, expected) in [(commits, 0), (commits, 0), (!commits, code::INVALID_TXN_STATE)]
        {
            client.producer = producer;
            assert_eq!(client.end(version, commits), expected);
        }
        assert_eq!(client.fetch(0, 1).last_stable_offset, 3 * (i64::from(version) + 1));
    }
}

#[test]
fn a_late_end_cannot_end_the_next_transaction_of_a_client_that_knows_kip_890() {
    let (broker, topic) = start();
    let mut client = Client::new(&broker, &topic);
    let feature =
        client.connection.call(3, &ApiVersionsRequest::default()).finalized_features.pop().unwrap();
    assert_eq!((feature.name.as_str(), feature.max_version_level), ("transaction.version", 2));
    let first = client.producer;
    assert_eq!([client.produce(PRODUCE), client.end(5, true), client.produce(PRODUCE)], [0; 3]);
    let second = std::mem::replace(&mut client.producer, first);
    assert_eq!([client.end(5, true), client.end(5, false)], [code::PRODUCER_FENCED; 2]);
    assert_eq!((second.epoch, client.fetch(0, 1).last_stable_offset), (first.epoch + 1, 3));
}

#[test]
fn offsets_in_a_transaction_are_hidden_until_it_commits_in_every_version() {
    let (mut broker, topic) = start();
    let (mut client, mut last) = (Client::new(&broker, &topic), -1);
    for version in versions(ApiKey::TxnOffsetCommit) {
        assert!(version == 5 || client.add_group(version) == 0);
        assert_eq!(client.stage(version, version.into(), -1), 0);
        assert!(version < 3 || client.stage(version, 99, 7) == code::UNKNOWN_MEMBER_ID);
        if version >= 4 {
            broker.restart(Stop::Kill);
            client.connection = broker.connect();
        }
        assert_eq!(
            [client.committed(false), client.committed(true)],
            [Ok(last), Err(code::UNSTABLE_OFFSET_COMMIT)]
        );
        assert_eq!(client.end(version, version % 2 == 1), 0);
        last = if version % 2 == 1 { version.into() } else { last };
        assert_eq!(client.committed(true), Ok(last));
    }
}

#[test]
fn transactions_are_described_and_listed() {
    let (broker, topic) = start();
    let [mut open, mut idle] = [(); 2].map(|()| Client::new(&broker, &topic));
    open.write();
    let state = open.describe();
    assert_eq!(
        (state.transaction_state.as_str(), state.producer_id.0),
        ("Ongoing", open.producer.id)
    );
    assert_eq!(only(state.topics).partitions, [0]);
    let mut list = |version, request: ListTransactionsRequest| {
        let response = idle.connection.call(version, &request);
        (response.transaction_states.len(), response.unknown_state_filters.len())
    };
    let all = ListTransactionsRequest::default;
    assert_eq!(list(0, all()), (2, 0));
    assert_eq!(list(0, all().with_state_filters(vec![text("Ongoing"), text("Nonsense")])), (1, 1));
    assert_eq!(list(1, all().with_producer_id_filters(vec![state.producer_id])), (1, 0));
    assert_eq!(list(1, all().with_duration_filter(3_600_000)), (0, 0));
    idle.id = text("unknown");
    assert_eq!(idle.describe().error_code, code::TRANSACTIONAL_ID_NOT_FOUND);
}

#[test]
fn an_operators_marker_aborts_the_whole_transaction_and_cannot_commit_it() {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    let (broker, topic) = start();
    let mut client = Client::new(&broker, &topic);
    client.write();
    assert_eq!((client.add_group(3), client.stage(3, 7, -1)), (0, 0));
    let Producer { id, epoch, .. } = client.producer;
    let mark = |epoch, commits| {
        let partitions = WritableTxnMarkerTopic::default()
            .with_name(text(&topic.name))
            .with_partition_indexes(vec![0]);
        let marker =
            WritableTxnMarker::default().with_producer_id(id.into()).with_producer_epoch(epoch);
        let marker = marker.with_transaction_result(commits).with_topics(vec![partitions]);
        let reply =
            broker.connect().call(1, &WriteTxnMarkersRequest::default().with_markers(vec![marker]));
        only(only(only(reply.markers).topics).partitions).error_code
    };
    assert_eq!(mark(epoch, true), code::INVALID_REQUEST);
    assert_ne!(mark(epoch + 1, false), 0);
    assert_eq!(client.fetch(0, 1).last_stable_offset, 0);

    assert_eq!(mark(epoch, false), 0);
    assert_eq!((client.aborted(0), client.committed(true)), (vec![(id, 0)], Ok(-1)));
    assert_ne!(client.end(OLD_END, true), 0);
}

#[test]
fn a_pattern_lists_the_ids_that_it_matches_whole() {
    let (broker, topic) = start();
    let _clients = ["job-1", "my-job-2"].map(|it| Client::named(&broker, &topic, it, 60_000));
    let list = |pattern| {
        let request =
            ListTransactionsRequest::default().with_transactional_id_pattern(Some(text(pattern)));
        let reply = broker.connect().call(2, &request);
        (reply.error_code, reply.transaction_states.len())
    };
    assert_eq!(
        ["job.*", "", "job", "("].map(list),
        [(0, 1), (0, 2), (0, 0), (code::INVALID_REGULAR_EXPRESSION, 0)]
    );
}
