//! `keelmq consume --group`.

use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable};
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::common::requests::{TIMEOUT_MS, only, text};
use crate::common::{Broker, Connection, Topic, unique_name, wait_for};
use crate::groups::{committed, describe, wait_for_shares};
use crate::run::{Running, command, consume, produce, run, run_command};

/// A member that prints to a file.
struct Reader {
    process: Running,
    output: NamedTempFile,
}

impl Reader {
    fn start(broker: &Broker, topic: &Topic, group: &str) -> Self {
        Self::with(broker, topic, &format!("--group {group}"))
    }

    fn with(broker: &Broker, topic: &Topic, options: &str) -> Self {
        let output = NamedTempFile::new().unwrap();
        let mut command = command(broker, &format!("consume {} {options}", topic.name));
        command.stdout(File::create(output.path()).unwrap());
        Self { process: Running(command.spawn().unwrap()), output }
    }

    fn printed(&self) -> String {
        fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    fn stop(&mut self, signal: Signal) {
        self.process.signal(signal);
        assert!(self.process.succeeds());
    }
}

fn lines(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("{n}\n")).collect()
}

fn trim(broker: &Broker, topic: &Topic, offset: i64) {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let entry = DeleteRecordsTopic::default().with_name(text(&topic.name));
    let request = DeleteRecordsRequest::default()
        .with_topics(vec![entry.with_partitions(vec![partition])])
        .with_timeout_ms(TIMEOUT_MS);
    assert_eq!(only(only(broker.connect().call(2, &request).topics).partitions).error_code, 0);
}

#[test]
fn added_partitions_are_read_from_their_start_with_a_group_and_without() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(1);
    let mut readers = ["--from end", &format!("--from end -g {group}"), "-p 0"]
        .map(|options| Reader::with(&broker, &topic, options));
    wait_for("all to be reading", || {
        produce(&broker, &topic, "", "old\n");
        readers.iter().all(|it| !it.printed().is_empty()).then_some(())
    });
    // So the messages are there before any reader can hear of their partitions.
    readers.iter().for_each(|it| it.process.signal(Signal::SIGSTOP));
    run(&broker, &format!("topic alter {} -p 3", topic.name), "").ok();
    broker.settle(|| broker.connect().describe(&topic.name).partitions.len() == 3);
    produce(&broker, &topic, "-p 1", "one\n");
    produce(&broker, &topic, "-p 2", "two\n");
    readers.iter().for_each(|it| it.process.signal(Signal::SIGCONT));

    let news = |reader: &Reader| {
        let mut lines =
            Vec::from_iter(reader.printed().lines().filter(|&it| it != "old").map(String::from));
        lines.sort();
        lines.join(" ")
    };
    wait_for("the new partitions", || {
        readers[..2].iter().all(|it| news(it) == "one two").then_some(())
    });
    assert_eq!(news(&readers[2]), "");
    readers[1].stop(Signal::SIGTERM);
}

#[test]
fn each_run_goes_on_where_the_last_one_stopped() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(1);
    let next = |options: &str| consume(&broker, &topic, format!("-g {group} {options}").trim_end());
    produce(&broker, &topic, "", lines(0..5));
    assert_eq!(next("--max 2"), lines(0..2));
    assert_eq!(next("--from end"), lines(2..5));
    assert_eq!(next(""), "");
    assert_eq!(describe(&broker, &group)["state"], "Empty");

    run(&broker, &format!("group reset {group} {} --offset 1", topic.name), "").ok();
    trim(&broker, &topic, 3);
    let ran = run(&broker, &format!("consume {} -e -g {group}", topic.name), "");
    assert_eq!((ran.status, ran.stdout), (0, lines(3..5)));
    assert!(ran.stderr.contains("no offset 1; going on from 3"), "{}", ran.stderr);
}

#[test]
fn a_new_group_that_starts_at_the_end_misses_nothing_between_runs() {
    let broker = Broker::start();
    let (topic, options) = (broker.topic(1), format!("-g {} --from end", unique_name()));
    produce(&broker, &topic, "", "old\n");
    assert_eq!(consume(&broker, &topic, &options), "");
    produce(&broker, &topic, "", "new\n");
    assert_eq!(consume(&broker, &topic, &options), "new\n");
}

#[test]
fn members_come_and_go_and_partitions_are_added_and_every_message_is_printed_once() {
    let (broker, group) = (Broker::start(), unique_name());
    let (topic, mut sent) = (broker.topic(3), 0);
    let mut send = || {
        let keyed: String = (sent..sent + 100).map(|n| format!("{n}:{n}\n")).collect();
        produce(&broker, &topic, "-K :", keyed);
        sent += 100;
    };
    let catch_up = || {
        wait_for("no lag", || {
            let described = describe(&broker, &group);
            described["partitions"].as_array()?.iter().all(|it| it["lag"] == 0).then_some(())
        })
    };
    let mut first = Reader::start(&broker, &topic, &group);
    send();
    wait_for_shares(&broker, &group, &[3]);
    let mut second = Reader::start(&broker, &topic, &group);
    send();
    wait_for_shares(&broker, &group, &[1, 2]);
    run(&broker, &format!("topic alter {} -p 4", topic.name), "").ok();
    wait_for_shares(&broker, &group, &[2, 2]);
    send();
    catch_up();
    send();
    first.stop(Signal::SIGINT);
    assert_eq!(describe(&broker, &group)["members"].as_array().unwrap().len(), 1);
    send();
    wait_for_shares(&broker, &group, &[4]);
    catch_up();
    second.stop(Signal::SIGTERM);

    let printed = first.printed() + &second.printed();
    let mut numbers: Vec<usize> = printed.lines().map(|line| line.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, (0..sent).collect::<Vec<_>>());
}

#[test]
fn a_member_whose_output_is_full_still_rebalances_and_commits_only_what_was_read() {
    let broker = Broker::start();
    // Messages that a pipe takes whole, and ones that it has to take in parts.
    for (size, count) in [(10, 50_000), (10_000, 300)] {
        let (topic, group) = (broker.topic(1), unique_name());
        let input: String = (0..count).map(|n| format!("{n:size$}\n")).collect();
        produce(&broker, &topic, "", &input);
        let mut stuck = Running::start(&broker, &format!("consume {} -g {group}", topic.name));
        wait_for_shares(&broker, &group, &[1]);
        let (mut pipe, mut printed) = (stuck.0.stdout.take().unwrap(), String::new());
        pipe.by_ref().take(200_000).read_to_string(&mut printed).unwrap();
        wait_for("a commit", || committed(&broker, &group)[0].as_u64().filter(|&it| it > 0));
        let mut other = Reader::start(&broker, &broker.topic(1), &group);
        wait_for_shares(&broker, &group, &[1, 1]);
        other.stop(Signal::SIGTERM);
        stuck.signal(Signal::SIGTERM);
        assert!(stuck.succeeds());

        let rest = consume(&broker, &topic, &format!("-g {group}"));
        assert!(input.starts_with(&printed) && input.ends_with(&rest));
        assert!((input.len() - printed.len()..input.len() - 100_000).contains(&rest.len()));
    }
}

#[test]
fn a_reader_that_leaves_early_makes_the_group_skip_nothing() {
    let broker = Broker::start();
    let topic = broker.topic(1);
    produce(&broker, &topic, "", lines(0..10));
    for (options, is_socket) in [("", false), (" -e", false), (" -e", true)] {
        for (wanted, expected) in [(0, 0), (1, 1), (3, 1)] {
            let group = unique_name();
            let (reader, writer): (OwnedFd, OwnedFd) = match is_socket {
                true => UnixStream::pair().map(|(a, b)| (a.into(), b.into())).unwrap(),
                false => std::io::pipe().map(|(a, b)| (a.into(), b.into())).unwrap(),
            };
            let line = format!("consume {} -g {group}{options}", topic.name);
            let mut member = Running(command(&broker, &line).stdout(writer).spawn().unwrap());
            // As `head` does, it reads all that there is, and drops the lines that it does not want.
            let (mut reader, mut buffer, mut read_bytes) = (File::from(reader), [0; 4096], 0);
            while read_bytes < lines(0..wanted).len() {
                let count = reader.read(&mut buffer).unwrap();
                assert!(count > 0);
                read_bytes += count;
            }
            drop(reader);
            assert!(member.succeeds());
            let next = committed(&broker, &group)[0].as_u64().unwrap();
            // A closed socket does not show whether its last message was read.
            assert!(next == expected || (is_socket && next < expected), "{line}: {wanted}, {next}");
        }
    }
}

#[test]
fn nothing_is_committed_that_the_output_refused() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(1);
    produce(&broker, &topic, "", "a\n");
    let mut command = command(&broker, &format!("consume {} -e -g {group}", topic.name));
    command.stdout(File::options().write(true).open("/dev/full").unwrap());
    run_command(command, "").fails_with(&["cannot write to standard output"]);
    assert_eq!(committed(&broker, &group), json!([0]));
    assert_eq!(describe(&broker, &group)["state"], "Empty");
}

#[test]
fn a_member_that_was_dropped_for_silence_joins_again() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(1);
    let mut reader = Reader::start(&broker, &topic, &group);
    wait_for_shares(&broker, &group, &[1]);
    reader.process.signal(Signal::SIGSTOP);
    wait_for("the eviction", || (describe(&broker, &group)["state"] == "Empty").then_some(()));
    reader.process.signal(Signal::SIGCONT);
    wait_for_shares(&broker, &group, &[1]);
    produce(&broker, &topic, "", "a\n");
    wait_for("the message", || (reader.printed() == "a\n").then_some(()));
    reader.stop(Signal::SIGINT);
    assert_eq!(committed(&broker, &group), json!([1]));
}

/// A member that speaks the consumer protocol's newest version through `kafka-protocol`.
struct Peer {
    connection: Connection,
    join: JoinGroupRequest,
    generation: i32,
}

impl Peer {
    fn new(broker: &Broker, group: &str, assignor: &str, topics: &[&str]) -> Self {
        // Makes Apache Kafka load the group's coordinator.
        run(broker, &format!("group describe {group}"), "");
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|topic| text(topic)).collect());
        let protocol = JoinGroupRequestProtocol::default().with_name(text(assignor));
        let join = JoinGroupRequest::default()
            .with_group_id(text(group))
            .with_session_timeout_ms(TIMEOUT_MS)
            .with_rebalance_timeout_ms(TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol.with_metadata(versioned(&subscription))]);
        Self { connection: broker.connect(), join, generation: -1 }
    }

    fn join(&mut self) -> JoinGroupResponse {
        let joined = self.connection.call(3, &self.join);
        assert_eq!(joined.error_code, 0);
        (self.join.member_id, self.generation) = (joined.member_id.clone(), joined.generation_id);
        joined
    }

    fn sync(&mut self, assignments: Vec<SyncGroupRequestAssignment>) -> Bytes {
        let request = SyncGroupRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_member_id(self.join.member_id.clone())
            .with_generation_id(self.generation);
        let synced = self.connection.call(3, &request.with_assignments(assignments));
        assert_eq!(synced.error_code, 0);
        synced.assignment
    }
}

fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 3];
    message.encode(&mut bytes, 3).unwrap();
    bytes.into()
}

fn unversioned<T: Decodable>(mut bytes: Bytes) -> T {
    let version = bytes.get_i16();
    T::decode(&mut bytes, version).unwrap()
}

fn wait_for_members(broker: &Broker, group: &str, count: usize) {
    let members = || describe(broker, group)["members"].as_array().unwrap().len();
    wait_for("the members", || (members() == count).then_some(()));
}

#[test]
fn as_leader_it_assigns_another_client_its_topics() {
    let (broker, group) = (Broker::start(), unique_name());
    let (shared, other) = (broker.topic(4), broker.topic(3));
    let _reader = Reader::start(&broker, &shared, &group);
    wait_for_shares(&broker, &group, &[4]);
    let mut peer = Peer::new(&broker, &group, "range", &[&shared.name, &other.name, "missing"]);
    assert!(peer.join().members.is_empty());
    let assigned = unversioned::<ConsumerProtocolAssignment>(peer.sync(Vec::new()));
    let mut shares: Vec<_> = (assigned.assigned_partitions.iter())
        .map(|it| (it.partitions.len(), it.topic.as_str()))
        .collect();
    shares.sort_unstable();
    assert_eq!(shares, [(2, &*shared.name), (3, &*other.name)]);
    wait_for_shares(&broker, &group, &[2, 5]);
}

#[test]
fn as_follower_it_reads_what_another_client_assigns() {
    let (broker, group) = (Broker::start(), unique_name());
    let topic = broker.topic(2);
    produce(&broker, &topic, "-p 0", "theirs\n");
    produce(&broker, &topic, "-p 1", "ours\n");
    let mut peer = Peer::new(&broker, &group, "range", &[&topic.name]);
    peer.join();
    peer.sync(Vec::new());

    // A signal ends the wait for a leader that does not come, and leaves no member behind.
    let mut impatient = Reader::start(&broker, &topic, &group);
    wait_for_members(&broker, &group, 2);
    impatient.stop(Signal::SIGINT);
    assert_eq!(describe(&broker, &group)["members"].as_array().unwrap().len(), 1);

    let mut reader = Reader::start(&broker, &topic, &group);
    wait_for_members(&broker, &group, 2);
    let joined = peer.join();
    let ours = joined.members.into_iter().find(|it| it.member_id != joined.member_id).unwrap();
    let subscription: ConsumerProtocolSubscription = unversioned(ours.metadata);
    assert_eq!(only(subscription.topics).as_str(), topic.name);
    let share = TopicPartition::default().with_topic(text(&topic.name)).with_partitions(vec![1]);
    let share = ConsumerProtocolAssignment::default().with_assigned_partitions(vec![share]);
    let entry = SyncGroupRequestAssignment::default().with_member_id(ours.member_id);
    peer.sync(vec![entry.with_assignment(versioned(&share))]);
    wait_for("the message", || (!reader.printed().is_empty()).then_some(()));
    reader.stop(Signal::SIGTERM);
    assert_eq!((&*reader.printed(), committed(&broker, &group)), ("ours\n", json!([1])));
}

#[test]
fn a_group_with_another_assignor_is_refused_in_words() {
    let (broker, group) = (Broker::start(), unique_name());
    let name = broker.topic(1).name;
    let mut peer = Peer::new(&broker, &group, "roundrobin", &[&name]);
    peer.join();
    run(&broker, &format!("consume {name} -g {group}"), "").fails_with(&[&group, "range assignor"]);
}
