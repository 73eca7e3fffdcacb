//! A rate holds over all of a client's connections and shards, whatever the client does, and slows no other.

use std::time::Duration;

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::*;

use super::load::{Job, Load, Manner, run};
use super::{ANONYMOUS, APP, PRODUCED};
use crate::base::limits::Limits;
use crate::base::units::KIB;
use crate::simulation::broker::tiny_limits;
use crate::simulation::client::{Client, create_request, name, produce_request};
use crate::simulation::site::{Parts, Site, ms, seconds};

const BYTES_PER_S: f64 = 100_000.0;
const TIME: Duration = seconds(20);
const THROTTLING_QUOTA_EXCEEDED: i16 = 89;

fn site() -> Site {
    let mut site = Site::new(2, Limits { request_bytes: 512 * KIB, ..tiny_limits() });
    for topic in ["0", "1"].repeat(10) {
        site.operator.produce(&mut site.broker, topic, &[1; 5000]).unwrap();
    }
    site
}

/// Runs four connections of the client "app" beside one of a user without a quota, and returns the four.
fn contend(site: &mut Site, job: Job, manner: Manner, time: Duration) -> Vec<Load> {
    let mut free = Load::new(site.log_in("free"), "0", job, Manner::Obedient);
    free.pause = time / 40;
    let held = ["0", "1", "0", "1"].map(|topic| Load::new(site.connect("app"), topic, job, manner));
    let mut loads = Vec::from_iter(held.into_iter().chain([free]));
    run(site, &mut loads, time, 1000);
    let free = loads.pop().unwrap();
    assert!(free.replies > 30 && free.throttled_replies == 0, "{manner:?}");
    assert!(free.longest_wait < ms(50), "{manner:?}: {:?}", free.longest_wait);
    assert!(loads.iter().all(|it| it.throttled_replies > 0), "{manner:?}");
    loads
}

#[track_caller]
fn assert_rate_holds(mut site: Site, job: Job, manner: Manner) {
    let bytes: usize = contend(&mut site, job, manner, TIME).iter().map(|it| it.bytes).sum();
    let share = bytes as f64 / TIME.as_secs_f64() / BYTES_PER_S;
    assert!((0.8..1.2).contains(&share), "{job:?}, {manner:?}: {share} of the quota");
}

fn site_with(parts: Parts, key: &'static str, value: f64) -> Site {
    let mut site = site();
    site.set_quota(parts, key, value);
    site
}

#[test]
fn a_producer_runs_at_its_rate_however_it_behaves() {
    for manner in Manner::ALL {
        for value_bytes in [10_000, 40_000] {
            let site = site_with(ANONYMOUS, PRODUCED, BYTES_PER_S);
            assert_rate_holds(site, Job::Produce { value_bytes }, manner);
        }
    }
}

#[test]
fn a_consumer_runs_at_its_rate_however_it_behaves() {
    for manner in Manner::ALL {
        assert_rate_holds(site_with(APP, "consumer_byte_rate", BYTES_PER_S), Job::Fetch, manner);
    }
}

#[test]
fn a_rate_holds_after_a_power_cut() {
    let site = site_with(APP, PRODUCED, BYTES_PER_S).cut_power();
    assert_rate_holds(site, Job::Produce { value_bytes: 10_000 }, Manner::Heedless);
}

#[test]
fn request_percentage_holds_however_the_client_behaves() {
    // A small request is estimated at a few microseconds, and this allows a hundred of those a second.
    let requests = Manner::ALL.map(|manner| {
        let mut site = site_with(APP, "request_percentage", 0.01);
        let loads = contend(&mut site, Job::Produce { value_bytes: 1 }, manner, seconds(10));
        loads.iter().map(|it| it.replies).sum::<usize>()
    });
    assert!(requests.iter().all(|count| (100..600).contains(count)), "{requests:?}");
}

/// Returns the reply's `throttle_time_ms`, and how long it has taken.
fn produce(site: &mut Site, client: &Client, bytes: usize) -> (i32, Duration) {
    let (reply, time) = site.time(client, &produce_request("1", 0, -1, &[vec![1; bytes]], None));
    (reply.throttle_time_ms, time)
}

#[test]
fn a_request_over_the_quota_is_answered_at_once_and_the_next_waits_as_long_as_it_was_told() {
    let mut site = site_with(APP, PRODUCED, 10_000.0);
    let client = site.connect("app");
    let (throttle_ms, time) = produce(&mut site, &client, 30_000);
    assert!((2000..2050).contains(&throttle_ms) && time < ms(50), "{throttle_ms} {time:?}");
    let (_, time) = site.time(&client, &MetadataRequest::default());
    assert!(time.abs_diff(ms(throttle_ms as u64)) < ms(5), "{time:?}");
}

#[test]
fn a_default_gives_each_client_id_a_quota_of_its_own() {
    let mut site = site_with(&[("client-id", None)], PRODUCED, 10_000.0);
    let is_throttled = ["a", "b", "a"].map(|id| {
        let client = site.connect(id);
        produce(&mut site, &client, 8000).0 > 0
    });
    assert_eq!(is_throttled, [false, false, true]);
}

#[test]
fn raising_or_removing_a_quota_unmutes_and_changing_another_does_not() {
    for value in [Some(1e9), None] {
        let mut site = site_with(APP, PRODUCED, 100.0);
        let clients = [(); 2].map(|()| site.connect("app"));
        assert!(produce(&mut site, &clients[0], 30_000).0 > 100_000);
        let request = produce_request("0", 0, -1, &[vec![1; 40_000]], None);
        clients.iter().for_each(|client| client.send(&request));
        site.pass(seconds(1));
        site.set_quota(&[("client-id", Some("other"))], PRODUCED, 1.0);
        site.set_quota(APP, "consumer_byte_rate", 1e9);
        site.pass(seconds(1));
        assert!(!clients.iter().any(Client::has_reply));
        site.set_quota(APP, PRODUCED, value);
        site.pass(ms(50));
        for client in clients {
            assert_eq!(client.take_reply::<ProduceRequest>().unwrap().throttle_time_ms, 0);
        }
    }
}

/// Sends a request of `version` that changes 30 partitions, and returns its error code and throttle time.
type Mutation = fn(&mut Site, &Client, &str, i16) -> (i16, i32);

/// Each with the first version that can be refused, and the partitions that its topic has before.
const MUTATIONS: [(Mutation, i16, i32); 3] = [
    (
        |site, client, topic, version| {
            let request = create_request(topic, 30, []);
            let reply = client.call_as(&mut site.broker, &request, version).unwrap();
            (reply.topics[0].error_code, reply.throttle_time_ms)
        },
        6,
        0,
    ),
    (
        |site, client, topic, version| {
            let topic = CreatePartitionsTopic::default().with_name(name(topic)).with_count(31);
            let request =
                CreatePartitionsRequest::default().with_topics(vec![topic.with_assignments(None)]);
            let reply = client.call_as(&mut site.broker, &request, version).unwrap();
            (reply.results[0].error_code, reply.throttle_time_ms)
        },
        3,
        1,
    ),
    (
        |site, client, topic, version| {
            let request = DeleteTopicsRequest::default().with_topic_names(vec![name(topic)]);
            let reply = client.call_as(&mut site.broker, &request, version).unwrap();
            (reply.responses[0].error_code, reply.throttle_time_ms)
        },
        5,
        30,
    ),
];

/// Its burst is 22 partitions, so 30 leave a debt of 4 seconds.
fn site_for_mutations(partitions: i32) -> Site {
    let mut site = site_with(APP, "controller_mutation_rate", 2.0);
    for topic in ["a", "b", "c"].into_iter().filter(|_| partitions > 0) {
        assert_eq!(site.operator.create(&mut site.broker, topic, partitions, &[]), Some(0));
    }
    site
}

#[test]
fn a_new_client_is_refused_mutations_while_in_debt_and_is_told_when_to_retry() {
    for (mutate, version, partitions) in MUTATIONS {
        let mut site = site_for_mutations(partitions);
        let (client, began) = (site.connect("app"), site.now());
        assert_eq!(mutate(&mut site, &client, "a", version).0, 0);
        let (code, throttle_ms) = mutate(&mut site, &client, "b", version);
        assert_eq!(code, THROTTLING_QUOTA_EXCEEDED);
        assert!((3900..=4000).contains(&throttle_ms), "{throttle_ms}");
        assert_eq!(produce(&mut site, &client, 1).0, 0);
        assert!(site.now() - began < ms(100), "it is not muted");
        site.pass(ms(throttle_ms as u64));
        assert_eq!(mutate(&mut site, &client, "b", version).0, 0);
    }
}

#[test]
fn an_old_client_is_never_refused_mutations_and_waits_instead_even_if_it_reconnects() {
    for (mutate, version, partitions) in MUTATIONS {
        let mut site = site_for_mutations(partitions);
        let (client, began) = (site.connect("app"), site.now());
        let (code, throttle_ms) = mutate(&mut site, &client, "a", version - 1);
        assert!(code == 0 && (3900..=4000).contains(&throttle_ms), "{code} {throttle_ms}");
        assert_eq!(mutate(&mut site, &client, "b", version - 1).0, 0);
        assert_eq!((site.now() - began).as_secs(), 4);
        let client = site.connect("app");
        assert_eq!(mutate(&mut site, &client, "c", version - 1).0, 0);
        assert_eq!((site.now() - began).as_secs(), 19);
    }
}

#[test]
fn a_validation_uses_no_mutations() {
    let mut site = site_for_mutations(0);
    let (client, request) = (site.connect("app"), create_request("a", 30, []));
    for only_validates in [true, true, false] {
        let request = request.clone().with_validate_only(only_validates);
        assert_eq!(client.call_as(&mut site.broker, &request, 7).unwrap().topics[0].error_code, 0);
    }
}

#[test]
fn an_address_connects_at_its_rate_and_a_flood_from_it_is_closed() {
    let mut site = site_with(&[("ip", Some("127.0.0.1"))], "connection_creation_rate", 5.0);
    let began = site.now();
    for _ in 0..55 {
        let client = site.connect("");
        assert!(site.serves(&client));
    }
    assert!((site.now() - began).abs_diff(seconds(10)) < ms(500), "{:?}", site.now() - began);

    site.pass(seconds(2));
    let flood = Vec::from_iter((0..100).map(|_| site.connect("")));
    let request = MetadataRequest::default();
    site.pass(ms(100));
    site.operate(&request);
    assert!(site.now() - began < seconds(13), "a connection that exists goes on");
    assert_eq!(flood.iter().filter(|client| site.serves(client)).count(), 10);
}
