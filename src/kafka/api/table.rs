//! The requests that are served. One table is behind both dispatch and ApiVersions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::{
    Context, Kafka, Pending, ProtocolError, Request, access, admin, api_versions, clients, fetch,
    groups, guard, init_producer_id, list_offsets, metadata, nodes, offset_for_leader_epoch,
    placement, produce, quotas, share, stages, transactions,
};
use crate::kafka::wire;
use crate::kafka::wire::guard::Layout;
use crate::net::{Lane, RequestClass};
use crate::quota::Rate;

type Begin = fn(&mut Kafka, &Request, &mut Context) -> Result<Pending, ProtocolError>;
type Class = RequestClass<'static>;

pub struct Api {
    pub key: i16,
    pub class: Class,
    pub versions: RangeInclusive<i16>,
    pub first_flexible: i16,
    pub begin: Begin,
}

const DATA: Class =
    Class { lane: Lane::Data, overlaps: false, is_vital: false, rate: None, client_id: None };
const VITAL: Class = Class { is_vital: true, ..DATA };
const ADMIN: Class = Class { lane: Lane::Admin, ..DATA };

const fn guarded(key: ApiKey, class: Class, layout: Layout, begin: Begin) -> Api {
    let Layout { versions, first_flexible, .. } = layout;
    Api { key: key as i16, class, versions, first_flexible, begin }
}

/// One of keelmq's own.
const fn own(key: i16, begin: Begin) -> Api {
    Api { key, class: ADMIN, versions: 0..=0, first_flexible: i16::MAX, begin }
}

static APIS: &[Api] = &[
    Api {
        key: ApiKey::Produce as i16,
        class: Class { overlaps: true, rate: Some(Rate::ProducedBytes), ..DATA },
        versions: wire::produce::VERSIONS,
        first_flexible: wire::produce::FIRST_FLEXIBLE,
        begin: produce::begin,
    },
    Api {
        key: ApiKey::Fetch as i16,
        class: Class { rate: Some(Rate::FetchedBytes), ..DATA },
        versions: wire::fetch::VERSIONS,
        first_flexible: wire::fetch::FIRST_FLEXIBLE,
        begin: fetch::begin,
    },
    guarded(ApiKey::ListOffsets, DATA, guard::LIST_OFFSETS, list_offsets::begin),
    guarded(ApiKey::Metadata, ADMIN, guard::METADATA, metadata::begin),
    guarded(ApiKey::OffsetCommit, VITAL, guard::OFFSET_COMMIT, groups::offset_commit::begin),
    guarded(ApiKey::OffsetFetch, DATA, guard::OFFSET_FETCH, groups::offset_fetch::begin),
    guarded(
        ApiKey::FindCoordinator,
        VITAL,
        guard::FIND_COORDINATOR,
        groups::find_coordinator::begin,
    ),
    guarded(ApiKey::JoinGroup, DATA, guard::JOIN_GROUP, groups::join_group::begin),
    guarded(ApiKey::Heartbeat, VITAL, guard::HEARTBEAT, groups::heartbeat::begin),
    guarded(ApiKey::LeaveGroup, DATA, guard::LEAVE_GROUP, groups::leave_group::begin),
    guarded(ApiKey::SyncGroup, DATA, guard::SYNC_GROUP, groups::sync_group::begin),
    guarded(ApiKey::DescribeGroups, ADMIN, guard::DESCRIBE_GROUPS, groups::describe_groups::begin),
    guarded(ApiKey::ListGroups, ADMIN, guard::LIST_GROUPS, groups::list_groups::begin),
    guarded(ApiKey::ApiVersions, VITAL, guard::API_VERSIONS, begin_api_versions),
    guarded(ApiKey::CreateTopics, ADMIN, guard::CREATE_TOPICS, admin::create_topics::begin),
    guarded(ApiKey::DeleteTopics, ADMIN, guard::DELETE_TOPICS, admin::delete_topics::begin),
    guarded(ApiKey::DeleteRecords, ADMIN, guard::DELETE_RECORDS, admin::delete_records::begin),
    guarded(ApiKey::InitProducerId, DATA, guard::INIT_PRODUCER_ID, init_producer_id::begin),
    guarded(
        ApiKey::OffsetForLeaderEpoch,
        DATA,
        guard::OFFSET_FOR_LEADER_EPOCH,
        offset_for_leader_epoch::begin,
    ),
    guarded(
        ApiKey::DescribeConfigs,
        ADMIN,
        guard::DESCRIBE_CONFIGS,
        admin::describe_configs::begin,
    ),
    guarded(ApiKey::AlterConfigs, ADMIN, guard::ALTER_CONFIGS, admin::alter_configs::begin),
    guarded(
        ApiKey::DescribeLogDirs,
        ADMIN,
        guard::DESCRIBE_LOG_DIRS,
        admin::describe_log_dirs::begin,
    ),
    guarded(
        ApiKey::CreatePartitions,
        ADMIN,
        guard::CREATE_PARTITIONS,
        admin::create_partitions::begin,
    ),
    guarded(ApiKey::DeleteGroups, ADMIN, guard::DELETE_GROUPS, groups::delete_groups::begin),
    guarded(
        ApiKey::IncrementalAlterConfigs,
        ADMIN,
        guard::INCREMENTAL_ALTER_CONFIGS,
        admin::incremental_alter_configs::begin,
    ),
    guarded(ApiKey::ElectLeaders, ADMIN, guard::ELECT_LEADERS, admin::elect_leaders::begin),
    guarded(ApiKey::DescribeQuorum, ADMIN, guard::DESCRIBE_QUORUM, admin::describe_quorum::begin),
    guarded(
        ApiKey::AlterPartitionReassignments,
        ADMIN,
        guard::ALTER_PARTITION_REASSIGNMENTS,
        admin::alter_partition_reassignments::begin,
    ),
    guarded(
        ApiKey::ListPartitionReassignments,
        ADMIN,
        guard::LIST_PARTITION_REASSIGNMENTS,
        admin::list_partition_reassignments::begin,
    ),
    guarded(ApiKey::OffsetDelete, ADMIN, guard::OFFSET_DELETE, groups::offset_delete::begin),
    guarded(
        ApiKey::DescribeCluster,
        ADMIN,
        guard::DESCRIBE_CLUSTER,
        admin::describe_cluster::begin,
    ),
    guarded(
        ApiKey::DescribeProducers,
        ADMIN,
        guard::DESCRIBE_PRODUCERS,
        admin::describe_producers::begin,
    ),
    guarded(
        ApiKey::ConsumerGroupHeartbeat,
        VITAL,
        guard::CONSUMER_GROUP_HEARTBEAT,
        groups::consumer_group_heartbeat::begin,
    ),
    guarded(
        ApiKey::ConsumerGroupDescribe,
        ADMIN,
        guard::CONSUMER_GROUP_DESCRIBE,
        groups::consumer_group_describe::begin,
    ),
    guarded(
        ApiKey::DescribeTopicPartitions,
        ADMIN,
        guard::DESCRIBE_TOPIC_PARTITIONS,
        admin::describe_topic_partitions::begin,
    ),
    guarded(
        ApiKey::AddPartitionsToTxn,
        DATA,
        guard::ADD_PARTITIONS_TO_TXN,
        transactions::add_partitions_to_txn::begin,
    ),
    guarded(
        ApiKey::AddOffsetsToTxn,
        DATA,
        guard::ADD_OFFSETS_TO_TXN,
        transactions::add_offsets_to_txn::begin,
    ),
    guarded(ApiKey::EndTxn, DATA, guard::END_TXN, transactions::end_txn::begin),
    guarded(
        ApiKey::TxnOffsetCommit,
        DATA,
        guard::TXN_OFFSET_COMMIT,
        transactions::txn_offset_commit::begin,
    ),
    guarded(
        ApiKey::DescribeTransactions,
        ADMIN,
        guard::DESCRIBE_TRANSACTIONS,
        transactions::describe_transactions::begin,
    ),
    guarded(
        ApiKey::ListTransactions,
        ADMIN,
        guard::LIST_TRANSACTIONS,
        transactions::list_transactions::begin,
    ),
    guarded(ApiKey::SaslHandshake, VITAL, guard::SASL_HANDSHAKE, access::sasl::handshake),
    guarded(ApiKey::SaslAuthenticate, VITAL, guard::SASL_AUTHENTICATE, access::sasl::authenticate),
    guarded(ApiKey::DescribeAcls, ADMIN, guard::DESCRIBE_ACLS, access::describe_acls::begin),
    guarded(ApiKey::CreateAcls, ADMIN, guard::CREATE_ACLS, access::create_acls::begin),
    guarded(ApiKey::DeleteAcls, ADMIN, guard::DELETE_ACLS, access::delete_acls::begin),
    guarded(
        ApiKey::DescribeUserScramCredentials,
        ADMIN,
        guard::DESCRIBE_USER_SCRAM_CREDENTIALS,
        access::describe_user_scram_credentials::begin,
    ),
    guarded(
        ApiKey::AlterUserScramCredentials,
        ADMIN,
        guard::ALTER_USER_SCRAM_CREDENTIALS,
        access::alter_user_scram_credentials::begin,
    ),
    guarded(
        ApiKey::DescribeClientQuotas,
        ADMIN,
        guard::DESCRIBE_CLIENT_QUOTAS,
        quotas::describe_client_quotas::begin,
    ),
    guarded(
        ApiKey::AlterClientQuotas,
        ADMIN,
        guard::ALTER_CLIENT_QUOTAS,
        quotas::alter_client_quotas::begin,
    ),
    guarded(
        ApiKey::ShareGroupHeartbeat,
        VITAL,
        guard::SHARE_GROUP_HEARTBEAT,
        share::heartbeat::begin,
    ),
    guarded(ApiKey::ShareGroupDescribe, ADMIN, guard::SHARE_GROUP_DESCRIBE, share::describe::begin),
    guarded(
        ApiKey::ShareFetch,
        Class { rate: Some(Rate::FetchedBytes), ..DATA },
        guard::SHARE_FETCH,
        share::fetch::begin_fetch,
    ),
    guarded(
        ApiKey::ShareAcknowledge,
        VITAL,
        guard::SHARE_ACKNOWLEDGE,
        share::fetch::begin_acknowledge,
    ),
    guarded(
        ApiKey::DescribeShareGroupOffsets,
        ADMIN,
        guard::DESCRIBE_SHARE_GROUP_OFFSETS,
        share::describe_offsets::begin,
    ),
    guarded(
        ApiKey::AlterShareGroupOffsets,
        ADMIN,
        guard::ALTER_SHARE_GROUP_OFFSETS,
        share::alter_offsets::begin,
    ),
    guarded(
        ApiKey::DeleteShareGroupOffsets,
        ADMIN,
        guard::DELETE_SHARE_GROUP_OFFSETS,
        share::delete_offsets::begin,
    ),
    guarded(
        ApiKey::ListConfigResources,
        ADMIN,
        guard::LIST_CONFIG_RESOURCES,
        admin::list_config_resources::begin,
    ),
    guarded(
        ApiKey::WriteTxnMarkers,
        ADMIN,
        guard::WRITE_TXN_MARKERS,
        transactions::write_txn_markers::begin,
    ),
    own(wire::health::KEY, super::health::begin),
    own(wire::trace::KEY, super::trace::begin),
    own(wire::stages::KEY, stages::begin),
    own(wire::placement::KEY, placement::begin),
    own(wire::clients::KEY, clients::begin),
    own(wire::nodes::KEY, nodes::begin),
    own(wire::backup::KEY, super::backup::begin),
    own(wire::queues::KEY, share::queues::begin),
];

#[inline]
pub fn name(key: i16) -> String {
    ApiKey::try_from(key).map_or_else(|()| "Keelmq".into(), |it| format!("{it:?}"))
}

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
