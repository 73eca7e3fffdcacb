//! `keelmq group`.

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::common::batch::{Batch, Record, now_ms};
use crate::common::requests::{TIMEOUT_MS, text};
use crate::common::{Broker, unique_name, wait_for};
use crate::run::{Running, column, has_row, object, objects, produce, run};

#[track_caller]
pub fn describe(broker: &Broker, group: &str) -> Value {
    object(broker, &format!("group describe {group}"))
}

#[track_caller]
pub fn committed(broker: &Broker, group: &str) -> Value {
    column(&describe(broker, group)["partitions"], "committed")
}

/// Waits until the group is stable, and its members hold these numbers of partitions.
#[track_caller]
pub fn wait_for_shares(broker: &Broker, group: &str, expected: &[usize]) -> Value {
    wait_for("the group to settle", || {
        let described =
            objects(&run(broker, &format!("group describe {group} --json"), "").stdout).pop()?;
        let owners = column(&described["partitions"], "member");
        let share =
            |it: &Value| owners.as_array().unwrap().iter().filter(|o| **o == it["id"]).count();
        let mut shares: Vec<_> = described["members"].as_array()?.iter().map(share).collect();
        shares.sort_unstable();
        (described["state"] == "Stable" && shares == expected).then_some(described)
    })
}

fn listed(broker: &Broker, group: &str) -> Option<Value> {
    objects(&run(broker, "group list --json", "").ok()).into_iter().find(|it| it["group"] == group)
}

#[test]
fn a_group_is_listed_described_with_its_lag_and_deleted() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(3);
    let name = &topic.name;
    produce(&broker, &topic, "-p 0", "a\nb\nc\n");
    produce(&broker, &topic, "-p 1", "d\n");
    run(&broker, &format!("group reset {group} {name} --offset 1 -p 0,1"), "").succeeds();

    let summary = json!({"group": group, "protocol": "classic", "state": "Empty"});
    assert_eq!(listed(&broker, &group), Some(summary));
    assert!(has_row(&run(&broker, "group list", "").ok(), &format!("{group} classic Empty")));
    let expected = json!({
        "group": group, "protocol": "classic", "state": "Empty", "assignor": null,
        "members": [], "lag": 2,
        "partitions": [
            {"topic": name, "partition": 0, "committed": 1, "end": 3, "lag": 2, "member": null},
            {"topic": name, "partition": 1, "committed": 1, "end": 1, "lag": 0, "member": null},
        ],
    });
    assert_eq!(describe(&broker, &group), expected);
    let table = run(&broker, &format!("group describe {group}"), "").ok();
    assert!(has_row(&table, &format!("{name} 0 1 3 2 -")) && has_row(&table, "Lag: 2"), "{table}");

    let deleted = object(&broker, &format!("group delete {group}"));
    assert_eq!(deleted, json!({"group": group, "deleted": true}));
    assert_eq!(listed(&broker, &group), None);
    for line in ["group delete", "group describe"] {
        run(&broker, &format!("{line} {group}"), "").fails_with(&[&group, "does not exist"]);
    }
}

#[test]
fn reset_moves_the_partitions_that_it_names_and_a_dry_run_moves_none() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(2);
    let record =
        |hours: i64| Record { timestamp_ms: now_ms() - hours * 3_600_000, ..Record::new("x") };
    broker.connect().append(&topic, 0, &Batch::new([7, 5, 3, 1].map(record)));
    broker.connect().append(&topic, 1, &Batch::new([record(9)]));
    let reset = |options| format!("group reset {group} {} {options}", topic.name);

    assert!(
        run(&broker, &reset("--to latest --dry-run"), "")
            .succeeds()
            .contains("Nothing was changed")
    );
    assert_eq!(listed(&broker, &group), None);
    let mut previous = json!([null, null]);
    for (options, expected) in [
        ("--to latest", [4, 1]),
        ("--to earliest -p 1", [4, 0]),
        ("--since -4h", [2, 1]),
        ("--offset 3 -p 0,0", [3, 1]),
        ("--offset -3", [1, 0]),
        ("--to Beginning", [0, 0]),
    ] {
        let mut planned = object(&broker, &(reset(options) + " --dry-run"));
        for moved in planned["partitions"].as_array().unwrap() {
            let partition = moved["partition"].as_u64().unwrap() as usize;
            assert_eq!(moved["previous"], previous[partition], "{options}");
            assert_eq!(moved["offset"], expected[partition], "{options}");
        }
        planned["dry_run"] = json!(false);
        assert_eq!(object(&broker, &reset(options)), planned);
        previous = committed(&broker, &group);
        assert_eq!(previous, json!(expected), "{options}");
    }

    run(&broker, &reset("--offset 3"), "").fails_with(&["partition 1 has no offset 3"]);
    run(&broker, &reset("--to latest -p 0,2"), "").fails_with(&["no partition 2"]);
    let missing = format!("group reset {group} {} --to latest", unique_name());
    run(&broker, &missing, "").fails_with(&["does not exist"]);
    assert_eq!(committed(&broker, &group), previous);
}

#[test]
fn a_group_with_a_member_shows_it_and_is_neither_reset_nor_deleted() {
    let (broker, group) = (Broker::start(), unique_name());
    let name = broker.topic(2).name;
    let mut member = Running::start(&broker, &format!("consume {name} -g {group}"));
    let described = wait_for_shares(&broker, &group, &[2]);
    assert_eq!(described["assignor"], "range");
    assert_eq!(column(&described["members"], "client_id"), json!(["keelmq"]));
    assert_eq!(column(&described["members"], "assignment"), json!([{&name: [0, 1]}]));
    let table = run(&broker, &format!("group describe {group}"), "").ok();
    assert!(table.contains(&format!("{name}:0,1")), "{table}");

    let reset = format!("group reset {group} {name} --to latest");
    let delete = format!("group delete {group}");
    for line in [&reset, &format!("{reset} --dry-run"), &delete] {
        run(&broker, line, "").fails_with(&[&group, "member", "stop its consumers"]);
    }
    member.signal(Signal::SIGTERM);
    assert!(member.succeeds());
    run(&broker, &reset, "").ok();
    run(&broker, &delete, "").ok();
}

#[test]
fn a_group_on_the_protocol_of_kip_848_is_described_and_reset_too() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(2);
    produce(&broker, &topic, "-p 0", "a\nb\n");
    let reset = format!("group reset {group} {} --to earliest -p 0", topic.name);
    run(&broker, &reset, "").succeeds();

    let mut connection = broker.connect();
    let beat = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text(&group))
        .with_member_id(text("m"));
    let mut request = (beat.clone().with_rebalance_timeout_ms(TIMEOUT_MS))
        .with_subscribed_topic_names(Some(vec![text(&topic.name)]))
        .with_topic_partitions(Some(Vec::new()));
    wait_for("an assignment", || {
        let reply = connection.call(1, &request);
        assert_eq!(reply.error_code, 0, "{reply:?}");
        request = beat.clone().with_member_epoch(reply.member_epoch);
        reply.assignment.filter(|it| !it.topic_partitions.is_empty())
    });
    let described = wait_for_shares(&broker, &group, &[2]);
    assert_eq!([&described["protocol"], &described["assignor"]], ["consumer", "uniform"]);
    assert_eq!(column(&described["members"], "assignment"), json!([{&topic.name: [0, 1]}]));
    assert_eq!(column(&described["partitions"], "lag"), json!([2, null]));
    assert_eq!(listed(&broker, &group).unwrap()["protocol"], "consumer");
    run(&broker, &reset, "").fails_with(&["has 1 member"]);

    assert_eq!(connection.call(1, &beat.with_member_epoch(-1)).error_code, 0);
    run(&broker, &reset.replace("earliest", "latest"), "").ok();
    assert_eq!(committed(&broker, &group), json!([2]));
}

#[test]
fn a_group_name_stays_text() {
    let broker = Broker::start();
    let (name, group) = (broker.topic(1).name, format!("é\x1b[2J\n{}", unique_name()));
    for line in [
        format!("group reset {group} {name} --to latest"),
        format!("group describe {group}"),
        format!("group describe {group} --json"),
        "group list".to_owned(),
        format!("group delete {group}"),
    ] {
        let printed = run(&broker, &line, "").succeeds();
        assert!(printed.contains("[2J\\n") && !printed.contains('\x1b'), "{printed}");
    }
}

#[test]
fn offsets_are_shifted_in_all_topics_and_deleted_in_one() {
    let broker = Broker::spawn(crate::security::SMALL);
    for name in ["a", "b"] {
        let topic = broker.create_topic(name, 1, &[]);
        produce(&broker, &topic, "", "1\n2\n3\n");
        crate::run::consume(&broker, &topic, "-g g");
    }
    let committed = || column(&object(&broker, "group describe g")["partitions"], "committed");
    for (line, expected) in [
        ("reset g --all-topics --shift-by -2", json!([1, 1])),
        ("reset g a --shift-by 9", json!([3, 1])),
        ("reset g b --shift-by -9", json!([3, 0])),
        ("reset g a b --to end --dry-run", json!([3, 0])),
        ("delete g --topic a --dry-run", json!([3, 0])),
        ("delete g --topic a", json!([0])),
    ] {
        run(&broker, &format!("group {line}"), "").ok();
        assert_eq!(committed(), expected, "{line}");
    }
    run(&broker, "group reset g a --shift-by 1", "").fails_with(&["no offsets to shift"]);
    run(&broker, "group reset none --all-topics --to end", "").fails_with(&["does not exist"]);
}
