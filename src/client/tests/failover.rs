//! The client against three scripted brokers that share one partition, and fail in turn.

use std::ops::ControlFlow;

use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};

use super::*;

/// A silent broker costs this much.
const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Health {
    #[default]
    Up,
    /// Closes every connection.
    Dead,
    /// Reads requests and answers none.
    Silent,
    /// Has stepped down, but still names broker 0 as the leader.
    CutOff,
    /// Has not heard of the topic.
    Behind,
}

#[derive(Default)]
struct World {
    ports: Vec<u16>,
    health: [Health; 3],
    leader: i32,
    controller: i32,
    /// Metadata replies that are yet to name no leader.
    leaderless_replies: u32,
    /// CreateTopics requests that are yet to be declined.
    declined_creations: u32,
    creations: u32,
    script: Script,
    batches: Vec<Vec<u8>>,
    is_stopped: bool,
}

struct Brokers(Arc<Mutex<World>>);

impl Brokers {
    fn start() -> Self {
        let world = Arc::<Mutex<World>>::default();
        for node in 0..3 {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            world.lock().unwrap().ports.push(listener.local_addr().unwrap().port());
            let shared = Arc::clone(&world);
            thread::spawn(move || {
                for stream in listener.incoming().take_while(|_| !shared.lock().unwrap().is_stopped)
                {
                    let world = Arc::clone(&shared);
                    let answer = move |request| world.lock().unwrap().answer(node, request);
                    thread::spawn(move || serve(stream?, answer));
                }
            });
        }
        Self(world)
    }

    fn world(&self) -> std::sync::MutexGuard<'_, World> {
        self.0.lock().unwrap()
    }

    /// A client that knows only broker 0, which is the first leader.
    fn connect(&self) -> Cluster {
        let address = format!("127.0.0.1:{}", self.world().ports[0]);
        Cluster::connect(&address, &Security::NONE, SHORT_TIMEOUT).unwrap()
    }

    /// Broker 2 takes over from broker 0, after an election that clients get to see.
    fn fail_over(&self, health: Health) {
        let mut world = self.world();
        (world.health[0], world.leader, world.leaderless_replies) = (health, 2, 2);
    }
}

impl Drop for Brokers {
    fn drop(&mut self) {
        let Ok(mut world) = self.0.lock() else { return };
        world.is_stopped = true;
        // Wakes the listeners.
        world.ports.iter().for_each(|&port| drop(TcpStream::connect(("127.0.0.1", port))));
    }
}

impl World {
    fn answer(&mut self, node: i32, request: Bytes) -> Option<Vec<u8>> {
        let mut body = request.clone();
        let header = decode_request_header_from_buffer(&mut body).unwrap();
        let (version, mut out) =
            (header.request_api_version, header.correlation_id.to_be_bytes().to_vec());
        let refusal = match self.health[node as usize] {
            Health::Dead => return None,
            Health::Silent => return Some(Vec::new()),
            _ if node == self.leader => 0,
            _ => ResponseError::NotLeaderOrFollower.code(),
        };
        match ApiKey::try_from(header.request_api_key).unwrap() {
            ApiKey::Metadata => self.metadata(node).encode(&mut out, version),
            ApiKey::CreateTopics => self.create().encode(&mut out, version),
            ApiKey::Produce => {
                let request = ProduceRequest::decode(&mut body, version).unwrap();
                let records = request.topic_data[0].partition_data[0].records.as_ref().unwrap();
                let code = if refusal == 0 { self.append(records) } else { refusal };
                produce_reply(code).encode(&mut out, version)
            }
            ApiKey::Fetch => {
                let request = FetchRequest::decode(&mut body, version).unwrap();
                let batch = self.batches.get(request.topics[0].partitions[0].fetch_offset as usize);
                let data = PartitionData::default()
                    .with_error_code(refusal)
                    .with_records(batch.cloned().map(Bytes::from));
                let topic = FetchableTopicResponse::default().with_partitions(vec![data]);
                FetchResponse::default().with_responses(vec![topic]).encode(&mut out, version)
            }
            _ => return answer(request, 0, &Mutex::default()),
        }
        .unwrap();
        Some(out)
    }

    /// Every batch has one message.
    fn append(&mut self, records: &[u8]) -> i16 {
        let (offset, code) = (self.script.log.len(), self.script.append(records));
        if self.script.log.len() > offset {
            self.batches.push([&(offset as i64).to_be_bytes(), &records[8..]].concat());
        }
        code
    }

    fn create(&mut self) -> CreateTopicsResponse {
        let mut result = CreatableTopicResult::default();
        match self.declined_creations.checked_sub(1) {
            Some(left) => {
                self.declined_creations = left;
                result.error_code = ResponseError::NotController.code();
            }
            None => self.creations += 1,
        }
        CreateTopicsResponse::default().with_topics(vec![result])
    }

    fn metadata(&mut self, node: i32) -> MetadataResponse {
        let (mut topic, mut leader) = (MetadataResponseTopic::default(), self.leader);
        match self.health[node as usize] {
            Health::CutOff => leader = 0,
            Health::Behind => topic.error_code = ResponseError::UnknownTopicOrPartition.code(),
            _ if self.leaderless_replies > 0 => {
                (self.leaderless_replies, leader) = (self.leaderless_replies - 1, -1);
            }
            _ => {}
        }
        topic.partitions.push(MetadataResponsePartition::default().with_leader_id(leader.into()));
        let brokers = (0..).zip(&self.ports).map(|(node, &port)| {
            let broker = MetadataResponseBroker::default().with_node_id(BrokerId(node));
            broker.with_host("127.0.0.1".into()).with_port(port.into())
        });
        MetadataResponse::default()
            .with_brokers(brokers.collect())
            .with_controller_id(self.controller.into())
            .with_topics(vec![topic])
    }
}

const FAILURES: [Health; 5] =
    [Health::Up, Health::Dead, Health::Silent, Health::CutOff, Health::Behind];

fn producer(brokers: &Brokers) -> Producer {
    Producer::new(brokers.connect(), "t", options(true)).unwrap()
}

fn send(producer: &mut Producer, tags: std::ops::Range<u64>) {
    for tag in tags {
        producer.push(&message(tag)).and_then(|()| producer.dispatch()).unwrap();
    }
}

#[test]
fn a_producer_follows_a_new_leader_whatever_became_of_the_old() {
    for health in FAILURES {
        let brokers = Brokers::start();
        let mut producer = producer(&brokers);
        send(&mut producer, 0..5);
        brokers.fail_over(health);
        send(&mut producer, 5..15);
        producer.flush().unwrap();
        assert_eq!(producer.tally(), Tally { delivered: 15, ..Tally::default() }, "{health:?}");
        assert_eq!(brokers.world().script.log, Vec::from_iter(0..15), "{health:?}");
    }
}

#[test]
fn a_consumer_follows_a_new_leader_whatever_became_of_the_old() {
    for health in FAILURES {
        let brokers = Brokers::start();
        let mut producer = producer(&brokers);
        send(&mut producer, 0..4);
        producer.flush().unwrap();

        let (mut cluster, mut seen) = (brokers.connect(), Vec::new());
        let cursor = Cursor { partition: 0, offset: 0, end_offset: 4 };
        let mut consumer = Consumer::new(cluster.topic("t").unwrap(), vec![cursor]);
        for poll in 0..4 {
            if poll == 2 {
                brokers.fail_over(health);
            }
            let flow = consumer.poll(&mut cluster, |_, record| {
                seen.push(record.offset);
                ControlFlow::Continue(())
            });
            assert!(flow.is_ok(), "{health:?}: {flow:?}");
        }
        assert_eq!(seen, [0, 1, 2, 3], "{health:?}");
    }
}

#[test]
fn a_topic_is_gone_only_if_no_broker_knows_it() {
    let brokers = Brokers::start();
    let mut cluster = brokers.connect();
    let mut topic = cluster.topic("t").unwrap();
    brokers.world().health = [Health::Behind, Health::Behind, Health::Up];
    (0..5).for_each(|_| cluster.refresh(&mut topic).unwrap());
    brokers.world().health = [Health::Behind; 3];
    assert!(cluster.refresh(&mut topic).unwrap_err().is_unknown_topic());
}

#[test]
fn a_topic_is_created_once_while_the_controller_changes() {
    let brokers = Brokers::start();
    {
        let mut world = brokers.world();
        (world.controller, world.health[1], world.declined_creations) = (1, Health::Dead, 2);
    }
    brokers.connect().create_topic("t", None, &[]).unwrap();
    assert_eq!(brokers.world().creations, 1);
}
