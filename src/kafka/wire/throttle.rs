//! Where a response has its `throttle_time_ms`. It is set in the encoded bytes, so no handler has to.

use std::time::Duration;

use kafka_protocol::messages::ApiKey::{self, *};

/// Sets the field if the response has one. `body` is the whole response, or the start of a long one.
pub fn set(api_key: i16, version: i16, is_flexible: bool, body: &mut [u8], time: Duration) {
    let before_tags = body.len().saturating_sub(4 + usize::from(is_flexible));
    let (first_version, at) = match ApiKey::try_from(api_key) {
        // In ApiVersions the features follow it. It comes before any quota has been used.
        Err(_)
        | Ok(ApiVersions | SaslHandshake | SaslAuthenticate | DescribeQuorum | WriteTxnMarkers) => {
            return;
        }
        Ok(Produce) => (1, before_tags),
        Ok(OffsetDelete) => (0, 2),
        Ok(Metadata | OffsetCommit | OffsetFetch) => (3, 0),
        Ok(ListOffsets | JoinGroup) => (2, 0),
        Ok(FindCoordinator | Heartbeat | LeaveGroup | SyncGroup | DescribeGroups | ListGroups) => {
            (1, 0)
        }
        Ok(_) => (0, 0),
    };
    if version >= first_version {
        let ms = i32::try_from(time.as_micros().div_ceil(1000)).unwrap_or(i32::MAX);
        body[at..at + 4].copy_from_slice(&ms.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::*;
    use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request};

    use super::*;
    use crate::kafka::api::versions_response;

    /// Compares the versions that are served, and returns the API's key.
    fn check<R: Request<Response: Default>>(throttled: R::Response) -> i16 {
        let served = versions_response(0).1.api_keys.into_iter().find(|it| it.api_key == R::KEY);
        let (served, known) = (served.unwrap(), R::Response::VERSIONS);
        for version in served.min_version.max(known.min)..=served.max_version {
            let (mut expected, mut body) = (Vec::new(), Vec::new());
            throttled.encode(&mut expected, version).unwrap();
            R::Response::default().encode(&mut body, version).unwrap();
            let is_flexible = R::Response::header_version(version) > 0;
            set(R::KEY, version, is_flexible, &mut body, Duration::from_micros(70_000_001));
            assert_eq!(body, expected, "API {} v{version}", R::KEY);
        }
        R::KEY
    }

    #[test]
    fn the_time_lands_where_every_served_response_has_it() {
        macro_rules! check {
            ($($request:ty)*) => {
                vec![$(check::<$request>(
                    <$request as Request>::Response::default().with_throttle_time_ms(70_001)
                )),*]
            };
        }
        let mut checked = check!(
            AddOffsetsToTxnRequest AddPartitionsToTxnRequest AlterClientQuotasRequest
            AlterConfigsRequest AlterUserScramCredentialsRequest ConsumerGroupDescribeRequest
            ConsumerGroupHeartbeatRequest CreateAclsRequest CreatePartitionsRequest
            CreateTopicsRequest DeleteAclsRequest DeleteGroupsRequest DeleteRecordsRequest
            DeleteTopicsRequest DescribeAclsRequest DescribeClientQuotasRequest
            DescribeClusterRequest DescribeConfigsRequest DescribeGroupsRequest
            DescribeLogDirsRequest DescribeProducersRequest DescribeTopicPartitionsRequest
            DescribeTransactionsRequest DescribeUserScramCredentialsRequest EndTxnRequest
            FetchRequest FindCoordinatorRequest HeartbeatRequest IncrementalAlterConfigsRequest
            InitProducerIdRequest JoinGroupRequest LeaveGroupRequest ListGroupsRequest
            ListOffsetsRequest ListTransactionsRequest MetadataRequest OffsetCommitRequest
            OffsetDeleteRequest OffsetFetchRequest OffsetForLeaderEpochRequest ProduceRequest
            SyncGroupRequest TxnOffsetCommitRequest ElectLeadersRequest
            AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest
            ShareGroupHeartbeatRequest ShareGroupDescribeRequest ShareFetchRequest
            ShareAcknowledgeRequest DescribeShareGroupOffsetsRequest AlterShareGroupOffsetsRequest
            DeleteShareGroupOffsetsRequest ListConfigResourcesRequest
        );
        checked.extend(
            [ApiVersions, SaslHandshake, SaslAuthenticate, DescribeQuorum, WriteTxnMarkers]
                .map(|key| key as i16),
        );
        let served = versions_response(0).1.api_keys.into_iter().map(|it| it.api_key);
        for key in served.filter(|&key| ApiKey::try_from(key).is_ok()) {
            assert!(checked.contains(&key), "API {key} is not checked");
        }
    }
}
