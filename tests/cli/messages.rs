//! `keelmq produce` and `keelmq consume`, and wrong usage of any command.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread;

use serde_json::json;

use crate::common::batch::{Batch, Record, now_ms};
use crate::common::requests::batches;
use crate::common::{Broker, Options, keelmq, temp_dir, unique_name, wait_for};
use crate::run::{Running, command, consume, objects, produce, run, run_command, stored};

#[test]
fn produce_creates_a_missing_topic() {
    let (broker, name) = (Broker::start(), unique_name());
    let report = run(&broker, &format!("produce {name}"), "hello\n").succeeds();
    assert_eq!(report, format!("Sent 1 message to {name}.\n"));
    assert_eq!(run(&broker, &format!("consume {name} -e"), "").ok(), "hello\n");
}

#[test]
fn many_lines_arrive_in_order_with_every_codec() {
    let broker = Broker::start();
    let input: String = (0..20_000).map(|n| format!("message number {n}\n")).collect();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let topic = broker.topic(1);
        produce(&broker, &topic, &format!("--compression {codec} --batch-size 40KiB"), &input);
        assert!(consume(&broker, &topic, "") == input, "{codec}");
        let first = batches(&broker.connect().fetch(&topic, 0, 0)).remove(0);
        assert!(format!("{:?}", first.codec).to_lowercase().ends_with(codec), "{:?}", first.codec);
        assert!((100..20_000).contains(&first.record_count), "lines travel in several batches");
    }
}

#[test]
fn only_acks_all_is_idempotent_and_every_level_delivers() {
    let broker = Broker::start();
    for options in ["", "--no-idempotence", "--acks 1", "--acks 0"] {
        let topic = broker.topic(1);
        produce(&broker, &topic, &format!("--batch-size 1 {options}"), "a\nb\nc\n");
        wait_for("the messages", || (consume(&broker, &topic, "") == "a\nb\nc\n").then_some(()));
        let first = batches(&broker.connect().fetch(&topic, 0, 0)).remove(0);
        assert_eq!(first.producer.id >= 0, options.is_empty(), "{options}");
    }
}

#[test]
fn a_file_saved_on_windows_gives_the_same_messages() {
    let (broker, directory) = (Broker::start(), temp_dir());
    for (options, text) in
        [("", "a\r\n\r\n \r\nb"), ("--json", "{\"Value\":\"a\"}\r\n\r\n{\"value\":\"b\"}")]
    {
        let (topic, path) = (broker.topic(1), directory.path().join("input"));
        std::fs::write(&path, format!("\u{feff}{text}")).unwrap();
        let mut command = command(&broker, format!("produce {} {options}", topic.name).trim_end());
        command.arg(path);
        run_command(command, "").ok();
        assert_eq!(consume(&broker, &topic, ""), "a\nb\n");
    }
}

#[test]
fn text_lines_carry_keys_nulls_blanks_and_headers() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let input = "k\tv\tw\nNULL\t\n\tNULL\n";
    produce(&broker, &topic, r"-K \t --null NULL -H a=1=2 -H a=", input);
    produce(&broker, &topic, "--key fixed --keep-blank", "\n");
    let some = |text: &str| Some(text.as_bytes().to_vec());
    let records = stored(&broker, &topic, 0);
    let fields: Vec<_> = records.iter().map(|r| (r.key.clone(), r.value.clone())).collect();
    assert_eq!(
        fields,
        [(some("k"), some("v\tw")), (None, some("")), (some(""), None), (some("fixed"), some(""))]
    );
    assert_eq!(records[0].headers, [("a".into(), some("1=2")), ("a".into(), some(""))]);
    assert_eq!(consume(&broker, &topic, r"-K \t --null NULL --max 3"), input);
}

#[test]
fn keys_go_where_the_java_client_sends_them() {
    let broker = Broker::start();
    let topic = broker.topic(7);
    produce(&broker, &topic, "-K :", "a:1\nuser:2\nuser-1:3\na:4\n");
    let mut found = objects(&consume(&broker, &topic, "--json"));
    found.sort_by_key(|message| message["value"].to_string());
    let partitions: Vec<_> = found.iter().map(|message| message["partition"].clone()).collect();
    assert_eq!(partitions, [5, 3, 3, 5]);
}

#[test]
fn json_lines_copy_a_topic_exactly() {
    let broker = Broker::start();
    let (source, copy, narrow) = (broker.topic(2), broker.topic(2), broker.topic(1));
    let headers =
        vec![("h".into(), None), ("h".into(), Some(vec![0xff])), ("".into(), Some(vec![]))];
    let records = [
        Record { key: Some(vec![0xff, 0]), headers, ..Record::new("é\r\n\x1b\x7f\u{9b}") },
        Record { key: Some(vec![]), value: None, timestamp_ms: now_ms() - 5000, headers: vec![] },
        Record::new(r#"{"base64":"AA=="}"#),
    ];
    broker.connect().append(&source, 1, &Batch::new(records.clone()));

    let lines = consume(&broker, &source, "--json");
    assert!(!lines.contains(|c: char| c.is_control() && c != '\n'));
    let expected = json!({
        "id": format!("kmq-{}-1-0", source.id.simple()),
        "partition": 1, "offset": 0, "timestamp": records[0].timestamp_ms,
        "key": {"base64": "/wA="}, "value": "é\r\n\x1b\x7f\u{9b}",
        "headers": [
            {"name": "h", "value": null},
            {"name": "h", "value": {"base64": "/w=="}},
            {"name": "", "value": ""},
        ],
    });
    assert_eq!(objects(&lines)[0], expected);
    assert_eq!(objects(&produce(&broker, &copy, "--json", &lines))[0]["sent"], 3);
    assert_eq!(stored(&broker, &copy, 1), records);

    let into_narrow = run(&broker, &format!("produce {} --json", narrow.name), &lines);
    into_narrow.fails_with(&["line 1", "no partition 1", "--repartition"]);
    produce(&broker, &narrow, "--input json --repartition", &lines);
    assert_eq!(stored(&broker, &narrow, 0), records);
}

#[test]
fn a_bad_line_is_named_and_just_the_lines_before_it_are_sent() {
    let broker = Broker::start();
    for (options, input) in [
        ("-K =", "k=a\n\nno separator\nk=b\n"),
        ("--input json", "{\"value\":\"a\"}\n\n{\"value\":\n{\"value\":\"b\"}\n"),
    ] {
        let topic = broker.topic(1);
        let ran = run(&broker, &format!("produce {} {options}", topic.name), input);
        ran.fails_with(&["line 3: ", "Sent 1 message", "Not sent: anything from line 3 on"]);
        assert_eq!(consume(&broker, &topic, ""), "a\n");
    }
}

#[test]
fn after_a_refused_batch_the_report_matches_what_was_stored() {
    let broker = Broker::start();
    let topic = broker.create_topic(&unique_name(), 3, &[("max.message.bytes", "2000")]);
    let line = |n| format!("{n}:{}\n", "x".repeat(if n == 150 { 3000 } else { 10 }));
    let options = format!("produce {} --json --input text -K : --batch-size 1KiB", topic.name);
    let ran = run(&broker, &options, (1..=900).map(line).collect::<String>());
    ran.fails_with(&["max.message.bytes"]);

    let report = objects(&ran.stdout).remove(0);
    let runs: Vec<(u64, u64)> = serde_json::from_value(report["not_sent"].clone()).unwrap();
    let reported: Vec<_> = (1..report["stopped_at_line"].as_u64().unwrap())
        .filter(|n| !runs.iter().any(|(first, last)| (first..=last).contains(&n)))
        .collect();
    let printed = consume(&broker, &topic, "-K :");
    let mut keys: Vec<u64> =
        printed.lines().map(|l| l.split(':').next().unwrap().parse().unwrap()).collect();
    keys.sort_unstable();
    assert_eq!((&report["sent"], &report["in_doubt"]), (&json!(keys.len()), &json!([])));
    assert!(keys.contains(&149) && !keys.contains(&150));
    assert_eq!(keys, reported);
}

#[test]
fn consume_starts_and_stops_where_it_is_told() {
    let broker = Broker::start();
    let (topic, now_ms) = (broker.topic(2), now_ms());
    let record = |hours: i64| Record {
        timestamp_ms: now_ms - hours * 3_600_000,
        ..Record::new(hours.to_string())
    };
    broker.connect().append(&topic, 0, &Batch::new([7, 5, 3, 1].map(record)));
    broker.connect().append(&topic, 1, &Batch::new([record(9)]));
    let five_hours_ago = jiff::Timestamp::from_millisecond(record(5).timestamp_ms).unwrap();
    for (options, expected) in [
        ("--partition 0", "7 5 3 1"),
        ("--partition 1,1 --from beginning", "9"),
        ("--from end", ""),
        ("-p 0 --offset 1 --max 2", "5 3"),
        ("-p 0 --offset 4", ""),
        ("-p 0 --offset -1", "1"),
        ("-p 1 --offset -100", "9"),
        ("--since -4h", "3 1"),
        ("--since -1m", ""),
        (&format!("--since {five_hours_ago}"), "5 3 1"),
        (&format!("--since {}", five_hours_ago.as_millisecond() + 1), "3 1"),
    ] {
        let printed = consume(&broker, &topic, options);
        assert_eq!(printed.lines().collect::<Vec<_>>().join(" "), expected, "{options}");
    }
    let attempt = |options| run(&broker, &format!("consume {} -e {options}", topic.name), "");
    attempt("-p 2").fails_with(&["no partition 2", "0 to 1"]);
    attempt("-o 3").fails_with(&["partition 1 has no offset 3"]);
}

#[test]
fn a_typed_line_reaches_a_waiting_consumer_and_a_closed_pipe_ends_it_quietly() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    let mut consumer = Running::start(&broker, &format!("consume {}", topic.name));
    let mut producer = Running::start(&broker, &format!("produce {}", topic.name));
    let output = BufReader::new(consumer.0.stdout.take().unwrap());
    let reader = thread::spawn(|| output.lines().take(2).map(Result::unwrap).collect::<Vec<_>>());

    let mut keyboard = producer.0.stdin.take().unwrap();
    keyboard.write_all(b"one\ntw").unwrap();
    wait_for("the first line", || (broker.connect().end_offset(&topic, 0) == 1).then_some(()));
    keyboard.write_all(b"o\n").unwrap();
    assert!(consumer.succeeds());
    assert_eq!(reader.join().unwrap(), ["one", "two"]);
    drop(keyboard);
    assert!(producer.succeeds());
}

#[test]
fn a_producer_without_idempotence_goes_on_after_its_idle_connection_has_been_closed() {
    let flags = &["--connections-max-idle", "1s"];
    let broker = Broker::spawn(Options { flags, ..Options::shards(1) });
    let topic = broker.topic(1);
    let mut producer = Running::start(&broker, &format!("produce {} --acks 1", topic.name));
    let mut keyboard = producer.0.stdin.take().unwrap();
    keyboard.write_all(b"one\n").unwrap();
    wait_for("the first line", || (broker.connect().end_offset(&topic, 0) == 1).then_some(()));
    // It has been idle for less time than the producer's.
    assert!(broker.connect().read_frame().is_err());
    keyboard.write_all(b"two\n").unwrap();
    drop(keyboard);
    assert!(producer.succeeds());
    assert_eq!(broker.connect().end_offset(&topic, 0), 2);
}

#[test]
fn a_missing_broker_or_file_fails_and_wrong_usage_exits_with_2() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    let attempt = |line: &str| {
        let mut command = keelmq();
        command.args(line.split(' ')).args(["--broker", &silent, "--timeout", "50ms"]);
        run_command(command, "")
    };
    attempt("topic list").fails_with(&[&silent]);
    attempt("produce t no-such-file").fails_with(&["cannot read no-such-file"]);
    for line in [
        "topic create t --partitions 0",
        "topic create t --config retention.ms",
        "produce t --compression brotli",
        "produce t --acks 2",
        "produce t --json -K :",
        "consume t --offset 1 --since -2h",
        "consume t --since 2026-01-31T09:00:00",
        "consume t --max 0",
        "consume t --json --show-id",
        "consume t --group g --partition 0",
        "consume t --group g --offset 0",
        "consume t --group g --since -2h",
        "consume t --group=",
        "topic alter t",
        "group reset g t",
        "group reset g t --to earliest --offset 1",
    ] {
        assert_eq!(attempt(line).status, 2, "{line}");
    }
}

#[test]
fn a_pattern_a_last_time_and_a_format_choose_what_is_printed() {
    let broker = Broker::spawn(crate::security::SMALL);
    for name in ["log.a", "log.b", "catalog.a"] {
        let input = (1..=3).map(|it| {
            format!("{}\n", json!({"key": "k", "value": it.to_string(), "timestamp": (1_700_000_000 + it) * 1000_i64}))
        });
        produce(
            &broker,
            &broker.create_topic(name, 1, &[("retention.ms", "-1")]),
            "--json",
            String::from_iter(input),
        );
    }
    let printed = run(
        &broker,
        r"consume log\..* --regex --since 1700000002000 --until 1700000002000 -f %t:%p@%o,%k=%v,%T",
        "",
    )
    .ok();
    let mut lines = Vec::from_iter(printed.lines());
    lines.sort();
    assert_eq!(lines, ["log.a:0@1,k=2,1700000002000", "log.b:0@1,k=2,1700000002000"]);
    run(&broker, "consume log --regex -e", "").fails_with(&["no topic"]);
    for wrong in ["consume ( --regex", "consume log.a -f %z", "consume log.a -f json"] {
        assert_eq!(run(&broker, wrong, "").status, 2);
    }

    let mut waiting = Running::start(&broker, "consume new.* --regex --from end -n 1 -f %t=%v");
    let topic = broker.create_topic("newer", 1, &[]);
    wait_for("the new topic to be read", || {
        produce(&broker, &topic, "", "x\n");
        waiting.0.try_wait().unwrap()
    });
    assert_eq!(std::io::read_to_string(waiting.0.stdout.take().unwrap()).unwrap(), "newer=x\n");
}
