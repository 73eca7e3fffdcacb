//! No turn of a shard's loop does much, whatever a client asks for, and slices change no result.

use std::mem::take;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::ms;
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::format::batch::{BatchBuilder, Codec};
use crate::io::sim::{Crash, START_UNIX_MS};
use crate::simulation::broker::Broker;
use crate::simulation::client::{Client, batch_request, name, produce_request, produced, start};

const CODECS: [Codec; 4] = [Codec::Gzip, Codec::Lz4, Codec::Snappy, Codec::Zstd];
/// A quick check, and a slice of a long one.
const MAX_DECOMPRESSED_BYTES: usize = 400 * KIB;
const MAX_ALLOCATIONS: u64 = 2500;

fn limits() -> Limits {
    Limits::new(256 * MIB, 8192)
}

/// It expands to `records` times `value_bytes`.
fn compressed(codec: Codec, records: usize, value_bytes: usize) -> ProduceRequest {
    let (mut builder, mut batch) = (BatchBuilder::new(codec), Vec::new());
    let value = vec![b'x'; value_bytes];
    (0..records).for_each(|_| builder.push(START_UNIX_MS, None, Some(&value), &[]));
    builder.finish(None, &mut batch).unwrap();
    batch_request("0", 0, -1, batch)
}

fn next_offset(client: &Client, broker: &mut Broker) -> Result<i64, i16> {
    produced(&client.reply::<ProduceRequest>(broker).unwrap())
}

#[test]
fn a_large_compressed_batch_is_checked_in_slices_while_others_are_served() {
    for codec in CODECS {
        for (records, value_bytes) in [(16_000, 1000), (1, 16_000_000)] {
            let (world, mut broker, heavy) = start(limits(), 2);
            let light = Client::connect(&world);
            heavy.send(&compressed(codec, records, value_bytes));
            assert!(broker.run_until(|it| it.heaviest_turn.decompressed_bytes > 0));
            assert_eq!(light.produce(&mut broker, "1", b"quick"), Ok(0));
            assert!(!heavy.has_reply(), "{codec}");
            assert_eq!(next_offset(&heavy, &mut broker), Ok(0));
            let heaviest = broker.heaviest_turn;
            assert!(heaviest.decompressed_bytes <= MAX_DECOMPRESSED_BYTES, "{codec}: {heaviest:?}");
        }
    }
}

#[test]
fn batches_keep_their_order_and_their_own_results_around_a_long_check() {
    let (_, mut broker, client) = start(limits(), 1);
    let small = |topic| produce_request(topic, 0, -1, &[vec![1]], None);
    let mut damaged = compressed(Codec::Gzip, 1000, 1000);
    let records = &mut damaged.topic_data[0].partition_data[0].records;
    *records = records.take().map(|it| it.slice(..it.len() - 1));
    let parts =
        [small("0"), compressed(Codec::Zstd, 1000, 1000), small("missing"), damaged, small("0")];
    client.send(&small("0"));
    client.send(
        &small("0").with_topic_data(parts.into_iter().flat_map(|it| it.topic_data).collect()),
    );
    client.send(&small("0"));
    assert_eq!(next_offset(&client, &mut broker), Ok(0));
    let topics = client.reply::<ProduceRequest>(&mut broker).unwrap().responses;
    let results = topics.iter().map(|it| &it.partition_responses[0]);
    let results = Vec::from_iter(results.map(|it| (it.error_code != 0, it.base_offset)));
    assert_eq!(results, [(false, 1), (false, 2), (true, -1), (true, -1), (false, 1002)]);
    assert_eq!(next_offset(&client, &mut broker), Ok(1003));
}

#[test]
fn a_connection_that_is_closed_during_its_long_check_leaves_the_way_free() {
    let (world, mut broker, first) = start(limits(), 1);
    let second = Client::connect(&world);
    // The reply to the first request finds the socket closed.
    world.state().disk_is_busy = true;
    first.send(&produce_request("0", 0, -1, &[vec![1]], None));
    first.send(&compressed(Codec::Gzip, 60, 1_000_000));
    assert!(broker.run_until(|it| it.heaviest_turn.decompressed_bytes > 0));
    world.state().network.close(first.socket);
    world.state().disk_is_busy = false;
    second.send(&compressed(Codec::Gzip, 2, 1_000_000));
    assert_eq!(next_offset(&second, &mut broker), Ok(1));
}

#[test]
fn an_invalid_record_in_a_large_batch_is_named_whichever_check_finds_it() {
    let (_, mut broker, client) = start(limits(), 0);
    assert_eq!(client.create(&mut broker, "0", 1, &[("cleanup.policy", "compact")]), Some(0));
    for codec in CODECS.into_iter().chain([Codec::None]) {
        let reply = client.call(&mut broker, &compressed(codec, 30, 20_000)).unwrap();
        let result = &reply.responses[0].partition_responses[0];
        assert_eq!(result.error_code, ResponseError::InvalidRecord.code(), "{codec}");
        assert!(!result.record_errors.is_empty(), "{codec}");
    }
}

#[test]
fn large_replies_that_nobody_takes_stop_the_next_from_being_built() {
    let (world, mut broker, _) = start(Limits { call_bytes: 128 * KIB, ..limits() }, 600);
    let clients = [(); 40].map(|()| Client::connect(&world));
    for client in &clients {
        world.state().network.set_window(client.socket, 100);
        client.send(&MetadataRequest::default().with_topics(None));
    }
    broker.idle(ms(500));
    let (_, calls) = broker.budgets().find(|(name, _)| *name == "admin_calls").unwrap();
    assert!(
        (calls.limit_bytes..calls.limit_bytes * 3 / 2).contains(&calls.used_bytes),
        "{calls:?}"
    );
    clients.iter().for_each(|client| world.state().network.set_window(client.socket, MIB));
    for client in &clients {
        assert_eq!(client.reply::<MetadataRequest>(&mut broker).unwrap().topics.len(), 600);
    }
}

#[test]
fn large_replies_are_built_in_slices_and_hold_everything() {
    const TOPICS: usize = 600;
    let (world, mut broker, client) = start(limits(), 0);
    let names = Vec::from_iter((0..TOPICS).map(|number| format!("{number:03}")));
    names.iter().for_each(|it| assert_eq!(client.create(&mut broker, it, 4, &[]), Some(0)));
    broker.idle(ms(5000));
    take(&mut broker.heaviest_turn);

    let clients = [(); 3].map(|()| Client::connect(&world));
    clients.iter().for_each(|it| it.send(&MetadataRequest::default().with_topics(None)));
    for client in clients {
        let topics = client.reply::<MetadataRequest>(&mut broker).unwrap().topics;
        assert!(topics.iter().all(|topic| topic.partitions.len() == 4));
        assert_eq!(
            Vec::from_iter(topics.iter().map(|it| it.name.as_ref().unwrap().as_str())),
            names
        );
    }
    let resource = |topic: &String| {
        DescribeConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(topic.clone().into())
    };
    client.send_as(
        &DescribeConfigsRequest::default().with_resources(names.iter().map(resource).collect()),
        4,
    );
    assert!(broker.run_until(|_| client.has_reply()));
    let results = client.take_reply_as::<DescribeConfigsRequest>(4).unwrap().results;
    assert!(results.len() == TOPICS && results.iter().all(|it| it.configs.len() > 10));
    assert!(broker.heaviest_turn.allocations <= MAX_ALLOCATIONS, "{:?}", broker.heaviest_turn);
}

#[test]
fn a_checkpoint_of_many_logs_takes_a_few_in_each_turn() {
    let (world, mut broker, client) = start(limits(), 600);
    (0..600)
        .for_each(|it| assert_eq!(client.produce(&mut broker, &it.to_string(), &[1; 500]), Ok(0)));
    take(&mut broker.heaviest_turn);
    // Until they have given back their memory too.
    broker.idle(ms(70_000));
    let files = world.state().disk.files();
    assert!(files.iter().filter(|it| it.to_string_lossy().contains("checkpoint")).count() >= 600);
    assert!(broker.heaviest_turn.allocations <= MAX_ALLOCATIONS, "{:?}", broker.heaviest_turn);
}

#[test]
fn a_coordinator_is_loaded_in_slices() {
    let (world, mut broker, client) = start(limits(), 0);
    assert_eq!(client.create(&mut broker, "t", 50, &[]), Some(0));
    client.call(&mut broker, &FindCoordinatorRequest::default().with_key("g".into())).unwrap();
    let commit = |client: &Client, broker: &mut Broker, offset| {
        let partition = |index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        };
        let topic = OffsetCommitRequestTopic::default().with_name(name("t"));
        let request = OffsetCommitRequest::default()
            .with_group_id(GroupId("g".into()))
            .with_generation_id_or_member_epoch(-1)
            .with_topics(vec![topic.with_partitions((0..50).map(partition).collect())]);
        assert_eq!(client.call(broker, &request).unwrap().topics[0].partitions[0].error_code, 0);
    };
    (0..400).for_each(|offset| commit(&client, &mut broker, offset));
    drop(broker);
    world.crash(Crash::Kill);
    let mut broker = Broker::start(&world, 1, limits()).unwrap();
    commit(&Client::connect(&world), &mut broker, 400);
    assert!(broker.turns[0] > 20, "{:?}", broker.turns);
    assert!(broker.heaviest_turn.allocations <= MAX_ALLOCATIONS, "{:?}", broker.heaviest_turn);
}
