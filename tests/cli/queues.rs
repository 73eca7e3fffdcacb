//! `keelmq consume --queue`, `produce --delay` and `keelmq queue`.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::common::batch::{Batch, Codec, Record};
use crate::common::{Broker, Options, Topic, wait_for};
use crate::run::{
    Ran, Running, command, consume, has_row, object, objects, produce, run, run_command,
};

fn start() -> (Broker, Topic) {
    let broker = Broker::spawn(Options::default());
    let topic = broker.create_topic("jobs", 1, &[]);
    (broker, topic)
}

fn work(broker: &Broker, options: &str, script: &str) -> Ran {
    let mut command =
        command(broker, format!("consume jobs --queue g --exit-at-end {options}").trim_end());
    command.args(["--", "sh", "-c", script]);
    run_command(command, "")
}

fn figures(broker: &Broker, names: &[&str]) -> Value {
    let all = object(broker, "queue");
    names.iter().map(|&name| all[name].clone()).collect()
}

fn with_dead_letters(broker: &Broker, settings: &str) {
    broker.create_topic("dlq.jobs", 1, &[("errors.deadletterqueue.group.enable", "true")]);
    run(
        broker,
        &format!("queue alter g -c errors.deadletterqueue.topic.name=dlq.jobs -c {settings}"),
        "",
    )
    .ok();
}

#[test]
fn workers_share_out_the_messages_from_the_beginning_and_each_is_printed_once() {
    let (broker, topic) = start();
    produce(&broker, &topic, "", "a\nb\nc\n");
    assert_eq!(consume(&broker, &topic, "--queue g --max 2"), "a\nb\n");
    assert_eq!(consume(&broker, &topic, "--queue g"), "c\n");
    assert_eq!(consume(&broker, &topic, "--queue g"), "");
    assert_eq!(
        crate::http_figures::Metrics::of(&broker).sum("topic_fetched_messages_total", "jobs"),
        3
    );
    assert_eq!(consume(&broker, &topic, "--queue late --from end"), "");
    run(&broker, "queue alter set -c share.auto.offset.reset=latest", "").ok();
    assert_eq!(consume(&broker, &topic, "--queue set"), "");

    run(&broker, "group reset g jobs --offset 1", "").ok();
    let group = object(&broker, "group describe g");
    assert_eq!((&group["protocol"], &group["lag"]), (&json!("share"), &json!(2)));
    assert_eq!(consume(&broker, &topic, "--queue g"), "b\nc\n");
    consume(&broker, &topic, "--group plain");
    run(&broker, "consume jobs --queue plain", "").fails_with(&["group plain", "not a queue"]);
}

#[test]
fn what_a_reader_has_not_taken_from_the_pipe_is_not_accepted() {
    let (broker, topic) = start();
    produce(&broker, &topic, "", "a\nb\nc\n");
    let mut running = Running::start(&broker, "consume jobs --queue g");
    let first = BufReader::new(running.0.stdout.take().unwrap()).lines().next();
    assert!(first.unwrap().unwrap() == "a" && running.succeeds());
    assert_eq!(consume(&broker, &topic, "--queue g"), "b\nc\n");
}

#[test]
fn a_commands_exit_status_is_the_answer_and_failed_messages_can_be_sent_back_once() {
    let (broker, topic) = start();
    with_dead_letters(&broker, "share.delivery.count.limit=2");
    produce(&broker, &topic, "--key $(k) -H h=v", "0\n65\n1\n");
    let ran = work(
        &broker,
        "",
        r#"it=$(cat); echo "$it $KEELMQ_MESSAGE_KEY $KEELMQ_MESSAGE_DELIVERIES"; exit "$it""#,
    );
    assert_eq!((ran.status, &*ran.stdout), (0, "0 $(k) 1\n65 $(k) 1\n1 $(k) 1\n1 $(k) 2\n"));
    assert!(ran.stderr.contains("rejected offset 1") && ran.stderr.contains("released offset 2"));
    assert_eq!(figures(&broker, &["ready", "accepted", "dead", "dropped"]), json!([0, 1, 2, 0]));

    for (options, sent) in [("--dry-run", 2), ("--max 1", 1), ("--max 9", 1), ("--max 9", 0)] {
        assert_eq!(object(&broker, &format!("queue redrive g {options}"))["sent"], sent);
    }
    let again = objects(&work(&broker, "--json", "cat").ok());
    let headers = json!([{ "name": "h", "value": "v" }]);
    assert_eq!(
        Vec::from_iter(again.iter().map(|it| (&it["value"], &it["headers"]))),
        [(&json!("65"), &headers), (&json!("1"), &headers)]
    );
}

#[test]
fn a_redrive_finds_the_original_of_a_bare_letter_and_writes_to_no_topic_that_the_group_does_not_read()
 {
    let (broker, topic) = start();
    with_dead_letters(&broker, "errors.deadletterqueue.copy.record.enable=false");
    produce(&broker, &topic, "", "job\n");
    work(&broker, "", "exit 65");
    let other = broker.create_topic("other", 1, &[]);
    let origin = ["group=g", "topic=other", "partition=0", "offset=0"]
        .map(|it| format!("-H __dlq.errors.{it}"));
    run(&broker, &format!("produce dlq.jobs {}", origin.join(" ")), "stray\n").ok();
    run(&broker, "queue redrive g", "")
        .fails_with(&["after 1 dead letter ", "does not read that topic"]);
    run(&broker, "queue redrive g --skip", "").warns(&["skipped", "offset 1"]);
    assert_eq!(object(&broker, "queue redrive g")["skipped"], 0);
    assert_eq!(
        (consume(&broker, &topic, "--queue g"), consume(&broker, &other, "")),
        ("job\n".into(), "".into())
    );
}

#[test]
fn a_command_keeps_its_message_for_longer_than_the_lock_and_one_that_cannot_run_loses_none() {
    let (broker, topic) = start();
    run(&broker, "queue alter g -c share.record.lock.duration.ms=2000", "").ok();
    produce(&broker, &topic, "", "slow\n");
    let mut missing = command(&broker, "consume jobs --queue g");
    missing.args(["--", "/nonexistent"]);
    run_command(missing, "").fails_with(&["cannot run /nonexistent"]);
    assert_eq!(work(&broker, "", "sleep 3; cat").ok(), "slow");
}

#[test]
fn the_figures_show_what_is_ready_delayed_dropped_and_stuck_in_a_table_and_as_metrics() {
    let (broker, topic) = start();
    run(&broker, "queue describe g", "").fails_with(&["share group g"]);
    produce(&broker, &topic, "--delay 1h", "later\n");
    produce(&broker, &topic, "-H deliver-at=soon", "dropped\nstuck\nready\n");
    work(&broker, "--max 1", "exit 65");
    run(&broker, "queue alter g -c errors.deadletterqueue.topic.name=dlq.missing", "").ok();
    work(&broker, "--max 1", "exit 65");
    let table = wait_for("the problem", || {
        Some(run(&broker, "queue", "").ok()).filter(|it| it.contains("dlq.missing"))
    });
    assert!(table.contains("3 message(s) had a deliver-at"), "{table}");
    let names = ["ready", "in_flight", "delayed", "dropped", "awaiting_dead_letter"];
    assert_eq!(figures(&broker, &names), json!([1, 0, 1, 1, 1]));
    let described = run(&broker, "queue describe g", "").ok();
    assert!(
        has_row(&described, "errors.deadletterqueue.topic.name dlq.missing group"),
        "{described}"
    );
    let metrics = crate::http::request_text(&broker, "GET /metrics").1;
    for name in [
        "ready_messages",
        "delayed_messages",
        "dropped_messages_total",
        "awaiting_dead_letter_messages",
    ] {
        assert!(
            metrics.contains(&format!("\nkeelmq_queue_{name}{{group=\"g\",topic=\"jobs\"}} 1\n")),
            "{name}"
        );
    }
}

#[test]
fn dead_letters_are_read_and_written_with_the_rights_of_whoever_has_named_their_topic() {
    use crate::common::security::ADMIN;
    use crate::security::{admin, as_user, ran};

    let secured = crate::security::start();
    for line in [
        "user add ann",
        "topic create jobs",
        "topic create dlq.jobs -c errors.deadletterqueue.group.enable=true",
        "acl add ann --operation alter-configs --group g",
    ] {
        admin(&secured, line);
    }
    let name = || {
        ran(
            as_user(&secured, "ann", "queue alter g -c errors.deadletterqueue.topic.name=dlq.jobs"),
            "",
        )
    };
    name().fails_with(&["not authorised"]);
    admin(&secured, "acl add ann --operation write --topic dlq.jobs");
    name().ok();
    ran(as_user(&secured, ADMIN, "produce jobs"), "secret\n").ok();
    let mut reject = as_user(&secured, ADMIN, "consume jobs --queue g --max 1");
    reject.args(["--", "sh", "-c", "exit 65"]);
    ran(reject, "");

    let figures = || objects(&admin(&secured, "queue --json")).remove(0);
    let waits_for = |right: &str| {
        wait_for(right, || figures()["problem"].as_str().filter(|it| it.contains(right)).map(drop));
        assert_eq!(admin(&secured, "consume dlq.jobs --exit-at-end"), "");
    };
    waits_for("may not read topic jobs");
    admin(&secured, "acl remove ann --operation write --topic dlq.jobs");
    admin(&secured, "acl add ann --operation read --topic jobs");
    waits_for("may not write topic dlq.jobs");
    admin(&secured, "acl add ann --operation write --topic dlq.jobs");
    wait_for("the copy", || (figures()["dead"] == 1).then_some(()));
    assert_eq!(admin(&secured, "consume dlq.jobs --exit-at-end"), "secret\n");
}

#[test]
fn trimming_a_topic_ends_the_delays_of_its_messages() {
    let (broker, topic) = start();
    produce(&broker, &topic, "--delay 100d", "late\n");
    produce(&broker, &topic, "", "now\n");
    assert_eq!(consume(&broker, &topic, "--queue g --max 1"), "now\n");
    assert_eq!(figures(&broker, &["delayed"]), json!([1]));
    run(&broker, "topic trim jobs --all", "").ok();
    wait_for("the delay to end", || (figures(&broker, &["delayed"]) == json!([0])).then_some(()));
}

#[test]
fn a_worker_that_cannot_set_its_groups_start_says_so_instead_of_skipping_the_backlog() {
    let (broker, topic) = start();
    broker.create_topic("other", 1, &[]);
    produce(&broker, &topic, "", "a\n");
    let _member = Running::start(&broker, "consume other --queue g");
    let members = || {
        objects(&run(&broker, "group describe g --json", "").stdout)
            .pop()
            .map(|it| it["members"].clone())
    };
    wait_for("a member", || members().filter(|it| it[0].is_object()));
    run(&broker, "consume jobs --queue g -e", "").fails_with(&["share.auto.offset.reset=earliest"]);
    run(&broker, "queue alter g -c share.auto.offset.reset=earliest", "").ok();
    assert_eq!(consume(&broker, &topic, "--queue g"), "a\n");
}

#[test]
fn a_message_that_inflates_a_lot_holds_up_neither_dead_letters_nor_their_redrive() {
    let broker = Broker::spawn(Options { memory: Some("64MiB"), ..Options::shards(1) });
    let topic = broker.create_topic("jobs", 1, &[]);
    with_dead_letters(&broker, "share.delivery.count.limit=1");
    for bytes in [9_000_000, 1_500_000, 1] {
        let batch = Batch::new([Record::new(vec![b'x'; bytes])]).compressed(Codec::Zstd);
        broker.connect().append(&topic, 0, &batch);
    }
    work(&broker, "--max 3", "exit 65").succeeds();
    let counts = || figures(&broker, &["dead", "awaiting_dead_letter"]);
    wait_for("two dead letters", || (counts() == json!([2, 1])).then_some(()));
    assert!(figures(&broker, &["problem"])[0].as_str().unwrap().contains("offset 0 is too large"));

    run(&broker, "topic alter jobs -c max.message.bytes=100", "").ok();
    run(&broker, "queue redrive g", "").fails_with(&["offset 0", "max.message.bytes", "--skip"]);
    run(&broker, "topic alter jobs -d max.message.bytes", "").ok();
    assert_eq!(object(&broker, "queue redrive g")["sent"], 2);
    assert_eq!(consume(&broker, &topic, "-o 3").len(), 1_500_001 + 2);
}
