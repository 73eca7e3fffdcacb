use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    ApiVersionsRequest, BrokerId, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
    FindCoordinatorRequest, InitProducerIdRequest, ListOffsetsRequest, MetadataRequest,
    OffsetCommitRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::Request;

use super::*;
use crate::kafka::wire::testing::{Random, decode, encode, for_each_case};

/// Checks, at every version, that `layout` and `kafka-protocol` see the same request.
/// `elements` counts the array elements and tagged fields of a decoded one.
fn assert_agrees<R: Request>(
    layout: &Layout,
    request: impl Fn(&mut Random, i16) -> R,
    elements: impl Fn(&R) -> usize,
) {
    for_each_case(layout.versions.clone(), |random, version| {
        assert_eq!(version >= layout.first_flexible, R::header_version(version) == 2);

        let body = encode(&request(random, version), version);
        let count = elements(&decode(&body, version));
        assert_eq!(layout.check(&body, version, count), Ok(count));
        if let Some(limit) = count.checked_sub(1) {
            let refusal = Err(Malformed::TooManyElements { limit });
            assert_eq!(layout.check(&body, version, limit), refusal);
        }
        if !body.is_empty() {
            assert!(layout.check(random.prefix(&body), version, usize::MAX).is_err());
        }

        // When decoding succeeds, each array was as long as the room reserved for it.
        for _ in 0..10 {
            let body = random.mutate(&body);
            if let Ok(count) = layout.check(&body, version, usize::MAX) {
                assert!(elements(&decode(&body, version)) <= count && count <= body.len());
            }
        }
    });
}

/// The elements of `array` itself, and those that `within` finds in each.
fn nested<T>(array: &[T], within: impl Fn(&T) -> usize) -> usize {
    array.len() + array.iter().map(within).sum::<usize>()
}

#[test]
fn a_huge_count_in_a_tiny_body_is_refused() {
    let refusal = Err(Malformed::Length(i32::MAX.into()));
    assert_eq!(METADATA.check(&[0x7f, 0xff, 0xff, 0xff], 1, usize::MAX), refusal);
}

#[test]
fn a_version_that_the_layout_does_not_describe_is_refused() {
    assert_eq!(API_VERSIONS.check(&[], -1, 0), Err(Malformed::Version(-1)));
    assert_eq!(API_VERSIONS.check(&[1, 1, 0], 5, 0), Err(Malformed::Version(5)));
}

#[test]
fn bytes_after_the_last_field_are_ignored() {
    assert_eq!(METADATA.check(&[0, 0, 0, 0, 1, 0, 0], 12, 0), Ok(0));
}

#[test]
fn api_versions_agrees_with_kafka_protocol() {
    assert_agrees(
        &API_VERSIONS,
        |random, _| {
            ApiVersionsRequest::default()
                .with_client_software_name(random.text())
                .with_client_software_version(random.text())
                .with_unknown_tagged_fields(random.tags())
        },
        |request| request.unknown_tagged_fields.len(),
    );
}

#[test]
fn metadata_agrees_with_kafka_protocol() {
    assert_agrees(
        &METADATA,
        |random, version| {
            let topics = random.list(|random| {
                MetadataRequestTopic::default()
                    .with_topic_id(random.uuid())
                    .with_name((version < 10 || random.any()).then(|| random.text()))
                    .with_unknown_tagged_fields(random.tags())
            });
            MetadataRequest::default()
                .with_topics((version < 1 || random.any()).then_some(topics))
                .with_unknown_tagged_fields(random.tags())
        },
        |request| {
            let topics = request.topics.as_deref().unwrap_or_default();
            nested(topics, |topic| topic.unknown_tagged_fields.len())
                + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn list_offsets_agrees_with_kafka_protocol() {
    let partition = |random: &mut Random| {
        ListOffsetsPartition::default()
            .with_partition_index(random.any())
            .with_timestamp(random.any())
            .with_unknown_tagged_fields(random.tags())
    };
    let topic = |random: &mut Random| {
        ListOffsetsTopic::default()
            .with_name(random.text())
            .with_partitions(random.list(partition))
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &LIST_OFFSETS,
        |random, _| {
            ListOffsetsRequest::default()
                .with_topics(random.list(topic))
                .with_unknown_tagged_fields(random.tags())
        },
        |request| {
            nested(&request.topics, |topic| {
                nested(&topic.partitions, |partition| partition.unknown_tagged_fields.len())
                    + topic.unknown_tagged_fields.len()
            }) + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn create_topics_agrees_with_kafka_protocol() {
    let assignment = |random: &mut Random| {
        CreatableReplicaAssignment::default()
            .with_broker_ids(random.list(|random| BrokerId(random.any())))
            .with_unknown_tagged_fields(random.tags())
    };
    let setting = |random: &mut Random| {
        CreatableTopicConfig::default()
            .with_name(random.text())
            .with_value(random.maybe(Random::text))
            .with_unknown_tagged_fields(random.tags())
    };
    let topic = |random: &mut Random| {
        CreatableTopic::default()
            .with_name(random.text())
            .with_num_partitions(random.any())
            .with_assignments(random.list(assignment))
            .with_configs(random.list(setting))
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &CREATE_TOPICS,
        |random, _| {
            CreateTopicsRequest::default()
                .with_topics(random.list(topic))
                .with_unknown_tagged_fields(random.tags())
        },
        |request| {
            nested(&request.topics, |topic| {
                nested(&topic.assignments, |a| a.broker_ids.len() + a.unknown_tagged_fields.len())
                    + nested(&topic.configs, |setting| setting.unknown_tagged_fields.len())
                    + topic.unknown_tagged_fields.len()
            }) + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn delete_topics_agrees_with_kafka_protocol() {
    let topic = |random: &mut Random| {
        DeleteTopicState::default()
            .with_name(random.maybe(Random::text))
            .with_topic_id(random.uuid())
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &DELETE_TOPICS,
        |random, version| {
            let request = DeleteTopicsRequest::default().with_unknown_tagged_fields(random.tags());
            match version {
                ..6 => request.with_topic_names(random.list(Random::text)),
                6.. => request.with_topics(random.list(topic)),
            }
        },
        |request| {
            nested(&request.topics, |topic| topic.unknown_tagged_fields.len())
                + request.topic_names.len()
                + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn delete_records_agrees_with_kafka_protocol() {
    let partition = |random: &mut Random| {
        DeleteRecordsPartition::default()
            .with_offset(random.any())
            .with_unknown_tagged_fields(random.tags())
    };
    let topic = |random: &mut Random| {
        DeleteRecordsTopic::default()
            .with_name(random.text())
            .with_partitions(random.list(partition))
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &DELETE_RECORDS,
        |random, _| {
            DeleteRecordsRequest::default()
                .with_topics(random.list(topic))
                .with_unknown_tagged_fields(random.tags())
        },
        |request| {
            let in_topic = |topic: &DeleteRecordsTopic| {
                nested(&topic.partitions, |it| it.unknown_tagged_fields.len())
                    + topic.unknown_tagged_fields.len()
            };
            nested(&request.topics, in_topic) + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn offset_commit_agrees_with_kafka_protocol() {
    let partition = |random: &mut Random| {
        OffsetCommitRequestPartition::default()
            .with_committed_offset(random.any())
            .with_committed_metadata(random.maybe(Random::text))
            .with_unknown_tagged_fields(random.tags())
    };
    let topic = |random: &mut Random| {
        OffsetCommitRequestTopic::default()
            .with_name(random.text())
            .with_partitions(random.list(partition))
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &OFFSET_COMMIT,
        |random, version| {
            OffsetCommitRequest::default()
                .with_group_id(random.text())
                .with_member_id(random.text())
                .with_group_instance_id(random.maybe(Random::text).filter(|_| version >= 7))
                .with_topics(random.list(topic))
                .with_unknown_tagged_fields(random.tags())
        },
        |request| {
            nested(&request.topics, |topic| {
                nested(&topic.partitions, |partition| partition.unknown_tagged_fields.len())
                    + topic.unknown_tagged_fields.len()
            }) + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn offset_fetch_agrees_with_kafka_protocol() {
    let topic = |random: &mut Random| {
        OffsetFetchRequestTopic::default()
            .with_name(random.text())
            .with_partition_indexes(random.list(Random::any))
            .with_unknown_tagged_fields(random.tags())
    };
    let topic_of_group = |random: &mut Random| {
        OffsetFetchRequestTopics::default()
            .with_name(random.text())
            .with_partition_indexes(random.list(Random::any))
            .with_unknown_tagged_fields(random.tags())
    };
    let group = |random: &mut Random| {
        OffsetFetchRequestGroup::default()
            .with_group_id(random.text())
            .with_member_id(random.maybe(Random::text))
            .with_topics(random.maybe(|random| random.list(topic_of_group)))
            .with_unknown_tagged_fields(random.tags())
    };
    assert_agrees(
        &OFFSET_FETCH,
        |random, version| {
            let request = OffsetFetchRequest::default().with_unknown_tagged_fields(random.tags());
            match version {
                ..8 => request
                    .with_group_id(random.text())
                    .with_topics((version < 2 || random.any()).then(|| random.list(topic))),
                8.. => request.with_groups(random.list(group)),
            }
        },
        |request| {
            nested(request.topics.as_deref().unwrap_or_default(), |topic| {
                topic.partition_indexes.len() + topic.unknown_tagged_fields.len()
            }) + nested(&request.groups, |group| {
                nested(group.topics.as_deref().unwrap_or_default(), |topic| {
                    topic.partition_indexes.len() + topic.unknown_tagged_fields.len()
                }) + group.unknown_tagged_fields.len()
            }) + request.unknown_tagged_fields.len()
        },
    );
}

#[test]
fn find_coordinator_agrees_with_kafka_protocol() {
    assert_agrees(
        &FIND_COORDINATOR,
        |random, version| {
            let request =
                FindCoordinatorRequest::default().with_unknown_tagged_fields(random.tags());
            match version {
                ..4 => request.with_key(random.text()),
                4.. => request.with_coordinator_keys(random.list(Random::text)),
            }
        },
        |request| request.coordinator_keys.len() + request.unknown_tagged_fields.len(),
    );
}

#[test]
fn init_producer_id_agrees_with_kafka_protocol() {
    assert_agrees(
        &INIT_PRODUCER_ID,
        |random, _| {
            InitProducerIdRequest::default()
                .with_transactional_id(random.maybe(Random::text))
                .with_transaction_timeout_ms(random.any())
                .with_unknown_tagged_fields(random.tags())
        },
        |request| request.unknown_tagged_fields.len(),
    );
}
