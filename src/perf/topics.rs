//! A run's topics: creates them under a fresh name, assigns their partitions to connections, and
//! deletes them. No topic that existed before is touched.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::error::Undeleted;
use super::generator::{
    AckTotals, Consumer, Partition, Producer, Tally, check_fetch_version, check_produce_version,
};
use super::leaders::{Leaders, end_offsets};
use super::log_start::LogStart;
use super::{Error, Report, Workload, check_interrupt};
use crate::client::{ClientError, Cluster, Connection, Security, Topic};

/// How often to ask whether the broker's offsets have caught up with its acknowledgements.
const POLL: Duration = Duration::from_millis(20);

pub struct Topics {
    address: String,
    security: Security,
    timeout: Duration,
    cluster: Cluster,
    leaders: Leaders,
    prefix: String,
    /// Every topic that may exist, even if its creation seemed to fail.
    names: Vec<String>,
}

/// Topics that were created together, and who writes where in them.
#[derive(Default)]
pub struct TopicSet {
    pub topics: Vec<Topic>,
    /// The partitions of all topics, with the leader of each and the streams that write to it.
    pub partitions: Vec<Partition>,
    leaders: Vec<i32>,
    writers: Vec<Vec<u32>>,
}

impl TopicSet {
    /// How many pairs of a producer and a partition there are.
    pub fn streams(&self) -> usize {
        self.writers.iter().map(Vec::len).sum()
    }
}

impl Topics {
    pub fn connect(address: &str, security: &Security, timeout: Duration) -> Result<Self, Error> {
        Ok(Self {
            address: address.to_owned(),
            security: security.clone(),
            timeout,
            cluster: Cluster::connect(address, security, timeout)?,
            leaders: Leaders::new(timeout),
            prefix: format!("keelmq-bench-{:08x}-", rand::random::<u32>()),
            names: Vec::new(),
        })
    }

    /// Follows a restarted broker to its new address, and waits until it serves the first topic.
    pub fn reconnect(&mut self, address: &str, set: &mut TopicSet) -> Result<(), Error> {
        self.cluster = Cluster::connect(address, &self.security, self.timeout)?;
        self.address = address.to_owned();
        set.topics[0] = self.cluster.topic(&set.partitions[0].topic)?;
        end_offsets(&mut self.cluster, &mut set.topics[0])?;
        Ok(())
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    /// The address of each node.
    pub fn addresses(&self) -> Vec<&str> {
        match self.leaders.nodes() {
            [] | [_] => vec![&self.address],
            nodes => nodes.iter().filter_map(|&node| self.cluster.address(node)).collect(),
        }
    }

    /// Waits until the cluster lists so many nodes.
    pub fn await_nodes(&mut self, count: usize, interrupt: &AtomicBool) -> Result<(), Error> {
        self.leaders.await_nodes(&mut self.cluster, count, interrupt)
    }

    /// Fails if a produce has found that its partition's leader is another by now.
    pub fn check_refusals(&self, tally: &Tally) -> Result<(), Error> {
        self.leaders.check_refusals(tally)
    }

    /// Names the change of leader behind `error`, if there was one.
    pub fn explain(&mut self, error: Error) -> Error {
        self.leaders.explain(&mut self.cluster, error)
    }

    /// Adds the nodes and the replicas to a report, and warns if they changed during the run.
    pub fn describe(&mut self, report: &mut Report) {
        self.leaders.describe(&mut self.cluster, report);
    }

    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// A name for another topic, which is deleted with the rest if it exists by then.
    pub fn new_name(&mut self) -> String {
        let name = format!("{}{}", self.prefix, self.names.len());
        self.names.push(name.clone());
        name
    }

    /// Creates new topics, and waits until each partition's replicas are in sync and its leader
    /// serves it.
    pub fn create(
        &mut self,
        workload: &Workload,
        interrupt: &AtomicBool,
    ) -> Result<TopicSet, Error> {
        let config: Vec<_> = workload.topic_config.clone().into_iter().collect();
        let (mut set, first) = (TopicSet::default(), self.names.len());
        for _ in 0..workload.topics {
            check_interrupt(interrupt)?;
            let name = self.new_name();
            let partitions = Some(workload.partitions as i32);
            let created = self.cluster.create_replicated_topic(
                &name,
                partitions,
                workload.replication_factor,
                &config,
            );
            // A refused topic does not exist, and its deletion would be refused as well.
            let refusal = created.as_ref().err().and_then(ClientError::refusal);
            self.names.pop_if(|_| refusal == Some(ResponseError::TopicAuthorizationFailed));
            set.topics.push(created?);
        }
        self.leaders.await_topics(&mut self.cluster, &mut set.topics, interrupt)?;
        for (topic, name) in set.topics.iter().zip(&self.names[first..]) {
            for index in topic.partitions() {
                let number = set.partitions.len();
                set.partitions.push(Partition { number, topic: name.clone(), index });
                set.leaders.push(topic.leader(index)?);
                set.writers.push(Vec::new());
            }
        }
        Ok(set)
    }

    pub fn producers(
        &mut self,
        set: &mut TopicSet,
        workload: &Workload,
        interrupt: &AtomicBool,
    ) -> Result<Vec<Producer>, Error> {
        let mut producers = Vec::new();
        let mut stream_ids = 0..;
        for (number, share) in
            (0..).zip(distribute(&set.leaders, workload.connections, "connections")?)
        {
            check_interrupt(interrupt)?;
            let socket = self.open(share.leader)?.into_stream();
            let sequence =
                workload.idempotent.then(|| self.cluster.init_producer_id()).transpose()?;
            let streams = share.partitions.into_iter().zip(&mut stream_ids).map(|(at, stream)| {
                set.writers[at].push(stream);
                (stream, set.partitions[at].clone())
            });
            producers.push(Producer::new(socket, number, streams, workload.acks, sequence)?);
        }
        Ok(producers)
    }

    /// Comes after [`Self::producers`], which decides who writes where.
    pub fn consumers(
        &self,
        set: &TopicSet,
        workload: &Workload,
        interrupt: &AtomicBool,
    ) -> Result<Vec<Consumer>, Error> {
        let consumer = |share: &ConnectionShare| {
            check_interrupt(interrupt)?;
            let partition = |at: usize| (set.partitions[at].clone(), &set.writers[at][..]);
            let connection = self.open(share.leader)?;
            check_fetch_version(&connection)?;
            Consumer::new(connection.into_stream(), share.partitions.iter().copied().map(partition))
        };
        let read = workload.read_partitions.map_or(set.leaders.len(), |count| count as usize);
        let shares = distribute(&set.leaders[..read], workload.consumers, "consumers")?;
        (0..=workload.extra_consumer_sets).flat_map(|_| &shares).map(consumer).collect()
    }

    /// A view of the start of one of the set's partitions.
    pub fn log_start<'a>(
        &self,
        set: &TopicSet,
        partition: &'a Partition,
    ) -> Result<LogStart<'a>, Error> {
        Ok(LogStart::new(self.open_for(set, partition)?, partition))
    }

    /// A connection to a partition's leader.
    pub fn open_for(&self, set: &TopicSet, partition: &Partition) -> Result<Connection, Error> {
        self.open(set.leaders[partition.number])
    }

    /// Each connection makes a round trip before the next opens, so no listen queue overflows.
    fn open(&self, leader: i32) -> Result<Connection, Error> {
        let unlisted = || ClientError::Incomplete { subject: format!("broker {leader}") };
        let address = self.cluster.address(leader).ok_or_else(unlisted)?;
        let connection = Connection::connect(address, &self.security, self.timeout)?;
        check_produce_version(&connection)?;
        Ok(connection)
    }

    /// Checks that each partition is as long as the producers believe. Its visible end may trail
    /// the acknowledgements for a moment.
    pub fn check_stored(
        &mut self,
        set: &mut TopicSet,
        ack_totals: &AckTotals,
        interrupt: &AtomicBool,
    ) -> Result<(), Error> {
        let mut rest = &set.partitions[..];
        for topic in &mut set.topics {
            let own = rest.split_off(..topic.leaders.len()).unwrap_or_default();
            let since = Instant::now();
            loop {
                check_interrupt(interrupt)?;
                let ends = end_offsets(&mut self.cluster, topic)?;
                let short = own.iter().zip(ends).find_map(|(partition, end)| {
                    let missing =
                        ack_totals.total(partition)?.messages.saturating_sub(end.max(0) as u64);
                    (missing > 0).then(|| (partition.to_string(), missing))
                });
                match short {
                    None => break,
                    Some(_) if since.elapsed() < self.timeout => std::thread::sleep(POLL),
                    Some((partition, messages)) => return Err(Error::Lost { partition, messages }),
                }
            }
        }
        Ok(())
    }

    /// Stops at the first failure, because a broker that hangs would hang once for each topic.
    pub fn delete(&mut self) -> Result<(), Undeleted> {
        for name in &self.names {
            match self.cluster.delete_topic(name) {
                Err(error) if error.refusal() != Some(ResponseError::UnknownTopicOrPartition) => {
                    return Err(Undeleted { prefix: self.prefix.clone(), source: error.into() });
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// One connection's broker, and its partitions there.
#[derive(Debug, PartialEq)]
struct ConnectionShare {
    leader: i32,
    partitions: Vec<usize>,
}

/// Shares the connections among the brokers by how many partitions each leads, and then assigns a
/// broker's partitions to its connections until all of both are used.
fn distribute(
    leaders: &[i32],
    connections: u32,
    setting: &'static str,
) -> Result<Vec<ConnectionShare>, Error> {
    let mut brokers = BTreeMap::<i32, (Vec<usize>, usize)>::new();
    for (partition, &leader) in leaders.iter().enumerate() {
        brokers.entry(leader).or_default().0.push(partition);
    }
    if (1..brokers.len()).contains(&(connections as usize)) {
        return Err(Error::TooFewConnections { setting, leaders: brokers.len() });
    }
    for _ in 0..connections {
        let neediest =
            brokers.values_mut().min_by(|a, b| (a.1 * b.0.len()).cmp(&(b.1 * a.0.len())));
        neediest.into_iter().for_each(|(_, share)| *share += 1);
    }
    let shares = brokers.iter().flat_map(|(&leader, (led, share))| {
        (0..*share).map(move |first| {
            let slots = (first..led.len().max(*share)).step_by(*share);
            ConnectionShare {
                leader,
                partitions: slots.map(|slot| led[slot % led.len()]).collect(),
            }
        })
    });
    Ok(shares.collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn distributed(leaders: &[i32], connections: u32) -> Vec<(i32, Vec<usize>)> {
        let shares = distribute(leaders, connections, "connections").unwrap();
        shares.into_iter().map(|share| (share.leader, share.partitions)).collect()
    }

    #[test]
    fn every_partition_and_every_connection_is_used() {
        assert_eq!(distributed(&[7; 5], 2), [(7, vec![0, 2, 4]), (7, vec![1, 3])]);
        assert_eq!(distributed(&[7; 2], 3), [(7, vec![0]), (7, vec![1]), (7, vec![0])]);
    }

    #[test]
    fn a_connection_gets_only_partitions_that_its_broker_leads() {
        let leaders = [1, 2, 1, 1, 2, 1];
        assert_eq!(distributed(&leaders, 3), [(1, vec![0, 3]), (1, vec![2, 5]), (2, vec![1, 4])]);
        let too_few = distribute(&leaders, 1, "connections");
        assert!(matches!(too_few, Err(Error::TooFewConnections { leaders: 2, .. })));
    }
}
