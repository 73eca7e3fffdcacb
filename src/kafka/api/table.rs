//! The requests that are served. One table is behind both dispatch and ApiVersions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{
    Context, Kafka, Pending, ProtocolError, Request, access, admin, api_versions, fetch, groups,
    guard, init_producer_id, list_offsets, metadata, offset_for_leader_epoch, placement, produce,
    stages, transactions,
};
use crate::kafka::wire;
use crate::kafka::wire::guard::Layout;

type Begin = fn(&mut Kafka, &Request, &mut Context) -> Result<Pending, ProtocolError>;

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
    guarded(ApiKey::ApiVersions, guard::API_VERSIONS, begin_api_versions),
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

fn begin_api_versions(
    kafka: &mut Kafka,
    request: &Request,
    _: &mut Context,
) -> Result<Pending, ProtocolError> {
    let _: ApiVersionsRequest = request.decode(&guard::API_VERSIONS, kafka)?;
    Ok(reply_with_versions(request.version))
}

pub fn reply_with_versions(asked_version: i16) -> Pending {
    let (version, response) = versions_response(asked_version);
    Pending::reply(version, response)
}

/// The response to ApiVersions, and the version to write it in.
pub fn versions_response(asked_version: i16) -> (i16, ApiVersionsResponse) {
    api_versions::response(asked_version, APIS.iter().map(|api| (api.key, &api.versions)))
}
