//! `keelmq config`, and `keelmq serve --check`.

use std::fs;

use crate::common::{Broker, Options, Stop, keelmq, temp_dir, wait_for};
use crate::run::{has_row, objects, produce, run, run_command};

#[test]
fn a_setting_is_set_listed_and_unset() {
    let broker = Broker::spawn(Options {
        flags: &["--topic-default=retention.ms=1d"],
        ..Options::shards(1)
    });
    broker.create_topic("t", 1, &[]);
    let shows = |value: &str| {
        let [own, of_topic] =
            ["config list", "topic describe t --all"].map(|it| run(&broker, it, "").ok());
        assert!(has_row(&own, &format!("log.retention.ms {value} broker yes")), "{own}");
        assert!(has_row(&of_topic, &format!("retention.ms {value} broker")), "{of_topic}");
    };
    shows("86400000");
    assert_eq!(
        run(&broker, "config set retention.ms=2d", "").warns(&["may delete"]),
        "Set log.retention.ms=172800000 for all brokers.\n"
    );
    shows("172800000");
    run(&broker, "config set retention.ms=3d node.id=2", "").fails_with(&["node.id"]);
    shows("172800000");
    run(&broker, "config unset log.retention.ms", "").succeeds();
    shows("86400000");
    run(&broker, "config unset log.retention.ms", "").fails_with(&["has not been set"]);
}

#[test]
fn the_log_level_is_set() {
    let broker = Broker::spawn(Options::shards(1));
    run(&broker, "config log-level trace --logger requests", "").ok();
    run(&broker, "topic list", "").ok();
    broker.logs(&["TRACE", "Metadata"]);
    run(&broker, "config log-level info --logger none", "")
        .fails_with(&["there is no logger none"]);
}

#[test]
fn a_file_is_checked_without_starting_or_creating_anything() {
    let directory = temp_dir();
    let check = |text: &str| {
        fs::write(directory.path().join("keelmq.toml"), text).unwrap();
        let mut command = keelmq();
        command.args(["serve", "--check", "--config", "keelmq.toml"]).current_dir(directory.path());
        run_command(command, "")
    };
    assert_eq!(
        check("audit-log = 'audit'\r\n[topic-default]\r\nretention.bytes = '10GB'").ok(),
        "The settings are valid.\n"
    );
    check("topic-default = ['retention.ms=7']").warns(&["once it is 7 ms old"]);
    for (text, cause) in [
        ("log.dirs=/var/kafka", "here it is data-dir"),
        ("topic-default = ['retention.ms=soon']", "retention.ms"),
        ("audit-log = 'missing/audit'", "audit log"),
        ("listen = '0.0.0.0:1'", "--allow-anonymous"),
    ] {
        check(text).fails_with(&[cause]);
    }
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

#[test]
fn defaults_that_are_at_odds_with_each_other_or_a_topic_are_refused() {
    let broker = Broker::spawn(Options::shards(1));
    broker.create_topic("t", 1, &[("min.compaction.lag.ms", "5000")]);
    run(&broker, "config set min.compaction.lag.ms=7d max.compaction.lag.ms=1h", "")
        .fails_with(&["must not exceed"]);
    run(&broker, "config set max.compaction.lag.ms=1s", "").fails_with(&["in topic t"]);
}

#[test]
fn a_restore_keeps_the_defaults_that_the_lost_broker_was_started_with() {
    let bucket = temp_dir();
    let tier = &*format!("--tier=file://{}", bucket.path().display()).leak();
    let start = |flags: &[&'static str]| {
        let flags = [&[tier, "--tier-interval=1s"], flags].concat().leak();
        Broker::spawn(Options { flags, ..Options::shards(1) })
    };
    let mut lost = start(&["--topic-default=retention.ms=-1", "--offsets-retention=90d"]);
    produce(&lost, &lost.create_topic("t", 1, &[]), "", "a\n");
    wait_for("a restore point", || {
        objects(&run(&lost, "backup status --json", "").stdout).first()?["point_unix_ms"].as_i64()
    });
    lost.stop(Stop::Terminate);

    let mut restored = start(&["--restore", "--offsets-retention=1d"]);
    restored.logs(&["log.retention.ms stays at -1"]);
    restored.stop(Stop::Terminate);
    restored.resume(Options { flags: vec![tier].leak(), ..Options::shards(1) });
    let listed = run(&restored, "config list", "").ok();
    assert!(
        has_row(&listed, "log.retention.ms -1 broker yes") && !listed.contains("offsets.retention"),
        "{listed}"
    );
}

#[test]
fn a_start_without_a_default_keeps_it_if_the_built_in_one_would_delete_more() {
    let options = |flags| Options { flags, ..Options::shards(1) };
    let mut broker = Broker::spawn(options(&[
        "--topic-default=retention.ms=30d",
        "--topic-default=cleanup.policy=compact",
        "--topic-default=min.compaction.lag.ms=1h",
        "--topic-default=delete.retention.ms=2d",
        "--topic-default=retention.bytes=1GiB",
        "--offsets-retention=90d",
    ]));
    let mut restart = |flags| {
        broker.stop(Stop::Terminate);
        broker.resume(options(flags));
        let listed = run(&broker, "config list", "").ok();
        let rows = listed.lines().map(|it| Vec::from_iter(it.split_whitespace()));
        let is_default = |row: &Vec<&str>| {
            ["log.clean", "log.retention", "offsets."].iter().any(|it| row[0].starts_with(it))
        };
        Vec::from_iter(rows.filter(is_default).map(|it| it[..2].join("=")))
    };
    let kept = [
        "log.cleaner.delete.retention.ms=172800000",
        "log.cleaner.min.compaction.lag.ms=3600000",
        "log.cleanup.policy=compact",
        "log.retention.ms=2592000000",
        "offsets.retention.minutes=129600",
    ];
    assert_eq!(restart(&[]), kept);
    let lowered = restart(&["--topic-default=retention.ms=1d", "--offsets-retention=1d"]);
    assert_eq!(lowered[3..], ["log.retention.ms=86400000", "offsets.retention.minutes=1440"]);
    assert_eq!(restart(&[]), kept[..3]);
}
