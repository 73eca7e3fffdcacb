//! The figures in `/metrics` and the lists under `/v1`, against what clients have done.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest};
use serde_json::{Value, json};

use crate::common::batch::{Batch, Record};
use crate::common::requests::{only, text};
use crate::common::{Broker, Connection, Options, Stop, Topic, temp_dir, wait_for};
use crate::find::keyed;
use crate::http::{get, request, request_text};
use crate::run::{Running, column};

/// Little memory means short journals, and so a quick start.
fn broker() -> Broker {
    Broker::spawn(Options { memory: Some("96MiB"), ..Options::shards(3) })
}

pub struct Metrics(String);

impl Metrics {
    pub fn of(broker: &Broker) -> Self {
        let (head, body) = request_text(broker, "GET /metrics");
        assert!(head.contains("content-type: text/plain; version=0.0.4"), "{head}");
        Self(body)
    }

    fn values(&self, name: &str, labels: &str) -> Vec<f64> {
        let rests = self.0.lines().filter_map(|line| line.strip_prefix(name));
        let samples = rests.filter(|rest| rest.starts_with(['{', ' ']) && rest.contains(labels));
        samples.map(|rest| rest.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    }

    /// Of the samples of `keelmq_NAME` that have these labels, of which there must be some.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &str) -> usize {
        let values = self.values(&format!("keelmq_{name}"), labels);
        assert!(!values.is_empty(), "no {name} with {labels} in {}", self.0);
        values.iter().sum::<f64>() as usize
    }
}

/// Commits one offset in each of a topic's first partitions.
pub fn commit(connection: &mut Connection, group: &str, topic: &Topic, offsets: &[i64]) {
    let partition = |(index, &offset)| {
        let partition = OffsetCommitRequestPartition::default().with_partition_index(index);
        partition.with_committed_offset(offset)
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text(&topic.name))
        .with_partitions((0..).zip(offsets).map(partition).collect());
    let request =
        OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
    connection.call(0, &FindCoordinatorRequest::default().with_key(text(group)));
    wait_for("the coordinator to take the offsets", || {
        let partitions = only(connection.call(8, &request).topics).partitions;
        partitions.iter().all(|it| it.error_code == 0).then_some(())
    });
}

/// The pages of a list.
fn pages(broker: &Broker, route: &str, query: &str) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = request(broker, &format!("GET /v1/{route}?{query}{cursor}")).body;
        assert_eq!(page["complete"], true, "{page}");
        pages.push(page[route].as_array().unwrap().clone());
        let Some(next) = page["cursor"].as_str() else { return pages };
        cursor = format!("&cursor={next}");
    }
}

#[test]
fn counters_follow_what_clients_do_and_not_what_the_broker_does_for_itself() {
    let mut broker = broker();
    let (topic, mut connection) = (broker.create_topic("t", 1, &[]), broker.connect());
    let small = Batch::new(vec![keyed("k", "v"); 3]).by(connection.init_producer());
    let large = Batch::new([Record::new(vec![7; 300_000])]);
    let bytes = small.encode().len() + large.encode().len();
    [&small, &large].into_iter().for_each(|batch| _ = connection.append(&topic, 0, batch));

    let metrics = Metrics::of(&broker);
    for stage in ["queue", "write", "sync"] {
        assert_eq!(metrics.sum("produce_stage_duration_seconds_count", stage), 2);
    }
    assert_eq!(metrics.sum("append_duration_seconds_bucket", "+Inf"), 2);
    let direct = |le| metrics.sum("commit_size_bytes_bucket", &format!(r#"direct",le="{le}""#));
    assert_eq!([direct(1 << 18), direct(1 << 19)], [0, 1]);
    assert!((300_000..301_000).contains(&metrics.sum("commit_size_bytes_sum", "direct")));
    assert_eq!(metrics.sum("sync_duration_seconds_count", "direct"), 1);
    assert!(metrics.sum("commit_size_bytes_bucket", r#"journal",le="512""#) >= 1);
    let seconds = |name, labels| metrics.values(name, labels).iter().sum::<f64>();
    let whole = seconds("keelmq_append_duration_seconds_sum", "");
    let parts = ["queue", "write", "sync"]
        .map(|stage| seconds("keelmq_produce_stage_duration_seconds_sum", stage));
    assert!((whole - parts.iter().sum::<f64>()).abs() < whole / 50.0 + 1e-5, "{whole} {parts:?}");
    assert!((1e-6..=whole).contains(&seconds("keelmq_sync_duration_seconds_sum", "direct")));
    assert!(seconds("keelmq_sync_duration_seconds_sum", "journal") > 0.0);
    assert!(metrics.values("keelmq_shard_cpu_seconds_total", "").iter().all(|&it| it > 0.0));

    // A retry, a commit of offsets and a look-up are no traffic.
    connection.append(&topic, 0, &small);
    commit(&mut connection, "g", &topic, &[1]);
    assert_eq!(get(&broker, "t", "key=k").body["messages"].as_array().unwrap().len(), 3);
    let hits = Metrics::of(&broker).sum("cache_hits_total", "");
    connection.fetch(&topic, 0, 0);
    let (metrics, shards) = (Metrics::of(&broker), request(&broker, "GET /v1/shards").body);
    for (name, expected) in [
        ("produced_messages", 4),
        ("produced_bytes", bytes),
        ("fetched_messages", 4),
        ("fetched_bytes", bytes),
        ("cache_hits", hits + 1),
        ("cache_misses", 0),
    ] {
        assert_eq!(metrics.sum(&format!("{name}_total"), ""), expected, "{name}");
        let of_shards: Vec<usize> =
            serde_json::from_value(column(&shards["shards"], name)).unwrap();
        assert_eq!((of_shards.len(), of_shards.iter().sum()), (3, expected), "{name}");
    }
    wait_for("one connection", || (Metrics::of(&broker).sum("connections", "") == 1).then_some(()));
    assert_eq!(["topics", "partitions"].map(|it| metrics.sum(it, "")), [1, 1 + 8]);
    assert_eq!(metrics.sum("build_info", env!("CARGO_PKG_VERSION")), 1);
    for budget in ["\"pages", "groups"] {
        let [used, limit] =
            ["used", "limit"].map(|it| metrics.sum(&format!("budget_{it}_bytes"), budget));
        assert!((1..limit).contains(&used), "{budget}: {used} of {limit}");
    }

    // Without keys, so that the key index does not load it first.
    let cold = broker.create_topic("cold", 1, &[]);
    connection.append(&cold, 0, &Batch::new([Record::new(vec![7; 100_000])]));
    broker.restart(Stop::Terminate);
    // A scrape waits for the coordinator, whose own reads miss too.
    let misses = [(); 2].map(|()| Metrics::of(&broker).sum("cache_misses_total", ""))[1];
    broker.connect().fetch(&cold, 0, 0);
    let metrics = Metrics::of(&broker);
    assert!(metrics.sum("cache_misses_total", "") > misses);
    assert_eq!(metrics.sum("fetched_messages_total", ""), 1);
    assert_eq!(metrics.sum("group_lag_messages", r#"{group="g",topic="t"}"#), 3);
}

#[test]
fn topics_come_by_name_in_pages() {
    let broker = broker();
    let topics = ["b", "ab", "a", "abc", "c"].map(|name| broker.create_topic(name, 24, &[]));
    let (batch, mut connection) = (Batch::of(5), broker.connect());
    (0..24).for_each(|partition| _ = connection.append(&topics[1], partition, &batch));
    let names = |query| {
        let pages = pages(&broker, "topics", query).into_iter();
        Value::from_iter(pages.map(|page| column(&page.into(), "topic")))
    };
    assert_eq!(names("max=2"), json!([["a", "ab"], ["abc", "b"], ["c"]]));
    assert_eq!(names("prefix=ab&max=1"), json!([["ab"], ["abc"]]));
    assert_eq!(names("prefix=z"), json!([[]]));
    let expected = json!({
        "topic": "ab", "partition_count": 24, "messages": 120,
        "local_bytes": 24 * batch.encode().len(), "remote_bytes": 0, "tier_lag_bytes": 0,
    });
    assert_eq!(pages(&broker, "topics", "")[0][1], expected);
    for (line, status, cause) in [
        ("topics?cursor=%ff", 400, "cursor"),
        ("topics?prefix=%ff", 400, "UTF-8"),
        ("groups?max=0", 400, "max must be"),
        ("shards?max=1", 400, "unknown parameter 'max'"),
        ("offsets", 400, "give a group"),
        ("offsets?group=g&cursor=AA", 400, "cursor"),
        ("offsets?group=g", 404, "'g': the group does not exist"),
    ] {
        request(&broker, &format!("GET /v1/{line}")).is_refusal(status, cause);
    }
}

#[test]
fn lag_is_whole_for_many_groups_for_a_wide_one_and_for_long_names() {
    let broker = broker();
    let [narrow, wide, gone] = [("narrow", 3), ("wide", 600), ("gone", 1)]
        .map(|(name, partitions)| broker.create_topic(name, partitions, &[]));
    let connection = &mut broker.connect();
    connection.append(&narrow, 0, &Batch::of(100));
    [0, 300, 599].into_iter().for_each(|at| _ = connection.append(&wide, at, &Batch::of(10)));
    let mut expected = vec![("all".to_owned(), 100 + 3 * 9)];
    expected.extend(
        (0..130).map(|number| (format!("{number:03}{}", "g".repeat(500)), 100 - number % 7)),
    );
    // An offset beyond the end, and one that stands for none, add nothing.
    for (group, lag) in &expected {
        commit(connection, group, &narrow, &[100 - lag.min(&100), 5, -1]);
    }
    commit(connection, "all", &wide, &[1; 600]);
    commit(connection, "all", &gone, &[0]);
    connection.append(&gone, 0, &Batch::of(1));
    assert_eq!(connection.delete_topic("gone"), 0);
    expected.sort();

    let groups = pages(&broker, "groups", "max=1000");
    assert_eq!(groups.len(), 2, "a page ends at its size");
    let lag = |it: &Value| (it["group"].as_str().unwrap().into(), it["lag"].as_i64().unwrap());
    assert!(Vec::from_iter(groups.concat().iter().map(lag)) == expected);
    let all = json!({"group": "all", "protocol": "classic", "state": "Empty", "member_count": 0, "lag": 127});
    assert_eq!(pages(&broker, "groups", "prefix=a"), [[all]]);

    let offsets = pages(&broker, "offsets", "group=all&max=400");
    assert_eq!(Vec::from_iter(offsets.iter().map(Vec::len)), [400, 202]);
    let of_wide = Value::from_iter(offsets.concat().into_iter().filter(|it| it["topic"] == "wide"));
    assert_eq!(column(&of_wide, "partition"), Value::from_iter(0..600));
    let last = json!({"topic": "wide", "partition": 599, "committed": 1, "end": 10, "lag": 9});
    assert_eq!(of_wide[599], last);

    let metrics = Metrics::of(&broker);
    assert_eq!(metrics.values("keelmq_group_lag_messages", r#""all",topic="wide""#), [27.0]);
    assert_eq!(metrics.values("keelmq_group_lag_messages", "").len(), 132);
    let total: i64 = expected.iter().map(|(_, lag)| lag).sum();
    assert_eq!(metrics.sum("group_lag_messages", ""), total as usize);
    assert_eq!(metrics.sum("group_coordinators_unavailable", ""), 0);

    let _member = Running::start(&broker, "consume narrow --group live");
    let members = || Metrics::of(&broker).values("keelmq_group_members", "live");
    wait_for("a member", || (members() == [1.0]).then_some(()));
}

#[test]
fn tier_lag_is_what_the_bucket_lacks() {
    let bucket = temp_dir();
    let url = format!("file://{}", bucket.path().display());
    let flags = vec!["--tier", url.leak()].leak();
    let broker = Broker::spawn(Options { flags, memory: Some("48MiB"), ..Options::shards(1) });
    let topic = broker.create_topic("t", 1, &[("segment.bytes", "1048576")]);
    let (batch, mut connection) = (Batch::new([Record::new(vec![7; 600_000])]), broker.connect());
    let bytes = batch.encode().len();
    let figures = || {
        let metrics = Metrics::of(&broker);
        ["tier_lag_bytes", "tier_lag_segments", "tier_bytes"].map(|name| metrics.sum(name, ""))
    };
    (0..2).for_each(|_| _ = connection.append(&topic, 0, &batch));
    assert_eq!(figures(), [2 * bytes, 0, 0]);
    // It seals the segment.
    connection.append(&topic, 0, &batch);
    wait_for("the upload", || {
        let figures = figures();
        assert!([[3 * bytes, 1, 0], [bytes, 0, 2 * bytes]].contains(&figures), "{figures:?}");
        (figures[1] == 0).then_some(())
    });
    assert_eq!(pages(&broker, "topics", "")[0][0]["tier_lag_bytes"], bytes);
}
