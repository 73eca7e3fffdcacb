//! One-off requests: topics, offsets and producer ids.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest,
    DeleteTopicsRequest, InitProducerIdRequest, ListOffsetsRequest,
};

use super::directory::BOOTSTRAP;
use super::error::only;
use super::topic::topic_name;
use super::{ClientError, Cluster, Offsets, Topic};
use crate::format::batch::Sequence;
use crate::replica::Placement;

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Earliest,
    /// After the last record that a consumer can see. An open transaction holds it back.
    Latest,
    /// After the last record, even one of an open transaction.
    End,
    /// The first record at or after this time, in milliseconds since 1970.
    Time(i64),
}

impl Cluster {
    /// Creates a topic, and returns it once it can be looked up. Without a number of
    /// `partitions`, the broker chooses.
    pub fn create_topic(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        configs: &[(String, String)],
    ) -> Result<Topic, ClientError> {
        self.create_replicated_topic(name, partitions, None, configs)
    }

    /// Like [`Self::create_topic`]. Without a `replication_factor`, the broker chooses.
    pub fn create_replicated_topic(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        configs: &[(String, String)],
    ) -> Result<Topic, ClientError> {
        self.ask_to_create(name, partitions, replication_factor, configs, false)?;
        self.with_retries(|cluster| cluster.topic(name))
    }

    /// With `check_only`, it only asks whether it could.
    pub fn ask_to_create(
        &mut self,
        name: &str,
        partitions: Option<i32>,
        replication_factor: Option<i16>,
        configs: &[(String, String)],
        check_only: bool,
    ) -> Result<(), ClientError> {
        self.administer(|cluster, controller| {
            let version = cluster.on(controller, |c| c.version::<CreateTopicsRequest>())?;
            // Before version 4 a request cannot ask for the broker's defaults.
            let default: i16 = if version >= 4 { -1 } else { 1 };
            let configs = configs.iter().map(|(name, value)| {
                let config = CreatableTopicConfig::default().with_name(name.clone().into());
                config.with_value(Some(value.clone().into()))
            });
            let topic = CreatableTopic::default()
                .with_name(topic_name(name))
                .with_num_partitions(partitions.unwrap_or(default.into()))
                .with_replication_factor(replication_factor.unwrap_or(default))
                .with_configs(configs.collect());
            let request = CreateTopicsRequest::default()
                .with_topics(vec![topic])
                .with_validate_only(check_only)
                .with_timeout_ms(cluster.broker_timeout_ms());
            let subject = || format!("topic {name}");
            let result = only(cluster.call(controller, &request)?.topics, subject)?;
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })
    }

    /// Deletes each partition's messages before its offset.
    pub fn delete_records(
        &mut self,
        topic: &mut Topic,
        before: &Offsets,
    ) -> Result<(), ClientError> {
        self.retry(topic, |cluster, topic| {
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for (&partition, &offset) in before {
                let asked = DeleteRecordsPartition::default()
                    .with_partition_index(partition)
                    .with_offset(offset);
                by_leader.entry(topic.leader(partition)?).or_default().push(asked);
            }
            for (leader, partitions) in by_leader {
                let asked = DeleteRecordsTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions);
                let request = DeleteRecordsRequest::default()
                    .with_topics(vec![asked])
                    .with_timeout_ms(cluster.broker_timeout_ms());
                for result in
                    cluster.call(leader, &request)?.topics.iter().flat_map(|it| &it.partitions)
                {
                    let message = (result.error_code == ResponseError::PolicyViolation.code())
                        .then(|| "its cleanup.policy lacks delete".into());
                    ClientError::check(result.error_code, message.as_ref(), || {
                        topic.describe(result.partition_index)
                    })?;
                }
            }
            Ok(())
        })
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), ClientError> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.broker_timeout_ms());
        let subject = || format!("topic {name}");
        self.administer(|cluster, controller| {
            let result = only(cluster.call(controller, &request)?.responses, subject)?;
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })
    }

    /// Grows a topic to `count` partitions, or with `check_only` asks whether it could.
    pub fn grow_topic(
        &mut self,
        name: &str,
        count: i32,
        check_only: bool,
    ) -> Result<(), ClientError> {
        let topic = CreatePartitionsTopic::default().with_name(topic_name(name));
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic.with_count(count).with_assignments(None)])
            .with_validate_only(check_only)
            .with_timeout_ms(self.broker_timeout_ms());
        let subject = || format!("topic {name}");
        self.administer(|cluster, controller| {
            let result = only(cluster.call(controller, &request)?.results, subject)?;
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })
    }

    /// The offset of `position` in each of `partitions`, in their order. It is -1 where no record
    /// is as late as a [`Position::Time`].
    pub fn list_offsets(
        &mut self,
        topic: &mut Topic,
        partitions: &[i32],
        position: Position,
    ) -> Result<Vec<i64>, ClientError> {
        self.retry(topic, |cluster, topic| cluster.ask_offsets(topic, partitions, position))
    }

    /// A new idempotent producer's identity, at sequence 0.
    pub fn init_producer_id(&mut self) -> Result<Sequence, ClientError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX);
        self.with_retries(|cluster| {
            let reply = cluster.ask_any(&request)?;
            ClientError::check(reply.error_code, None, || {
                "a producer id, to write with".to_owned()
            })?;
            let (producer_id, producer_epoch) = (reply.producer_id.0, reply.producer_epoch);
            Ok(Sequence { producer_id, producer_epoch, base_sequence: 0 })
        })
    }

    /// Where each of a topic's partitions is stored on its leader. Only keelmq reports this.
    pub fn placements(&mut self, topic: &Topic) -> Result<BTreeMap<i32, Placement>, ClientError> {
        let mut placements = BTreeMap::new();
        for node in self.brokers()? {
            let leads =
                |partition| node == BOOTSTRAP || topic.leader(partition).is_ok_and(|it| it == node);
            if topic.partitions().any(leads) {
                let held = self.on(node, |connection| connection.placements(topic.id))?;
                placements.extend(held.into_iter().flatten().filter(|(it, _)| leads(*it)));
            }
        }
        Ok(placements)
    }

    pub(super) fn isolation(&self) -> i8 {
        if self.reads_uncommitted { READ_UNCOMMITTED } else { READ_COMMITTED }
    }

    fn ask_offsets(
        &mut self,
        topic: &Topic,
        partitions: &[i32],
        position: Position,
    ) -> Result<Vec<i64>, ClientError> {
        let (timestamp, isolation) = match position {
            Position::Earliest => (-2, READ_COMMITTED),
            Position::Latest => (-1, self.isolation()),
            Position::End => (-1, READ_UNCOMMITTED),
            Position::Time(time_ms) => (time_ms.max(0), self.isolation()),
        };
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for &partition in partitions {
            let wanted = ListOffsetsPartition::default().with_partition_index(partition);
            let list = by_leader.entry(topic.leader(partition)?).or_default();
            list.push(wanted.with_timestamp(timestamp));
        }
        let mut offsets = BTreeMap::new();
        for (leader, wanted) in by_leader {
            let wanted =
                ListOffsetsTopic::default().with_name(topic.name.clone()).with_partitions(wanted);
            let request = ListOffsetsRequest::default()
                .with_replica_id(BrokerId(-1))
                .with_isolation_level(isolation)
                .with_timeout_ms(self.broker_timeout_ms())
                .with_topics(vec![wanted]);
            for found in self.call(leader, &request)?.topics.iter().flat_map(|t| &t.partitions) {
                let partition = found.partition_index;
                ClientError::check(found.error_code, None, || topic.describe(partition))?;
                offsets.insert(partition, found.offset);
            }
        }
        let offset = |&partition| match offsets.get(&partition) {
            Some(&offset) => Ok(offset),
            None => Err(ClientError::Incomplete { subject: topic.describe(partition) }),
        };
        partitions.iter().map(offset).collect()
    }
}

const READ_UNCOMMITTED: i8 = 0;
/// The isolation level that hides open and aborted transactions.
const READ_COMMITTED: i8 = 1;
