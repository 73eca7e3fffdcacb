//! A Kafka broker or cluster in memory, with faults on demand. It reads and writes with `kafka-protocol`, so
//! it checks the generator's hand-written codecs against another implementation.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, Request};

use crate::format::batch::{
    BatchBuilder, BatchHeader, HEADER_BYTES, RecordReader, Sequence, batches,
};
use crate::format::checksum::crc32c;

/// The newest versions of Kafka 2.1, none of which is flexible, and the request that tells which nodes are up.
const VERSIONS: [(ApiKey, i16); 9] = [
    (ApiKey::DescribeCluster, 0),
    (ApiKey::Produce, 7),
    (ApiKey::Fetch, 10),
    (ApiKey::ListOffsets, 4),
    (ApiKey::Metadata, 7),
    (ApiKey::ApiVersions, 2),
    (ApiKey::CreateTopics, 3),
    (ApiKey::DeleteTopics, 3),
    (ApiKey::InitProducerId, 1),
];

/// What to do with a Produce request.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    /// Stop the whole broker for a while.
    Stall(Duration),
    Refuse,
    /// Acknowledge the batch and do not keep it.
    Lose,
    Duplicate,
    /// Change a byte of a value, and make the CRC agree.
    Alter,
    Disconnect,
    /// Never answer this connection again.
    Ignore,
    /// Move every partition to the next node.
    Elect,
    /// Leave only the leaders in sync.
    Lag,
}

#[derive(Default)]
struct Log {
    /// By last offset.
    batches: BTreeMap<i64, Vec<u8>>,
    start_offset: i64,
    end_offset: i64,
    /// By producer id.
    sequences: BTreeMap<i64, Sequence>,
}

#[derive(Default)]
pub struct State {
    topics: BTreeMap<TopicName, Vec<Log>>,
    producer_ids: i64,
    nodes: i32,
    replication_factor: i16,
    elections: i32,
    /// Descriptions of a topic that are yet to show it without its followers, or without leaders too.
    pub unsettled_replies: u32,
    /// Produce requests that came before those.
    pub early_requests: u64,
    pub is_lagging: bool,
    pub topic_config: Vec<(String, String)>,
    pub produce_requests: u64,
    pub refused_requests: u64,
    pub stored_messages: u64,
    /// The header of the last batch.
    pub header: Option<BatchHeader>,
    is_stopped: bool,
}

pub struct Mock(Arc<Shared>);

struct Shared {
    /// Of each node.
    addresses: Vec<SocketAddr>,
    state: Mutex<State>,
    /// Given the number of a Produce request, from 0.
    fault: Box<dyn Fn(u64) -> Fault + Send + Sync>,
}

impl Mock {
    pub fn start(fault: impl Fn(u64) -> Fault + Send + Sync + 'static) -> Self {
        Self::cluster(1, fault)
    }

    /// The nodes share their logs, and lead a topic's partitions in turn.
    pub fn cluster(nodes: i32, fault: impl Fn(u64) -> Fault + Send + Sync + 'static) -> Self {
        let listeners =
            Vec::from_iter((0..nodes).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let addresses = listeners.iter().map(|it| it.local_addr().unwrap()).collect();
        let state = Mutex::new(State { nodes, ..State::default() });
        let mock = Self(Arc::new(Shared { addresses, state, fault: Box::new(fault) }));
        for (node, listener) in (0..).zip(listeners) {
            let shared = Arc::clone(&mock.0);
            thread::spawn(move || {
                for socket in listener.incoming().take_while(|_| !shared.state().is_stopped) {
                    let shared = Arc::clone(&shared);
                    thread::spawn(move || shared.serve(node, socket?));
                }
            });
        }
        mock
    }

    pub fn address(&self) -> String {
        self.0.addresses[0].to_string()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0.state()
    }

    pub fn has_topics(&self) -> bool {
        !self.state().topics.is_empty()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        self.state().is_stopped = true;
        // Wakes the listeners.
        self.0.addresses.iter().for_each(|address| drop(TcpStream::connect(address)));
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn serve(&self, node: i32, mut socket: TcpStream) -> io::Result<()> {
        socket.set_nodelay(true)?;
        loop {
            let mut size = [0; 4];
            socket.read_exact(&mut size)?;
            let mut frame = vec![0; u32::from_be_bytes(size) as usize];
            socket.read_exact(&mut frame)?;
            let mut body = Bytes::from(frame);
            let header = RequestHeader::decode(&mut body, 1).unwrap();
            let call = Call { version: header.request_api_version, body };

            let reply = match ApiKey::try_from(header.request_api_key).unwrap() {
                ApiKey::ApiVersions => call.answer(|_: ApiVersionsRequest| versions()),
                ApiKey::Metadata => call.answer(|request| self.metadata(request)),
                ApiKey::DescribeCluster => call.answer_flexibly(|_: DescribeClusterRequest| {
                    let brokers = vec![Default::default(); self.addresses.len()];
                    DescribeClusterResponse::default().with_brokers(brokers)
                }),
                ApiKey::CreateTopics => call.answer(|request| self.state().create(request)),
                ApiKey::DeleteTopics => call.answer(|request| self.state().delete(request)),
                ApiKey::ListOffsets => call.answer(|request| self.state().offsets(request)),
                ApiKey::InitProducerId => call.answer(|request| self.state().identify(request)),
                ApiKey::Fetch => {
                    // Stands in for waiting until there are messages.
                    thread::sleep(Duration::from_millis(1));
                    call.answer(|request| self.state().fetch(node, request))
                }
                ApiKey::Produce => {
                    let (mut acks, mut fault) = (0, Fault::None);
                    let reply = call.answer(|request: ProduceRequest| {
                        let mut state = self.state();
                        (acks, fault) = (request.acks, (self.fault)(state.produce_requests));
                        state.produce(node, request, fault)
                    });
                    match fault {
                        Fault::Disconnect => return Ok(()),
                        Fault::Ignore => return io::copy(&mut socket, &mut io::sink()).map(drop),
                        _ if acks == 0 => continue,
                        _ => reply,
                    }
                }
                other => panic!("{other:?} is not advertised"),
            };
            let size = (4 + reply.len() as u32).to_be_bytes();
            socket
                .write_all(&[&size, &header.correlation_id.to_be_bytes(), &reply[..]].concat())?;
        }
    }

    fn metadata(&self, request: MetadataRequest) -> MetadataResponse {
        let topics = request.topics.unwrap().into_iter();
        let topics = topics.map(|topic| self.state().describe(topic.name.unwrap()));
        let brokers = (0..).zip(&self.addresses).map(|(node, address)| {
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(node));
            broker.with_host("127.0.0.1".into()).with_port(address.port().into())
        });
        MetadataResponse::default().with_brokers(brokers.collect()).with_topics(topics.collect())
    }
}

struct Call {
    version: i16,
    body: Bytes,
}

impl Call {
    /// The headers of a flexible version end with a count of tagged fields.
    fn answer_flexibly<R: Request>(self, handle: impl FnOnce(R) -> R::Response) -> Vec<u8> {
        [vec![0], Self { body: self.body.slice(1..), ..self }.answer(handle)].concat()
    }

    fn answer<R: Request>(mut self, handle: impl FnOnce(R) -> R::Response) -> Vec<u8> {
        let request = R::decode(&mut self.body, self.version).unwrap();
        assert!(self.body.is_empty(), "bytes follow the request");
        let mut reply = Vec::new();
        handle(request).encode(&mut reply, self.version).unwrap();
        reply
    }
}

fn versions() -> ApiVersionsResponse {
    let api = |(key, max)| ApiVersion::default().with_api_key(key as i16).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(VERSIONS.map(api).into())
}

impl State {
    /// Leaves the messages whose offsets `keep` picks, and moves each log's start to `start_offset`.
    pub fn compact(&mut self, start_offset: i64, keep: impl Fn(i64) -> bool) {
        for log in self.topics.values_mut().flatten() {
            log.start_offset = start_offset;
            std::mem::take(&mut log.batches).values().for_each(|batch| log.thin(batch, &keep));
        }
    }

    fn create(&mut self, mut request: CreateTopicsRequest) -> CreateTopicsResponse {
        let topic = request.topics.pop().unwrap();
        let config = topic.configs.into_iter().map(|c| (c.name.to_string(), c.value.unwrap()));
        self.topic_config = config.map(|(name, value)| (name, value.to_string())).collect();
        self.replication_factor = topic.replication_factor;
        self.topics.insert(topic.name, (0..topic.num_partitions).map(|_| Log::default()).collect());
        CreateTopicsResponse::default().with_topics(vec![CreatableTopicResult::default()])
    }

    fn delete(&mut self, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
        self.topics.remove(&request.topic_names[0]).unwrap();
        let deleted = DeletableTopicResult::default().with_name(Some(TopicName::default()));
        DeleteTopicsResponse::default().with_responses(vec![deleted])
    }

    fn identify(&mut self, _: InitProducerIdRequest) -> InitProducerIdResponse {
        self.producer_ids += 1;
        InitProducerIdResponse::default().with_producer_id(self.producer_ids.into())
    }

    fn offsets(&self, request: ListOffsetsRequest) -> ListOffsetsResponse {
        let ends = (0..).zip(&self.topics[&request.topics[0].name]).map(|(index, log)| {
            let partition = ListOffsetsPartitionResponse::default().with_partition_index(index);
            let is_earliest = request.topics[0].partitions[0].timestamp == -2;
            partition.with_offset(if is_earliest { log.start_offset } else { log.end_offset })
        });
        let topic = ListOffsetsTopicResponse::default().with_partitions(ends.collect());
        ListOffsetsResponse::default().with_topics(vec![topic])
    }

    fn leader(&self, partition: i32) -> i32 {
        (partition + self.elections) % self.nodes
    }

    fn describe(&mut self, name: TopicName) -> MetadataResponseTopic {
        let partition = |index| {
            let ring =
                (0..self.replication_factor.into()).map(|step: i32| self.leader(index + step));
            let replicas: Vec<_> = ring.map(BrokerId).collect();
            let lags = self.is_lagging || self.unsettled_replies > 0;
            MetadataResponsePartition::default()
                .with_partition_index(index)
                .with_leader_id(if self.unsettled_replies > 5 { BrokerId(-1) } else { replicas[0] })
                .with_isr_nodes(replicas[..if lags { 1 } else { replicas.len() }].to_vec())
                .with_replica_nodes(replicas)
        };
        let partitions = (0..self.topics[&name].len() as i32).map(partition).collect();
        self.unsettled_replies = self.unsettled_replies.saturating_sub(1);
        MetadataResponseTopic::default().with_name(Some(name)).with_partitions(partitions)
    }

    fn produce(&mut self, node: i32, mut request: ProduceRequest, fault: Fault) -> ProduceResponse {
        self.produce_requests += 1;
        self.early_requests += u64::from(self.unsettled_replies > 0);
        let mut topic = request.topic_data.pop().unwrap();
        let data = topic.partition_data.pop().unwrap();
        let mut batch = data.records.unwrap().to_vec();
        let header = BatchHeader::parse(&batch).unwrap();
        assert_eq!((header.total_bytes(), header.crc), (batch.len(), crc32c(&batch[21..])));
        self.header = Some(header);

        let mut result = PartitionProduceResponse::default().with_index(data.index);
        let leads = node == self.leader(data.index);
        let copies = match fault {
            _ if !leads => 0,
            Fault::Refuse | Fault::Lose => 0,
            Fault::Duplicate => 2,
            _ => 1,
        };
        match fault {
            _ if !leads => {
                self.refused_requests += 1;
                result.error_code = ResponseError::NotLeaderOrFollower.code();
            }
            Fault::Elect => self.elections += 1,
            Fault::Lag => self.is_lagging = true,
            Fault::Stall(time) => thread::sleep(time),
            Fault::Refuse => {
                self.refused_requests += 1;
                result.error_code = ResponseError::NotEnoughReplicas.code();
            }
            Fault::Alter => {
                *batch.iter_mut().nth_back(1).unwrap() ^= 1;
                let crc = crc32c(&batch[21..]);
                batch[17..21].copy_from_slice(&crc.to_be_bytes());
            }
            _ => {}
        }
        // A failed run deletes its topics while its last requests still arrive.
        if let Some(logs) = self.topics.get_mut(&topic.name) {
            let log = &mut logs[data.index as usize];
            result.base_offset = log.end_offset;
            (0..copies).for_each(|_| log.append(header, batch.clone()));
            self.stored_messages += copies * header.record_count as u64;
        }
        let topic = TopicProduceResponse::default().with_name(topic.name);
        ProduceResponse::default()
            .with_responses(vec![topic.with_partition_responses(vec![result])])
    }

    fn fetch(&self, node: i32, request: FetchRequest) -> FetchResponse {
        let topics = request.topics.into_iter().filter_map(|topic| {
            let logs = self.topics.get(&topic.topic)?;
            let partitions = topic.partitions.iter().map(|wanted| {
                let log = &logs[wanted.partition as usize];
                let records = log.read(wanted.fetch_offset, wanted.partition_max_bytes as usize);
                let data = PartitionData::default().with_partition_index(wanted.partition);
                if node != self.leader(wanted.partition) {
                    return data.with_error_code(ResponseError::NotLeaderOrFollower.code());
                }
                match wanted.fetch_offset < log.start_offset {
                    true => data.with_error_code(ResponseError::OffsetOutOfRange.code()),
                    false => data.with_records(Some(records.into())),
                }
            });
            let reply = FetchableTopicResponse::default().with_partitions(partitions.collect());
            Some(reply.with_topic(topic.topic))
        });
        FetchResponse::default().with_responses(topics.collect())
    }
}

impl Log {
    fn append(&mut self, header: BatchHeader, mut batch: Vec<u8>) {
        let BatchHeader { producer_id, producer_epoch, .. } = header;
        if producer_id >= 0 {
            let first = Sequence { producer_id, producer_epoch, base_sequence: 0 };
            let expected = self.sequences.entry(producer_id).or_insert(first);
            assert_eq!(header.base_sequence, expected.base_sequence);
            expected.advance(header.record_count);
        }
        batch[..8].copy_from_slice(&self.end_offset.to_be_bytes());
        self.end_offset += i64::from(header.record_count);
        self.batches.insert(self.end_offset - 1, batch);
    }

    /// Stores each message that is kept as a batch of its own, and an empty batch for each other.
    fn thin(&mut self, batch: &[u8], keep: impl Fn(i64) -> bool) {
        let mut reader = RecordReader::new();
        for record in reader.read(batches(batch).next().unwrap().unwrap()).unwrap() {
            let (record, mut builder, mut out) = (record.unwrap(), BatchBuilder::default(), vec![]);
            if keep(record.offset) {
                builder.push(record.timestamp_ms, record.key, record.value, &[]);
            }
            builder.finish(None, &mut out).unwrap();
            let mut header = BatchHeader::parse(&out).unwrap();
            (header.base_offset, header.last_offset_delta) = (record.offset, 0);
            header.crc = crc32c(&[&header.encode()[21..], &out[HEADER_BYTES..]].concat());
            out[..HEADER_BYTES].copy_from_slice(&header.encode());
            self.batches.insert(record.offset, out);
        }
    }

    /// Like Kafka, gives the first batch whole, and cuts a later one at the limit.
    fn read(&self, offset: i64, limit_bytes: usize) -> Vec<u8> {
        let mut batches = self.batches.range(offset..).map(|(_, batch)| batch);
        let mut records = batches.next().cloned().unwrap_or_default();
        let limit_bytes = limit_bytes.max(records.len());
        while let Some(batch) = batches.next().filter(|_| records.len() < limit_bytes) {
            records.extend_from_slice(batch);
        }
        records.truncate(limit_bytes);
        records
    }
}
