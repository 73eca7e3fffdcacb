//! What the broker tells tools about itself, its settings that change while it runs, and its loggers.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Described;
use kafka_protocol::messages::*;

use crate::admin::{APPEND, BROKER, DELETE, GROUP, SET, TOPIC, edit_resource, try_edits};
use crate::common::batch::{Batch, Record};
use crate::common::requests::*;
use crate::common::{Broker, Connection, Options, Stop, wait_for};
use crate::{code, one, with};

const LOGGERS: i8 = 8;
/// Kafka's codes for where a value comes from.
const OF_TOPIC: i8 = 1;
const OF_ALL_BROKERS: i8 = 3;
const OF_FLAGS: i8 = 4;
const BUILT_IN: i8 = 5;

fn start(flags: &'static [&'static str]) -> Broker {
    Broker::spawn(Options { flags, ..Options::shards(1) })
}

fn describe(broker: &Broker, (kind, name): (i8, &str)) -> BTreeMap<String, Described> {
    let resources = one!(describe_configs_request::DescribeConfigsResource {
        resource_type: kind,
        resource_name: text(name),
        configuration_keys: None
    });
    let request = with!(DescribeConfigsRequest { resources: resources, include_synonyms: true });
    let result = only(broker.connect().call(4, &request).results);
    assert_eq!(result.error_code, 0);
    result.configs.into_iter().map(|it| (it.name.to_string(), it)).collect()
}

fn value(broker: &Broker, resource: (i8, &str), name: &str) -> (String, i8) {
    let setting = &describe(broker, resource)[name];
    (setting.value.as_ref().unwrap().to_string(), setting.config_source)
}

fn set(broker: &Broker, resource: (i8, &str), name: &str, value: &str) {
    assert_eq!(edit_resource(&mut broker.connect(), 1, resource, &[(SET, name, value)]), 0);
}

#[test]
fn a_list_reads_back_in_the_order_in_which_it_was_written() {
    let mut broker = start(&[]);
    for (name, policy) in [("a", "delete,compact"), ("b", "compact,delete")] {
        broker.create_topic(name, 1, &[("cleanup.policy", policy)]);
        broker.restart(Stop::Kill);
        assert_eq!(value(&broker, (TOPIC, name), "cleanup.policy"), (policy.into(), OF_TOPIC));
    }
}

#[test]
fn a_new_topics_reply_lists_every_setting_and_synonyms_end_with_the_default() {
    let broker = start(&["--topic-default=retention.ms=30d"]);
    let created = broker.connect().create_topic(new_topic("t", 1, &[("retention.ms", "5000")]));
    let listed = created
        .configs
        .unwrap()
        .into_iter()
        .map(|it| (it.name.to_string(), (it.value, it.config_source)));
    let described = describe(&broker, (TOPIC, "t"));
    let expected =
        described.iter().map(|(name, it)| (name.clone(), (it.value.clone(), it.config_source)));
    assert!(described.len() > 20);
    assert_eq!(BTreeMap::from_iter(listed), expected.collect());

    let synonyms = described["retention.ms"]
        .synonyms
        .iter()
        .map(|it| (it.name.as_str(), it.value.as_deref().unwrap(), it.source));
    assert_eq!(
        Vec::from_iter(synonyms),
        [
            ("retention.ms", "5000", OF_TOPIC),
            ("log.retention.ms", "2592000000", OF_FLAGS),
            ("log.retention.ms", "604800000", BUILT_IN),
        ]
    );
}

#[test]
fn the_broker_describes_itself_and_its_disk() {
    let broker = start(&["--offsets-retention=2d", "--default-partitions=3"]);
    let directory = broker.data_dir().canonicalize().unwrap();
    for (name, expected) in [
        ("advertised.listeners", &*format!("PLAINTEXT://{}", broker.address())),
        ("node.id", "1"),
        ("log.dirs", directory.to_str().unwrap()),
        ("offsets.retention.minutes", "2880"),
        ("num.partitions", "3"),
        ("log.retention.hours", "168"),
    ] {
        assert_eq!(value(&broker, (BROKER, "1"), name).0, expected);
    }
    let disk = only(broker.connect().call(4, &DescribeLogDirsRequest::default()).results);
    let actual = nix::sys::statvfs::statvfs(&directory).unwrap();
    assert_eq!(disk.total_bytes as u64, actual.blocks() * actual.fragment_size());
    assert!((1..disk.total_bytes).contains(&disk.usable_bytes));
}

#[test]
fn what_has_settings_is_listed_by_kind() {
    let broker = start(&[]);
    broker.create_topic("t", 1, &[]);
    set(&broker, (GROUP, "g"), "share.delivery.count.limit", "3");
    set(&broker, (GROUP, "h"), "consumer.session.timeout.ms", "50000");
    set(&broker, (GROUP, "i"), "consumer.assignment.interval.ms", "500");
    let list = |version, kinds: &[i8]| {
        let reply = broker
            .connect()
            .call(version, &with!(ListConfigResourcesRequest { resource_types: kinds.into() }));
        let names = reply
            .config_resources
            .iter()
            .map(|it| format!("{}:{}", it.resource_type, it.resource_name));
        (reply.error_code, Vec::from_iter(names).join(" "))
    };
    assert_eq!(list(1, &[]), (0, "2:t 4:1 8:1 32:g 32:h 32:i".into()));
    assert_eq!(list(1, &[GROUP]), (0, "32:g 32:h 32:i".into()));
    assert_eq!(list(1, &[99]), (code::UNSUPPORTED_VERSION, String::new()));
    assert_eq!(list(0, &[]), (0, String::new()));
}

#[test]
fn the_names_of_kafkas_own_topics_are_never_created() {
    let broker = start(&[]);
    let mut client = broker.connect();
    for name in ["__consumer_offsets", "__transaction_state"] {
        let asked = only(client.call(METADATA, &metadata_request(name, true)).topics);
        assert_eq!(asked.error_code, code::UNKNOWN_TOPIC_OR_PARTITION);
        assert_eq!(client.create_topic(new_topic(name, 1, &[])).error_code, code::INVALID_TOPIC);
    }
    assert!(client.call(METADATA, &with!(MetadataRequest { topics: None })).topics.is_empty());
}

#[test]
fn a_default_changes_existing_topics_at_once_lasts_and_yields_to_a_topics_own_value() {
    let mut broker = start(&["--topic-default=max.message.bytes=3000"]);
    let topics = [
        broker.create_topic("plain", 1, &[]),
        broker.create_topic("own", 1, &[("max.message.bytes", "3000")]),
    ];
    let takes = |broker: &Broker, bytes| {
        let batch = Batch::new([Record::new(vec![0; bytes])]).encode();
        topics.each_ref().map(|it| broker.connect().produce(it, 0, batch.clone()).error_code == 0)
    };
    assert_eq!([takes(&broker, 2000), takes(&broker, 4000)], [[true; 2], [false; 2]]);

    set(&broker, (BROKER, ""), "message.max.bytes", "1000");
    for _ in 0..2 {
        assert_eq!(takes(&broker, 2000), [false, true]);
        assert_eq!(
            value(&broker, (TOPIC, "plain"), "max.message.bytes"),
            ("1000".into(), OF_ALL_BROKERS)
        );
        broker.restart(Stop::Kill);
    }
    assert_eq!(
        edit_resource(&mut broker.connect(), 1, (BROKER, ""), &[(DELETE, "message.max.bytes", "")]),
        0
    );
    assert_eq!([takes(&broker, 2000), takes(&broker, 4000)], [[true; 2], [false; 2]]);

    broker.stop(Stop::Terminate);
    broker.resume(Options::shards(1));
    broker.logs(&["WARN", "message.max.bytes has changed from 3000 to 1048588"]);
    assert_eq!(takes(&broker, 4000), [true, false]);
}

#[test]
fn the_config_command_replaces_a_value_that_was_set_for_one_broker() {
    let broker = start(&[]);
    set(&broker, (BROKER, "1"), "log.roll.ms", "3600000");
    let arguments = ["config", "set", "segment.ms=2h", "-b", &broker.address().to_string()];
    assert!(crate::common::keelmq().args(arguments).output().unwrap().status.success());
    assert_eq!(value(&broker, (BROKER, "1"), "log.roll.ms"), ("7200000".into(), OF_ALL_BROKERS));
}

#[test]
fn a_shorter_default_retention_deletes_only_where_a_topic_has_none() {
    let broker = start(&[]);
    let topics = [
        broker.create_topic("plain", 1, &[]),
        broker.create_topic("own", 1, &[("retention.ms", "-1")]),
    ];
    let mut client = broker.connect();
    topics.iter().for_each(|it| _ = client.append(it, 0, &Batch::of(3)));
    set(&broker, (BROKER, ""), "log.retention.ms", "1");
    wait_for("retention", || {
        (client.list_offset(&topics[0], 0, EARLIEST).offset == 3).then_some(())
    });
    assert_eq!(client.read_all(&topics[1], 0).len(), 3);
}

#[test]
fn a_transaction_may_ask_for_as_long_as_the_broker_allows() {
    let broker = start(&["--transaction-max-timeout=1h"]);
    let begin = |client: &mut Connection, timeout_ms| {
        client.call(1, &with!(FindCoordinatorRequest { key: text("flink"), key_type: 1 }));
        client
            .call(
                5,
                &with!(InitProducerIdRequest {
                    transactional_id: Some(text("flink")),
                    transaction_timeout_ms: timeout_ms
                }),
            )
            .error_code
    };
    let codes = || [3_600_000, 3_600_001].map(|it| begin(&mut broker.connect(), it));
    assert_eq!(codes(), [0, code::INVALID_TRANSACTION_TIMEOUT]);
    set(&broker, (BROKER, ""), "transaction.max.timeout.ms", "7200000");
    assert_eq!(codes(), [0, 0]);
}

#[test]
fn a_loggers_level_changes_at_once_and_returns_to_that_of_the_flag() {
    let broker = start(&["--log-level=INFO"]);
    let levels = || ["root", "requests", "audit"].map(|it| value(&broker, (LOGGERS, "1"), it).0);
    let ask = |name| broker.connect().describe(name).error_code;
    ask("before");
    set(&broker, (LOGGERS, "1"), "root", "debug");
    assert_eq!(levels(), ["DEBUG", "DEBUG", "INFO"]);
    ask("after");
    broker.logs(&["DEBUG", "Metadata", "UNKNOWN_TOPIC_OR_PARTITION"]);
    assert_eq!(broker.log().matches("UNKNOWN_TOPIC_OR_PARTITION").count(), 1);

    for wrong in [(SET, "root", "loud"), (SET, "kafka.server", "INFO")] {
        assert_eq!(
            edit_resource(&mut broker.connect(), 1, (LOGGERS, "1"), &[wrong]),
            code::INVALID_CONFIG
        );
    }
    assert_eq!(edit_resource(&mut broker.connect(), 1, (LOGGERS, "1"), &[(DELETE, "root", "")]), 0);
    assert_eq!(levels(), ["INFO"; 3]);
}

#[test]
fn a_broker_setting_that_is_wrong_or_cannot_change_is_refused_by_name() {
    let broker = Broker::start();
    let mut connection = broker.connect();
    let idle = [(SET, "num.io.threads", "16"), (DELETE, "background.threads", "")];
    let codes = ["1", "", "2"].map(|it| edit_resource(&mut connection, 1, (BROKER, it), &idle));
    assert_eq!(codes, [0, 0, code::INVALID_REQUEST]);
    for (wrong, advice) in [
        ((SET, "log.retention.ms", "soon"), "a number"),
        ((SET, "max.connections", "1"), "keelmq serve"),
        ((SET, "num.network.threads", "many"), "a number"),
        ((APPEND, "num.network.threads", "1"), "not a list"),
    ] {
        let (code, message) = try_edits(&mut connection, 1, (BROKER, "1"), &[idle[0], wrong]);
        assert_eq!(code, code::INVALID_CONFIG);
        assert!(message.contains(wrong.1) && message.contains(advice), "{message}");
    }
}
