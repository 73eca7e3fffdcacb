//! `keelmq topic`.

use serde_json::{Value, json};

use crate::common::{Broker, unique_name};
use crate::run::{consume, has_row, object, objects, produce, run};

#[test]
fn a_topic_is_created_listed_described_and_deleted() {
    let (broker, name) = (Broker::start(), unique_name());
    let create = format!("topic create {name} --partitions 2 --config max.message.bytes=500");
    let created = objects(&run(&broker, &format!("{create} --json"), "").ok()).remove(0);
    assert_eq!((&created["topic"], &created["partition_count"]), (&json!(name), &json!(2)));
    run(&broker, &create, "").fails_with(&[&name, "already exists"]);
    assert!(run(&broker, "topic list", "").ok().lines().any(|line| line == name));
    assert!(objects(&run(&broker, "topic list --json", "").ok()).contains(&created));

    run(&broker, &format!("produce {name} --partition 1"), "a\nb\n").ok();
    run(&broker, &format!("produce {name}"), "x".repeat(600)).fails_with(&["max.message.bytes"]);
    let described = objects(&run(&broker, &format!("topic describe {name} --json"), "").ok());
    let offsets =
        |p: usize| ["earliest", "latest"].map(|f| described[0]["partitions"][p][f].clone());
    assert_eq!([offsets(0), offsets(1)], [[0, 0], [0, 2]]);
    let table = run(&broker, &format!("topic describe {name}"), "").ok();
    assert!(table.contains(created["id"].as_str().unwrap()), "{table}");

    run(&broker, &format!("topic delete {name}"), "").ok();
    broker.settle(|| !run(&broker, "topic list", "").ok().contains(&name));
    for line in ["topic delete", "topic describe", "consume"] {
        run(&broker, &format!("{line} {name}"), "").fails_with(&[&name, "does not exist"]);
    }
}

#[test]
fn a_bad_name_or_setting_is_refused_in_one_safe_line() {
    let broker = Broker::start();
    for line in ["topic create", "produce"] {
        let ran = run(&broker, &format!("{line} a/\x1b[2J\nb"), "");
        ran.fails_with(&["code 17"]);
        assert!(!ran.stderr.contains('\x1b'));
    }
    let create = format!("topic create {} --config no.such.setting=1", unique_name());
    run(&broker, &create, "").fails_with(&["no.such.setting"]);
}

/// A topic's partition count, and the settings that it has of its own.
fn shape(broker: &Broker, name: &str) -> Value {
    let described = object(broker, &format!("topic describe {name}"));
    let own = described["settings"].as_array().unwrap().iter().filter(|it| it["source"] == "topic");
    let own: Value = own.map(|it| (it["name"].as_str().unwrap(), it["value"].clone())).collect();
    json!([described["partition_count"], own])
}

#[test]
fn alter_changes_what_it_names_and_describe_shows_it() {
    let (broker, name) = (Broker::start(), unique_name());
    broker.create_topic(&name, 1, &[("max.message.bytes", "500"), ("segment.ms", "7200000")]);
    let changes =
        "-p 3 -c retention.ms=3600000 -c cleanup.policy=compact,delete -d max.message.bytes";
    let set = json!({"retention.ms": "3600000", "cleanup.policy": "compact,delete"});
    assert_eq!(
        object(&broker, &format!("topic alter {name} {changes}")),
        json!({"topic": name, "partition_count": 3, "set": set, "unset": ["max.message.bytes"]})
    );
    let mut own = set;
    own["segment.ms"] = json!("7200000");
    broker.settle(|| shape(&broker, &name) == json!([3, own]));
    run(&broker, &format!("produce {name} -p 2 -k k"), "x".repeat(600)).ok();

    let table = run(&broker, &format!("topic describe {name}"), "").ok();
    assert!(has_row(&table, "retention.ms 3600000 topic") && !table.contains("default"), "{table}");
    let table = run(&broker, &format!("topic describe {name} --all"), "").ok();
    assert!(has_row(&table, "max.message.bytes 1048588 default"), "{table}");
    assert!(run(&broker, &format!("topic alter {name} -p 3"), "").ok().contains("already has 3"));
}

#[test]
fn a_refused_alteration_changes_nothing() {
    let broker = Broker::start();
    let name = broker.topic(2).name;
    for (changes, cause) in [
        ("-p 1 -c retention.ms=1", "cannot lose any"),
        ("-p 3 -c retention.ms=1 -c no.such.setting=1", "no.such.setting"),
        ("-p 3 -c retention.ms=1.5", "retention.ms"),
        ("-c retention.ms=1 -d retention.ms", "code 42"),
    ] {
        run(&broker, &format!("topic alter {name} {changes}"), "").fails_with(&[&name, cause]);
    }
    assert_eq!(shape(&broker, &name), json!([2, {}]));
    run(&broker, &format!("topic alter {name}-not -p 3"), "").fails_with(&["does not exist"]);
}

#[test]
fn settings_without_effect_are_kept_and_named_as_such() {
    let broker = Broker::spawn(crate::common::Options::shards(1));
    let say = |line: &str| run(&broker, &format!("topic {line}"), "").ok();
    let created = say("create t -c min.insync.replicas=2 -c flush.mode=async -c cleanup.policy=");
    assert_eq!(
        created,
        "Created topic t with 1 partition. Without effect here: min.insync.replicas.\n"
    );
    assert_eq!(
        say("alter t -c local.retention.ms=5 -d flush.mode -d no.such.setting"),
        "Altered topic t: set local.retention.ms=5; returned no.such.setting to its default; \
         kept flush.mode, which cannot change. Without effect here: local.retention.ms.\n"
    );
    assert!(
        say("describe t")
            .ends_with("\nWithout effect here: local.retention.ms, min.insync.replicas.\n")
    );
    let described = object(&broker, "topic describe t");
    let has_effect = |name: &str| {
        described["settings"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["has_effect"].clone()
    };
    assert_eq!(["retention.ms", "min.insync.replicas"].map(has_effect), [true, false]);
}

#[test]
fn several_topics_are_handled_at_once_and_settings_take_units() {
    let broker = Broker::spawn(crate::security::SMALL);
    let say = |line: &str| run(&broker, &format!("topic {line}"), "");
    say("create a b --dry-run").ok();
    assert_eq!(say("list").ok(), "");
    say("create a b -c retention.ms=7d").ok();
    assert!(say("create b c -p 2 --if-not-exists").ok().contains("b already exists"));
    say("alter a c -c retention.bytes=10GB").ok();
    assert_eq!(
        ["a", "b", "c"].map(|it| shape(&broker, it)),
        [
            json!([1, {"retention.ms": "604800000", "retention.bytes": "10000000000"}]),
            json!([1, {"retention.ms": "604800000"}]),
            json!([2, {"retention.bytes": "10000000000"}]),
        ]
    );
    assert_eq!(objects(&say("describe a b c --json").ok()).len(), 3);
    assert_eq!(say("delete a none b").status, 1);
    assert_eq!(say("list").ok(), "c\n", "one failure does not stop the others");
    say("delete none c --if-exists").ok();
    assert_eq!(say("list").ok(), "");
}

#[test]
fn a_topic_is_trimmed_by_offset_time_or_count() {
    let broker = Broker::start();
    let topic = broker.create_topic(&unique_name(), 1, &[("retention.ms", "-1")]);
    let input = (1..=6).map(|it| {
        format!(
            "{}\n",
            json!({"value": it.to_string(), "timestamp": (1_700_000_000 + it) * 1000_i64})
        )
    });
    produce(&broker, &topic, "--json", String::from_iter(input));
    for (target, left) in
        [("-o 1", "23456"), ("--before 1700000003000", "3456"), ("-o -2", "56"), ("--all", "")]
    {
        run(&broker, &format!("topic trim {} {target}", topic.name), "").ok();
        assert_eq!(consume(&broker, &topic, "").replace('\n', ""), left);
    }
}
