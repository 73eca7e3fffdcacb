//! The requests that are served. One table is behind both dispatch and ApiVersions.

mod access;
mod admin;
pub mod api_versions;
pub mod fetch;
mod groups;
pub mod init_producer_id;
mod list_offsets;
mod metadata;
mod offset_for_leader_epoch;
mod placement;
pub mod produce;
mod stages;
mod transactions;

use std::cell::Cell;
use std::ops::{Range, RangeInclusive};

use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::Decodable;

use super::pending::Pending;
use super::wire::guard::{self, Layout};
use super::wire::{self, Malformed};
use super::{ELEMENT_BYTES, Kafka};
use crate::io::Slice;
use crate::net::{Context, Violation};

type Begin = fn(&mut Kafka, &Request, &mut Context) -> Result<Pending, Violation>;

pub struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub first_flexible: i16,
    pub begin: Begin,
}

const fn guarded(key: ApiKey, layout: Layout, begin: Begin) -> Api {
    Api { key: key as i16, versions: layout.versions, first_flexible: layout.first_flexible, begin }
}

static APIS: &[Api] = &[
    Api {
        key: ApiKey::Produce as i16,
        versions: wire::produce::VERSIONS,
        first_flexible: wire::produce::FIRST_FLEXIBLE,
        begin: produce::begin,
    },
    Api {
        key: ApiKey::Fetch as i16,
        versions: wire::fetch::VERSIONS,
        first_flexible: wire::fetch::FIRST_FLEXIBLE,
        begin: fetch::begin,
    },
    guarded(ApiKey::ListOffsets, guard::LIST_OFFSETS, list_offsets::begin),
    guarded(ApiKey::Metadata, guard::METADATA, metadata::begin),
    guarded(ApiKey::OffsetCommit, guard::OFFSET_COMMIT, groups::offset_commit::begin),
    guarded(ApiKey::OffsetFetch, guard::OFFSET_FETCH, groups::offset_fetch::begin),
    guarded(ApiKey::FindCoordinator, guard::FIND_COORDINATOR, groups::find_coordinator::begin),
    guarded(ApiKey::JoinGroup, guard::JOIN_GROUP, groups::join_group::begin),
    guarded(ApiKey::Heartbeat, guard::HEARTBEAT, groups::heartbeat::begin),
    guarded(ApiKey::LeaveGroup, guard::LEAVE_GROUP, groups::leave_group::begin),
    guarded(ApiKey::SyncGroup, guard::SYNC_GROUP, groups::sync_group::begin),
    guarded(ApiKey::DescribeGroups, guard::DESCRIBE_GROUPS, groups::describe_groups::begin),
    guarded(ApiKey::ListGroups, guard::LIST_GROUPS, groups::list_groups::begin),
    guarded(ApiKey::ApiVersions, guard::API_VERSIONS, api_versions::begin),
    guarded(ApiKey::CreateTopics, guard::CREATE_TOPICS, admin::create_topics::begin),
    guarded(ApiKey::DeleteTopics, guard::DELETE_TOPICS, admin::delete_topics::begin),
    guarded(ApiKey::DeleteRecords, guard::DELETE_RECORDS, admin::delete_records::begin),
    guarded(ApiKey::InitProducerId, guard::INIT_PRODUCER_ID, init_producer_id::begin),
    guarded(
        ApiKey::OffsetForLeaderEpoch,
        guard::OFFSET_FOR_LEADER_EPOCH,
        offset_for_leader_epoch::begin,
    ),
    guarded(ApiKey::DescribeConfigs, guard::DESCRIBE_CONFIGS, admin::describe_configs::begin),
    guarded(ApiKey::AlterConfigs, guard::ALTER_CONFIGS, admin::alter_configs::begin),
    guarded(ApiKey::DescribeLogDirs, guard::DESCRIBE_LOG_DIRS, admin::describe_log_dirs::begin),
    guarded(ApiKey::CreatePartitions, guard::CREATE_PARTITIONS, admin::create_partitions::begin),
    guarded(ApiKey::DeleteGroups, guard::DELETE_GROUPS, groups::delete_groups::begin),
    guarded(
        ApiKey::IncrementalAlterConfigs,
        guard::INCREMENTAL_ALTER_CONFIGS,
        admin::incremental_alter_configs::begin,
    ),
    guarded(ApiKey::OffsetDelete, guard::OFFSET_DELETE, groups::offset_delete::begin),
    guarded(ApiKey::DescribeCluster, guard::DESCRIBE_CLUSTER, admin::describe_cluster::begin),
    guarded(ApiKey::DescribeProducers, guard::DESCRIBE_PRODUCERS, admin::describe_producers::begin),
    guarded(
        ApiKey::ConsumerGroupHeartbeat,
        guard::CONSUMER_GROUP_HEARTBEAT,
        groups::consumer_group_heartbeat::begin,
    ),
    guarded(
        ApiKey::ConsumerGroupDescribe,
        guard::CONSUMER_GROUP_DESCRIBE,
        groups::consumer_group_describe::begin,
    ),
    guarded(
        ApiKey::DescribeTopicPartitions,
        guard::DESCRIBE_TOPIC_PARTITIONS,
        admin::describe_topic_partitions::begin,
    ),
    guarded(
        ApiKey::AddPartitionsToTxn,
        guard::ADD_PARTITIONS_TO_TXN,
        transactions::add_partitions_to_txn::begin,
    ),
    guarded(
        ApiKey::AddOffsetsToTxn,
        guard::ADD_OFFSETS_TO_TXN,
        transactions::add_offsets_to_txn::begin,
    ),
    guarded(ApiKey::EndTxn, guard::END_TXN, transactions::end_txn::begin),
    guarded(
        ApiKey::TxnOffsetCommit,
        guard::TXN_OFFSET_COMMIT,
        transactions::txn_offset_commit::begin,
    ),
    guarded(
        ApiKey::DescribeTransactions,
        guard::DESCRIBE_TRANSACTIONS,
        transactions::describe_transactions::begin,
    ),
    guarded(
        ApiKey::ListTransactions,
        guard::LIST_TRANSACTIONS,
        transactions::list_transactions::begin,
    ),
    guarded(ApiKey::SaslHandshake, guard::SASL_HANDSHAKE, access::sasl::handshake),
    guarded(ApiKey::SaslAuthenticate, guard::SASL_AUTHENTICATE, access::sasl::authenticate),
    guarded(ApiKey::DescribeAcls, guard::DESCRIBE_ACLS, access::describe_acls::begin),
    guarded(ApiKey::CreateAcls, guard::CREATE_ACLS, access::create_acls::begin),
    guarded(ApiKey::DeleteAcls, guard::DELETE_ACLS, access::delete_acls::begin),
    guarded(
        ApiKey::DescribeUserScramCredentials,
        guard::DESCRIBE_USER_SCRAM_CREDENTIALS,
        access::describe_user_scram_credentials::begin,
    ),
    guarded(
        ApiKey::AlterUserScramCredentials,
        guard::ALTER_USER_SCRAM_CREDENTIALS,
        access::alter_user_scram_credentials::begin,
    ),
    Api { key: wire::stages::KEY, versions: 0..=0, first_flexible: i16::MAX, begin: stages::begin },
    Api {
        key: wire::placement::KEY,
        versions: 0..=0,
        first_flexible: i16::MAX,
        begin: placement::begin,
    },
];

pub fn find(key: i16) -> Option<&'static Api> {
    APIS.iter().find(|api| api.key == key)
}

pub struct Request<'a> {
    version: i16,
    client_id: &'a str,
    body: Slice,
    kept_bytes: Cell<usize>,
}

impl<'a> Request<'a> {
    pub fn new(version: i16, client_id: &'a str, body: Slice) -> Self {
        Self { version, client_id, body, kept_bytes: Cell::new(0) }
    }

    /// About how much memory its handler holds on to, once that has begun.
    pub fn kept_bytes(&self) -> usize {
        self.kept_bytes.get()
    }

    /// The only way to `kafka-protocol`'s decoders, which trust the counts that they read.
    fn decode<T: Decodable>(&self, layout: &Layout, kafka: &Kafka) -> Result<T, Violation> {
        let elements = layout.check(&self.body, self.version, kafka.max_elements())?;
        self.admit(elements, kafka)?;
        Ok(T::decode(&mut &*self.body, self.version)?)
    }

    /// Refuses too many elements. It assumes that a copy of the whole body is kept with them.
    fn admit(&self, elements: usize, kafka: &Kafka) -> Result<(), Malformed> {
        let limit = kafka.max_elements();
        self.kept_bytes.set(elements * ELEMENT_BYTES + self.body.len());
        if elements <= limit { Ok(()) } else { Err(Malformed::TooManyElements { limit }) }
    }

    /// Says that what it keeps is paid for elsewhere. It may wait for other clients, whose requests
    /// it must not keep from starting.
    fn hand_over(&self) {
        self.kept_bytes.set(0);
    }

    /// Says that its handler holds on to this much more.
    fn keep(&self, bytes: usize) {
        self.kept_bytes.update(|kept| kept + bytes);
    }

    /// Part of the body, which stays in its buffer and so is paid for there.
    fn lend(&self, range: Range<usize>) -> Slice {
        self.kept_bytes.update(|bytes| bytes - range.len());
        self.body.slice(range)
    }
}

/// The values that occur more than once.
fn repeated<T: Ord>(values: impl IntoIterator<Item = T>) -> std::collections::BTreeSet<T> {
    let mut seen = std::collections::BTreeSet::new();
    values.into_iter().filter_map(|value| seen.replace(value)).collect()
}
