//! `keelmq find`, and the IDs that `consume` shows for it.

use std::ffi::OsStr;
use std::fs;
use std::net::TcpListener;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::Command;

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use serde_json::json;

use crate::common::batch::{Batch, Codec, Record, now_ms};
use crate::common::requests::{TIMEOUT_MS, only, text};
use crate::common::{Broker, Options, Stop, keelmq, wait_for};
use crate::http::get;
use crate::run::{Ran, consume, objects, produce, run, run_command, stored};

pub fn broker() -> Broker {
    Broker::spawn(Options::default())
}

pub fn keyed(key: impl AsRef<[u8]>, value: &str) -> Record {
    Record { key: Some(key.as_ref().into()), ..Record::new(value) }
}

fn command(broker: &Broker, line: &str) -> Command {
    let mut command = keelmq();
    command.args(["find", "--http", &broker.http_address().to_string()]).args(line.split(' '));
    command
}

fn find(broker: &Broker, line: &str) -> Ran {
    run_command(command(broker, line), "")
}

/// The values that a complete answer has.
#[track_caller]
fn values(broker: &Broker, line: &str) -> Vec<String> {
    let ran = find(broker, line);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_eq!(ran.stdout.is_empty(), ran.stderr.contains("no message matches"));
    ran.stdout.lines().map(|line| line.rsplit('\t').next().unwrap().into()).collect()
}

#[test]
fn keys_and_headers_are_found_under_every_codec() {
    let broker = broker();
    let (topic, mut connection) =
        (broker.create_topic("t", 1, &[("index.headers", "trace")]), broker.connect());
    for codec in Codec::ALL {
        let record = |n| {
            let name = format!("{codec:?}{n}");
            let header = |header: &str| (header.into(), Some(format!("{header}-{name}").into()));
            Record {
                headers: vec![header("message-id"), header("trace")],
                ..keyed(format!("key-{name}"), &name)
            }
        };
        connection.append(&topic, 0, &Batch::new((0..50).map(record)).compressed(codec));
        let name = format!("{codec:?}37");
        for target in ["--key key-", "--id message-id-", "--header trace=trace-"] {
            assert_eq!(values(&broker, &format!("t {target}{name}")), [&*name]);
        }
    }
}

#[test]
fn a_binary_key_is_found_and_its_json_line_is_the_one_that_consume_prints() {
    let broker = broker();
    let (topic, copy) = (broker.create_topic("t", 1, &[]), broker.topic(1));
    let headers = vec![("h".into(), None), ("".into(), Some(vec![0xff]))];
    let record = Record { headers, ..keyed(b"\xff+ %&\n", "é\x1b\u{9b}") };
    broker.connect().append(&topic, 0, &Batch::new([record.clone()]));
    let mut raw = command(&broker, "t --json --key");
    raw.arg(OsStr::from_bytes(b"\xff+ %&\n"));
    let line = run_command(raw, "").ok();
    assert_eq!(line, find(&broker, "t --json --key-base64 /ysgJSYK").ok());
    assert_eq!(line, consume(&broker, &topic, "--json"));
    produce(&broker, &copy, "--json", &line);
    assert_eq!(stored(&broker, &copy, 0), [record]);
}

#[test]
fn the_id_that_consume_shows_finds_its_message_without_an_index() {
    let broker = broker();
    let topic = broker.create_topic("t", 24, &[("index.keys", "false")]);
    let line =
        json!({"partition": 17, "timestamp": "2100-01-31T09:00:00Z", "key": "k", "value": "v"});
    produce(&broker, &topic, "--json", line.to_string());
    let id = format!("kmq-{}-17-0", topic.id.simple());
    assert_eq!(consume(&broker, &topic, "--show-id -K :"), format!("{id}\tk:v\n"));
    assert_eq!(
        find(&broker, &format!("t --id {id}")).ok(),
        format!("{id}\t2100-01-31T09:00:00.000Z\tk\tv\n")
    );
    find(&broker, "t --key k").fails_with(&["index.keys=true"]);
}

#[test]
fn matches_come_newest_first_across_pages_and_shards_within_a_range() {
    let broker = broker();
    let (topic, mut connection) = (broker.create_topic("t", 24, &[]), broker.connect());
    let start_ms = now_ms() - 3_600_000;
    for partition in 0..24 {
        let record = |n: i64| Record { timestamp_ms: start_ms + n, ..keyed("k", &n.to_string()) };
        let records = (0..100).map(|n| record((n * 24 + i64::from(partition)) * 7 % 2400));
        connection.append(&topic, partition, &Batch::new(records));
    }
    let newest_first =
        |range: std::ops::Range<i64>| Vec::from_iter(range.rev().map(|n| n.to_string()));
    assert_eq!(values(&broker, "t --key k --max all --since -2h"), newest_first(0..2400));
    assert_eq!(values(&broker, "t --key k --max 1001"), newest_first(1399..2400));
    let range = format!("--since {} --until {}", start_ms + 500, start_ms + 509);
    assert_eq!(values(&broker, &format!("t --key k {range}")), newest_first(500..510));
    assert!(values(&broker, "t --key k --until -2h").is_empty());
    assert!(find(&broker, "t --key k").stderr.contains("100 messages, and more may match"));
    assert_eq!(objects(&find(&broker, "t --key k --max 2401 --json").ok()).len(), 2400);
}

#[test]
fn deleted_records_and_those_of_an_earlier_topic_of_the_name_are_not_found() {
    let broker = broker();
    let (topic, mut connection) = (broker.create_topic("t", 1, &[]), broker.connect());
    connection.append(&topic, 0, &Batch::new(["0", "1", "2"].map(|value| keyed("k", value))));
    let by_id = |offset| values(&broker, &format!("t --id kmq-{}-0-{offset}", topic.id.simple()));
    let partition = DeleteRecordsPartition::default().with_offset(1);
    let doomed =
        DeleteRecordsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let request =
        DeleteRecordsRequest::default().with_topics(vec![doomed]).with_timeout_ms(TIMEOUT_MS);
    assert_eq!(only(only(connection.call(2, &request).topics).partitions).error_code, 0);
    assert_eq!(values(&broker, "t --key k"), ["2", "1"]);
    assert_eq!([by_id(0), by_id(1)].concat(), ["1"]);

    assert_eq!(connection.delete_topic("t"), 0);
    find(&broker, "t --key k").fails_with(&["'t'", "does not exist"]);
    let again = broker.create_topic("t", 1, &[]);
    connection.append(&again, 0, &Batch::new([keyed("j", "other"), keyed("k", "new")]));
    assert_eq!(values(&broker, "t --key k"), ["new"]);
    assert!(by_id(1).is_empty());
}

/// Until the index is whole, an answer has to say that it is not.
#[track_caller]
fn await_answer(broker: &Broker, line: &str, expected: &str) {
    let found = wait_for("a complete answer", || {
        let ran = find(broker, line);
        if ran.status != 0 {
            ran.fails_with(&["incomplete"]);
        }
        (ran.status == 0).then_some(ran.stdout)
    });
    assert!(found.lines().count() == 1 && found.ends_with(&format!("\t{expected}\n")), "{found}");
}

#[test]
fn a_header_that_is_indexed_later_is_found_in_earlier_messages() {
    let broker = broker();
    let topic = broker.create_topic("t", 1, &[]);
    produce(&broker, &topic, "-H Trace=7", "early\n");
    find(&broker, "t --header Trace=7").fails_with(&["index.headers"]);
    run(&broker, "topic alter t -c index.headers=Trace", "").ok();
    await_answer(&broker, "t --header Trace=7", "early");
}

fn files(broker: &Broker, places: &[&str], extension: &str) -> Vec<PathBuf> {
    let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().map(|it| it.unwrap().path());
    let logs = entries(broker.data_dir().join("logs"));
    let files = logs.flat_map(|log| places.iter().flat_map(move |it| entries(log.join(it))));
    files.filter(|path| path.extension() == Some(extension.as_ref())).collect()
}

#[test]
fn a_damaged_or_deleted_index_file_is_rebuilt_and_never_looks_like_a_miss() {
    let options = Options { memory: Some("32MiB"), ..Options::shards(1) };
    let mut broker = Broker::spawn(options);
    let topic = broker.create_topic("t", 1, &[]);
    produce(
        &broker,
        &topic,
        "-K :",
        String::from_iter((0..80_000).map(|n| format!("k{n}:v{n}\n"))),
    );
    let faults: [fn(&PathBuf); 3] = [
        |path| {
            let mut bytes = fs::read(path).unwrap();
            bytes.iter_mut().skip(4096 + 100).step_by(4096).for_each(|byte| *byte ^= 1);
            fs::write(path, bytes).unwrap();
        },
        |path| fs::write(path, "not an index").unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for fault in faults {
        wait_for("a compacted file", || files(&broker, &["compacted"], "keys").pop());
        broker.stop(Stop::Terminate);
        files(&broker, &["writing", "compacted"], "keys").iter().for_each(fault);
        broker.resume(options);
        for n in [0, 40_000, 79_999] {
            await_answer(&broker, &format!("t --key k{n}"), &format!("v{n}"));
        }
    }
}

#[test]
fn a_message_that_cannot_be_read_makes_the_answer_incomplete() {
    let mut broker = broker();
    let (topic, mut connection) = (broker.create_topic("t", 1, &[]), broker.connect());
    for value in ["sound", "damaged", &"padding".repeat(100_000), "newest"] {
        let key = if value.starts_with("padding") { "j" } else { "k" };
        connection.append(&topic, 0, &Batch::new([keyed(key, value)]));
    }
    broker.stop(Stop::Terminate);
    let segment = only(files(&broker, &[""], "segment"));
    let mut bytes = fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|it| it == b"damaged").unwrap();
    bytes[at] ^= 1;
    fs::write(segment, bytes).unwrap();
    broker.resume(Options::default());

    let ran = find(&broker, "t --key k");
    ran.fails_with(&["incomplete"]);
    assert!(ran.stdout.contains("newest") && !ran.stdout.contains("amaged"), "{}", ran.stdout);
    let page = get(&broker, "t", "key=k").body;
    assert!(page["complete"] == false && page["errors"][0].is_string(), "{page}");
}

#[test]
fn a_wrong_address_fails_and_wrong_usage_exits_with_2() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    let attempt = |line: &str| {
        let mut command = keelmq();
        command.args(["find", "--http", &silent, "--timeout", "50ms"]).args(line.split(' '));
        run_command(command, "")
    };
    attempt("t --key k").fails_with(&[&silent, "--http"]);
    attempt(&format!("t --key {}", "é".repeat(3000))).fails_with(&["key is too long"]);
    for line in [
        "t",
        "t --key k --id i",
        "t --key k --key-base64 aw==",
        "t --key-base64 !",
        "t --header trace",
        "t --header =v",
        "t --key k --max 0",
        "t --key k --since 1769850000",
    ] {
        assert_eq!(attempt(line).status, 2, "{line}");
    }
}

#[test]
fn a_message_is_found_by_any_of_very_many_headers() {
    let mut broker = broker();
    let topic = broker.create_topic("t", 1, &[("index.headers", "to")]);
    let record = |value: &str, numbers: std::ops::Range<i32>| {
        let headers = numbers.map(|n| ("to".into(), Some(n.to_string().into())));
        let id = ("message-id".into(), Some(value.into()));
        Record { headers: headers.chain([id]).collect(), ..Record::new(value) }
    };
    let records = [record("many", 0..3000), record("few", 2000..2001), record("edge", 0..1024)];
    broker.connect().append(&topic, 0, &Batch::new(records));
    // After the crash the index is made again from the log.
    for is_first in [true, false] {
        assert_eq!(values(&broker, "t -H to=2000"), ["few", "many"]);
        assert_eq!(values(&broker, "t -H to=7"), ["edge", "many"]);
        assert_eq!(values(&broker, "t -H to=1024 --max 1"), ["many"]);
        assert_eq!(values(&broker, "t --id edge"), ["edge"]);
        assert!(values(&broker, "t -H to=3000").is_empty());
        if is_first {
            broker.restart(Stop::Kill);
        }
    }
}

#[test]
fn it_does_not_answer_from_another_broker_than_the_other_commands_use() {
    let (ours, other) = (broker(), broker());
    for (broker, value) in [(&ours, "ours"), (&other, "other")] {
        produce(broker, &broker.create_topic("t", 1, &[]), "-k k", value);
    }
    let find = |http: &Broker, flags: &[&str]| {
        let mut command = keelmq();
        command.args(["find", "t", "-k", "k"]).args(flags);
        command.env("KEELMQ_BROKER", ours.address().to_string());
        command.env("KEELMQ_BROKER_HTTP", http.http_address().to_string());
        run_command(command, "")
    };
    assert!(find(&ours, &[]).ok().ends_with("ours\n"));
    let refused = find(&other, &[]);
    refused.fails_with(&["another broker", &ours.address().to_string(), "--http"]);
    assert_eq!(refused.stdout, "");
    assert!(find(&other, &["--http", &other.http_address().to_string()]).ok().ends_with("other\n"));
}
