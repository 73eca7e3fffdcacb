//! `produce --transaction`, `txn`, and what `consume` and `find` show of transactions.

use std::io::Write;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::common::{Broker, Options, Stop, keelmq, wait_for};
use crate::http_figures::Metrics;
use crate::run::*;

#[test]
fn a_transaction_writes_its_whole_input_or_none_of_it() {
    let broker = Broker::spawn(Options::default());
    let topic = broker.topic(4);
    let line = format!("produce {} --transaction -K : --batch-size 100", topic.name);
    let input = |value: &str| (0..50).map(|key| format!("{key}:{value}\n")).collect::<String>();
    let count = |options| consume(&broker, &topic, options).lines().count();
    let find = |options: &[&str]| {
        let mut command = keelmq();
        command
            .args(["find", &topic.name, "-k", "7", "--http", &broker.http_address().to_string()])
            .args(options);
        run_command(command, "").stdout.lines().count()
    };

    assert!(run(&broker, &line, input("kept")).ok().contains("Sent 50 messages"));
    run(&broker, &line, input("bad") + "no key").fails_with(&[
        "line 51",
        "Sent 0 messages",
        "from line 1 on",
    ]);
    let aborted = count("--uncommitted") - 50;
    assert!(aborted > 40);

    let mut open = Running::start(&broker, &line);
    open.0.stdin.as_mut().unwrap().write_all(input("open").as_bytes()).unwrap();
    wait_for("the open transaction", || (count("--uncommitted") == 100 + aborted).then_some(()));
    assert_eq!([count(""), find(&[]), find(&["--uncommitted"])], [50, 1, 3]);
    open.signal(Signal::SIGINT);
    assert!(!open.succeeds());

    produce(&broker, &topic, "-K :", input("plain"));
    assert_eq!([count(""), find(&[])], [100, 2], "the interrupted one holds nothing back");
}

#[test]
fn a_negative_offset_counts_messages_across_markers_aborts_and_gaps() {
    let mut broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("t", 1, &[("flush.mode", "async")]);
    produce(&broker, &topic, "", "a\nb\n");
    produce(&broker, &topic, "--transaction", "c\nd\n");
    let aborted = run(&broker, "produce t --transaction -K : --batch-size 1", "k:x\nk:y\nno key");
    assert_eq!(aborted.status, 1);
    wait_for("the commit", || (consume(&broker, &topic, "") == "a\nb\nc\nd\n").then_some(()));
    assert_eq!(consume(&broker, &topic, "-o -3"), "b\nc\nd\n");

    broker.restart(Stop::Kill);
    assert!(broker.connect().end_offset(&topic, 0) > 1 << 20);
    assert_eq!(consume(&broker, &topic, "-o -1"), "d\n");
    run(&broker, "group reset g t -o -3", "").succeeds();
    assert_eq!(consume(&broker, &topic, "-g g"), "b\nc\nd\n");
    produce(&broker, &topic, "", "e\n");
    wait_for("the abort", || consume(&broker, &topic, "").ends_with("e\n").then_some(()));
    assert_eq!(consume(&broker, &topic, "-o -2"), "d\ne\n");
    assert_eq!(consume(&broker, &topic, "-o -6"), "a\nb\nc\nd\ne\n");
}

#[test]
fn a_hung_transaction_is_named_wherever_it_holds_a_reader_back_and_can_be_aborted() {
    let broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("t", 1, &[]);
    produce(&broker, &topic, "", "a\n");
    assert_eq!(consume(&broker, &topic, "-g g"), "a\n");
    let producer = broker.connect().open_transaction("hung", &topic, 600_000);
    produce(&broker, &topic, "", "b\n");

    for line in ["topic describe t", "group describe g", "consume t -e"] {
        run(&broker, line, "").warns(&["transaction hung", "at offset 1, 2 offsets before"]);
    }
    let listed = object(&broker, "txn list");
    assert_eq!(listed, object(&broker, "txn describe hung"));
    let fields = ["transactional_id", "state", "producer_id"].map(|it| listed[it].clone());
    assert_eq!(json!(fields), json!(["hung", "Ongoing", producer.id]));
    assert!(run(&broker, "txn describe hung", "").ok().contains("Partitions:  t:0\n"));
    let oldest = || Metrics::of(&broker).sum("oldest_transaction_age_seconds", "");
    wait_for("the transaction to age", || (oldest() >= 1).then_some(()));

    run(&broker, "txn abort hung --dry-run", "").ok();
    assert_eq!(object(&broker, "txn abort hung")["aborted"], true);
    assert_eq!((consume(&broker, &topic, ""), oldest()), ("a\nb\n".into(), 0));
    assert_eq!(run(&broker, "txn list --json", "").ok(), "");
    run(&broker, "txn abort hung", "").fails_with(&["not open"]);
    run(&broker, "txn describe none", "").fails_with(&["none"]);
    broker.logs(&["abort transaction", "done"]);

    broker.connect().open_transaction("late", &topic, 500);
    broker.logs(&["WARN", "\"late\"", "time-out of 500 ms"]);
}
