//! Each layout writes random bodies, which `kafka-protocol` must decode and encode again unchanged.
//! Fuzzing starts from them.

use super::*;
use crate::kafka::wire::Writer;

impl Layout {
    /// A valid body, and the number of its array elements and tagged fields.
    pub fn generate(&self, version: i16, random: &mut dyn FnMut() -> u8) -> (Vec<u8>, usize) {
        let is_flexible = version >= self.first_flexible;
        let mut invention =
            Generator { bytes: Vec::new(), elements: 0, version, is_flexible, random };
        invention.value(&Type::Struct(self.fields));
        (invention.bytes, invention.elements)
    }
}

struct Generator<'a> {
    bytes: Vec<u8>,
    /// Array elements and tagged fields.
    elements: usize,
    version: i16,
    is_flexible: bool,
    random: &'a mut dyn FnMut() -> u8,
}

impl Generator<'_> {
    fn writer(&mut self) -> Writer<'_> {
        Writer::new(&mut self.bytes, self.is_flexible)
    }

    fn value(&mut self, of_type: &Type) {
        let (count, is_null) = (usize::from((self.random)() % 4), (self.random)() < 128);
        match *of_type {
            // It may be a boolean.
            Type::Fixed(1) => self.bytes.push(is_null.into()),
            Type::Fixed(len) => self.bytes.extend((0..len).map(|_| (self.random)())),
            Type::NullableString if is_null => self.writer().nullable_string(None),
            Type::String | Type::NullableString => self.writer().string(&"é".repeat(count)),
            Type::Bytes => {
                self.writer().count(count);
                self.bytes.extend(vec![0xff; count]);
            }
            Type::NullableArray(_) if is_null => self.writer().nullable_count(None),
            Type::Array(element) | Type::NullableArray(element) => {
                self.writer().count(count);
                self.elements += count;
                (0..count).for_each(|_| self.value(element));
            }
            Type::NullableStruct(_) if is_null => self.bytes.push(0xff),
            Type::NullableStruct(inner) => {
                self.bytes.push(1);
                self.value(inner);
            }
            Type::Struct(fields) => {
                let version = self.version;
                fields
                    .iter()
                    .filter(|(versions, _)| versions.contains(&version))
                    .for_each(|(_, it)| self.value(it));
                if self.is_flexible {
                    // None, or one with tag 9 and two bytes.
                    self.bytes.extend(if is_null { &[0][..] } else { &[1, 9, 2, 0xff, 0xff] });
                    self.elements += usize::from(!is_null);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::Request;

    use super::*;
    use crate::kafka::wire::testing::{decode, encode, for_each_case};

    fn assert_agrees<R: Request>(layout: &Layout) {
        println!("{}", std::any::type_name::<R>());
        for_each_case(layout.versions.clone(), |random, version| {
            assert_eq!(version >= layout.first_flexible, R::header_version(version) == 2);
            let (body, elements) = layout.generate(version, &mut || random.any());
            assert_eq!(encode(&decode::<R>(&body, version), version), body);
            assert_eq!(layout.check(&body, version, elements), Ok(elements));
        });
    }

    #[test]
    fn the_layouts_of_groups_and_administration_agree_with_kafka_protocol() {
        assert_agrees::<AlterConfigsRequest>(&ALTER_CONFIGS);
        assert_agrees::<ConsumerGroupDescribeRequest>(&CONSUMER_GROUP_DESCRIBE);
        assert_agrees::<ConsumerGroupHeartbeatRequest>(&CONSUMER_GROUP_HEARTBEAT);
        assert_agrees::<CreatePartitionsRequest>(&CREATE_PARTITIONS);
        assert_agrees::<DeleteGroupsRequest>(&DELETE_GROUPS);
        assert_agrees::<DescribeClusterRequest>(&DESCRIBE_CLUSTER);
        assert_agrees::<DescribeConfigsRequest>(&DESCRIBE_CONFIGS);
        assert_agrees::<DescribeGroupsRequest>(&DESCRIBE_GROUPS);
        assert_agrees::<DescribeLogDirsRequest>(&DESCRIBE_LOG_DIRS);
        assert_agrees::<ListConfigResourcesRequest>(&LIST_CONFIG_RESOURCES);
        assert_agrees::<DescribeProducersRequest>(&DESCRIBE_PRODUCERS);
        assert_agrees::<DescribeTopicPartitionsRequest>(&DESCRIBE_TOPIC_PARTITIONS);
        assert_agrees::<DescribeQuorumRequest>(&DESCRIBE_QUORUM);
        assert_agrees::<ElectLeadersRequest>(&ELECT_LEADERS);
        assert_agrees::<AlterPartitionReassignmentsRequest>(&ALTER_PARTITION_REASSIGNMENTS);
        assert_agrees::<ListPartitionReassignmentsRequest>(&LIST_PARTITION_REASSIGNMENTS);
        assert_agrees::<HeartbeatRequest>(&HEARTBEAT);
        assert_agrees::<IncrementalAlterConfigsRequest>(&INCREMENTAL_ALTER_CONFIGS);
        assert_agrees::<JoinGroupRequest>(&JOIN_GROUP);
        assert_agrees::<LeaveGroupRequest>(&LEAVE_GROUP);
        assert_agrees::<ListGroupsRequest>(&LIST_GROUPS);
        assert_agrees::<OffsetDeleteRequest>(&OFFSET_DELETE);
        assert_agrees::<OffsetForLeaderEpochRequest>(&OFFSET_FOR_LEADER_EPOCH);
        assert_agrees::<SyncGroupRequest>(&SYNC_GROUP);
    }

    #[test]
    fn the_layouts_of_transactions_agree_with_kafka_protocol() {
        assert_agrees::<AddOffsetsToTxnRequest>(&ADD_OFFSETS_TO_TXN);
        assert_agrees::<AddPartitionsToTxnRequest>(&ADD_PARTITIONS_TO_TXN);
        assert_agrees::<DescribeTransactionsRequest>(&DESCRIBE_TRANSACTIONS);
        assert_agrees::<WriteTxnMarkersRequest>(&WRITE_TXN_MARKERS);
        assert_agrees::<EndTxnRequest>(&END_TXN);
        assert_agrees::<ListTransactionsRequest>(&LIST_TRANSACTIONS);
        assert_agrees::<TxnOffsetCommitRequest>(&TXN_OFFSET_COMMIT);
    }

    #[test]
    fn the_layouts_of_access_agree_with_kafka_protocol() {
        assert_agrees::<AlterUserScramCredentialsRequest>(&ALTER_USER_SCRAM_CREDENTIALS);
        assert_agrees::<CreateAclsRequest>(&CREATE_ACLS);
        assert_agrees::<DeleteAclsRequest>(&DELETE_ACLS);
        assert_agrees::<AlterClientQuotasRequest>(&ALTER_CLIENT_QUOTAS);
        assert_agrees::<DescribeClientQuotasRequest>(&DESCRIBE_CLIENT_QUOTAS);
        assert_agrees::<DescribeAclsRequest>(&DESCRIBE_ACLS);
        assert_agrees::<DescribeUserScramCredentialsRequest>(&DESCRIBE_USER_SCRAM_CREDENTIALS);
        assert_agrees::<SaslAuthenticateRequest>(&SASL_AUTHENTICATE);
        assert_agrees::<SaslHandshakeRequest>(&SASL_HANDSHAKE);
    }
}
