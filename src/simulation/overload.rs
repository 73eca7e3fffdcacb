//! What has to go on while other clients use up a budget, and what frees a budget again.

use std::time::Duration;

use bytes::Buf;
use kafka_protocol::messages::*;

use super::broker::tiny_limits;
use super::client::{Client, commit_request, fetch_request, fetched, frame, name, produce_request};
use super::site::{Site, ms, seconds};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};

const TICK: Duration = ms(20);
const UNKNOWN_MEMBER_ID: i16 = 25;

/// Reads the start of topic "0" over and over, with the stock clients' fetch sizes.
struct SlowReader {
    client: Client,
    request: FetchRequest,
    /// What it has yet to take of the current reply.
    left_bytes: usize,
    taken_bytes: usize,
}

impl SlowReader {
    fn start(site: &Site, offset: i64) -> Self {
        let mut request = fetch_request("0", 0, offset).with_max_bytes(50 << 20);
        request.topics[0].partitions[0].partition_max_bytes = 1 << 20;
        let (client, request) = (site.connect(""), request.with_min_bytes(1).with_max_wait_ms(500));
        site.world.state().network.set_window(client.socket, 64 * KIB);
        client.send(&request);
        Self { client, request, left_bytes: 0, taken_bytes: 0 }
    }

    fn take(&mut self, site: &Site, most_bytes: usize) {
        let mut state = site.world.state();
        let received = state.network.received(self.client.socket);
        if self.left_bytes == 0 {
            let Ok(size) = received.as_slice().try_get_u32() else { return };
            self.left_bytes = 4 + size as usize;
        }
        let bytes = most_bytes.min(self.left_bytes).min(received.len());
        received.drain(..bytes);
        drop(state);
        (self.left_bytes, self.taken_bytes) = (self.left_bytes - bytes, self.taken_bytes + bytes);
        if self.left_bytes == 0 {
            self.client.send(&self.request);
        }
    }
}

/// Has a consumer of topic "1" wait for small messages while slow readers work on a backlog of topic "0".
fn read_beside(readers: usize, bytes_per_s: usize, batch_bytes: usize, time: Duration) {
    let mut site = Site::new(1, Limits::new(32 * MIB, 1024));
    let batches = 4 * MIB / batch_bytes;
    for _ in 0..batches {
        site.operator.produce(&mut site.broker, "0", &vec![1; batch_bytes]).unwrap();
    }
    let starts = (0..readers).map(|number| (number % (batches / 2)) as i64);
    let mut slow = Vec::from_iter(starts.map(|offset| SlowReader::start(&site, offset)));
    let tail = site.connect("");
    for offset in 0..(time.as_millis() / TICK.as_millis() / 5) as i64 {
        tail.send(&fetch_request("1", 0, offset).with_min_bytes(1).with_max_wait_ms(500));
        site.operator.send(&produce_request("1", 0, -1, &[b"hello".into()], None));
        for _ in 0..5 {
            site.pass(TICK);
            slow.iter_mut().for_each(|it| it.take(&site, bytes_per_s / 50));
        }
        let reply = tail.take_reply::<FetchRequest>().expect("a reply within 100 ms");
        assert_eq!(fetched(&reply, offset).records.len(), 1, "at message {offset}");
        site.operator.take_reply::<ProduceRequest>().unwrap();
    }
    assert!(!slow.iter().any(|it| it.client.has_ended()));
    let taken = Vec::from_iter(slow.iter().map(|it| it.taken_bytes / KIB));
    assert!(taken.iter().all(|&kib| kib * KIB >= batch_bytes.max(256 * KIB)), "{taken:?}");
}

#[test]
fn a_reader_at_the_tail_is_served_beside_a_dozen_slow_ones_and_none_is_cut_off() {
    read_beside(12, 700_000, 16 * KIB, seconds(10));
}

#[test]
fn a_reader_at_the_tail_is_served_beside_a_crowd_of_very_slow_ones() {
    read_beside(60, 50_000, 100 * KIB, seconds(40));
}

#[test]
fn slow_readers_of_large_batches_take_turns() {
    read_beside(12, 700_000, 900 * KIB, seconds(30));
}

#[test]
fn the_offsets_of_a_deleted_topic_free_the_memory_of_groups() {
    for is_restarted in [false, true] {
        let mut site = Site::new(1, Limits { group_bytes: 512 * KIB, ..tiny_limits() });
        let client = site.connect("");
        let fill = |site: &mut Site, client: &Client, topic: &str| {
            let mut groups = (0..1000).map(|number| format!("{topic}-{number}"));
            groups.position(|group| site.commit(client, &group, topic, 1000) != 0).unwrap()
        };
        let count = fill(&mut site, &client, "0");
        assert!(count > 64, "{count}");
        assert_eq!(fill(&mut site, &client, "1"), 0);
        site.delete_topic("0");
        if is_restarted {
            site = site.cut_power();
        }
        site.pass(ms(100));
        let client = site.connect("");
        assert_eq!(fill(&mut site, &client, "1"), count);
    }
}

#[test]
fn heartbeats_commits_and_administrators_are_served_while_the_other_budgets_are_spent() {
    let mut site = Site::new(1, Limits { call_bytes: 16 * KIB, ..tiny_limits() });
    assert_eq!(site.operator.create(&mut site.broker, "wide", 200, &[]), Some(0));
    let member = site.connect("");
    assert_eq!(site.commit(&member, "group", "0", 0), 0);
    site.operator.produce(&mut site.broker, "0", &[1; 100 * KIB]).unwrap();
    let mut wide_fetch = fetch_request("0", 0, 0);
    wide_fetch.topics.extend((0..30).flat_map(|index| fetch_request("wide", index, 0).topics));
    let produce = frame(&produce_request("0", 0, -1, &[vec![1; 12 * KIB]], None));
    let everything = MetadataRequest::default().with_topics(None);
    for _ in 0..20 {
        let [fetcher, describer, producer] = [(); 3].map(|()| site.connect(""));
        for deaf in [&fetcher, &describer] {
            site.world.state().network.set_window(deaf.socket, 10);
        }
        fetcher.send(&wide_fetch);
        describer.send(&everything);
        site.pass(ms(5));
        site.world.state().network.send(producer.socket, &produce[..1000]);
    }
    site.pass(ms(200));
    for name in ["requests", "calls", "admin_calls"] {
        let (_, usage) = site.broker.budgets().find(|it| it.0 == name).unwrap();
        assert!(usage.used_bytes >= usage.limit_bytes, "{name}: {usage:?}");
    }

    let heartbeat = HeartbeatRequest::default().with_group_id(GroupId("group".into()));
    let began = site.now();
    for offset in 0..20 {
        assert_eq!(site.call(&member, &heartbeat).error_code, UNKNOWN_MEMBER_ID);
        let reply = site.call(&member, &commit_request("group", "0", 1, offset, 100));
        assert_eq!(reply.topics[0].partitions[0].error_code, 0);
        site.set_quota(&[("user", Some("noisy"))], "max_groups", offset as f64);
        let newcomer = site.connect("");
        assert!(site.serves(&newcomer));
    }
    for cut in 1..12 {
        let frame = frame(&heartbeat);
        for piece in [&frame[..cut], &frame[cut..]] {
            site.world.state().network.send(member.socket, piece);
            site.pass(ms(1));
        }
        assert!(member.has_reply(), "cut after {cut} bytes");
        member.take_reply::<HeartbeatRequest>();
    }
    assert_eq!(site.operate(&everything).topics.len(), 3);
    assert!(site.now() - began < ms(100), "{:?}", site.now() - began);
}

#[test]
fn a_report_that_is_not_taken_holds_up_neither_consumers_nor_operators() {
    let mut site = Site::new(1, tiny_limits());
    let [deaf, other, waiting] = [(); 3].map(|()| site.connect(""));
    assert_eq!(site.operator.create(&mut site.broker, "wide", 200, &[]), Some(0));
    site.operate(&FindCoordinatorRequest::default());
    for first in [0, 1] {
        let mut commit = commit_request("group", "wide", 25, 7, 4000);
        commit.topics[0].partitions.iter_mut().for_each(|it| it.partition_index += 100 * first);
        for _ in 0..4 {
            assert_eq!(site.call(&other, &commit).topics[0].partitions[0].error_code, 0);
            commit.topics[0].partitions.iter_mut().for_each(|it| it.partition_index += 25);
        }
    }
    let all =
        OffsetFetchRequest::default().with_group_id(GroupId("group".into())).with_topics(None);
    site.world.state().network.set_window(deaf.socket, 10);
    for client in [&deaf, &waiting] {
        client.send(&all);
        site.pass(ms(50));
    }
    let began = site.now();
    let topic = offset_fetch_request::OffsetFetchRequestTopic::default().with_name(name("wide"));
    let named = all.clone().with_topics(Some(vec![topic.with_partition_indexes(vec![3])]));
    assert_eq!(site.call(&other, &named).topics[0].partitions[0].committed_offset, 7);
    assert_eq!(site.call(&other, &DescribeClientQuotasRequest::default()).error_code, 0);
    assert_eq!(site.operate(&all).topics[0].partitions.len(), 200);
    assert!(site.now() - began < ms(100) && !waiting.has_reply());
}

#[test]
fn idle_connections_are_closed_and_busy_or_long_polling_ones_are_not() {
    let mut site = Site::new(2, Limits { max_idle: Some(seconds(10)), ..tiny_limits() });
    let [silent, done, busy, unanswered, polling] = [(); 5].map(|()| site.connect(""));
    assert!(site.serves(&done));
    polling.send(&fetch_request("1", 0, 0).with_min_bytes(1).with_max_wait_ms(25_000));
    for second in 1..=40 {
        if second % 8 == 0 {
            assert!(site.serves(&busy));
            unanswered.send(&produce_request("0", 0, 0, &[vec![1]], None));
        }
        site.pass(seconds(1));
        let ended = [&silent, &done, &busy, &unanswered, &polling].map(Client::has_ended);
        match second {
            ..10 => assert_eq!(ended, [false; 5]),
            12..35 => assert_eq!(ended, [true, true, false, false, false]),
            37.. => assert_eq!(ended, [true, true, false, false, true]),
            _ => {}
        }
    }
    assert!(polling.has_reply());
}

#[test]
fn leaked_connections_fill_the_limit_only_until_they_are_idle() {
    let limits = Limits { connections: 40, max_idle: Some(seconds(10)), ..tiny_limits() };
    let mut site = Site::new(1, limits);
    let leaked = Vec::from_iter((0..45).map(|_| site.connect("")));
    site.pass(seconds(1));
    let late = site.connect("");
    assert!(!site.serves(&late));
    site.pass(seconds(12));
    let later = site.connect("");
    assert!(leaked.iter().all(Client::has_ended) && site.serves(&later));
}
