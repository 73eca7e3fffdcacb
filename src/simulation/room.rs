//! Topics and groups share one room in memory, and a broker says so when what is stored does not fit.

use kafka_protocol::messages::{
    AlterClientQuotasRequest, CreateTopicsRequest, GroupId, OffsetFetchRequest,
};

use super::broker::{Broker, tiny_limits};
use super::client::{Client, create_request};
use super::site::{Site, quota_entry};
use crate::base::limits::Limits;
use crate::base::units::KIB;
use crate::io::sim::{Crash, World};
use crate::storage::recovery::RecoveryError;

const COORDINATOR_NOT_AVAILABLE: i16 = 15;
const POLICY_VIOLATION: i16 = 44;

/// The limits for state of a shard that has this much memory.
fn limits(memory_bytes: usize) -> Limits {
    let Limits { state_bytes, group_bytes, .. } = Limits::new(memory_bytes, 0);
    Limits { state_bytes, group_bytes, ..tiny_limits() }
}

/// Asks for `count` topics at once, and returns how many have been made.
fn create(site: &mut Site, count: usize) -> usize {
    let topics = (0..count).flat_map(|it| create_request(&format!("t{it}"), 1, []).topics);
    let reply = site.operate(&CreateTopicsRequest::default().with_topics(topics.collect()));
    assert!(reply.topics.iter().all(|it| [0, POLICY_VIOLATION].contains(&it.error_code)));
    reply.topics.iter().filter(|it| it.error_code == 0).count()
}

/// Commits for new groups until one is refused, and returns how many were not.
fn fill_groups(site: &mut Site) -> usize {
    let client = site.connect("");
    (0..).take_while(|it| site.commit(&client, &it.to_string(), "0", 4000) == 0).count()
}

fn stop(site: Site) -> World {
    drop(site.broker);
    site.world.crash(Crash::PowerCut);
    site.world
}

#[test]
fn topics_and_groups_leave_each_other_less_but_never_nothing() {
    let site = || Site::new(1, limits(2048 * KIB));
    let (mut topics_first, mut groups_first) = (site(), site());
    let (most_topics, most_groups) =
        (create(&mut topics_first, 600), fill_groups(&mut groups_first));
    let (topics, groups) = (create(&mut groups_first, 600), fill_groups(&mut topics_first));
    assert!(most_topics >= 2048 / 8, "{most_topics} topics are fewer than the limit on partitions");
    assert!((most_topics / 2..most_topics * 3 / 4).contains(&topics), "{topics} of {most_topics}");
    assert!((most_groups / 5..most_groups / 3).contains(&groups), "{groups} of {most_groups}");
    let mut restarted = topics_first.cut_power();
    let client = restarted.connect("");
    assert_eq!(restarted.commit(&client, "0", "0", 4000), 0);
}

#[test]
fn a_start_with_too_little_memory_changes_nothing_and_names_a_size_that_does() {
    let mut site = Site::new(2, limits(1024 * KIB));
    assert_eq!(create(&mut site, 200), 200);
    let world = stop(site);
    let steps = world.state().disk.history.len();
    let Err(RecoveryError::TooLittleMemory { topics: 202, needed_bytes }) =
        Broker::start(&world, 1, limits(768 * KIB))
    else {
        panic!("it has started, or failed for another reason");
    };
    assert!(world.state().disk.history[steps..].iter().all(|it| it.0 != "write"));
    for shards in [1, 3] {
        Broker::start(&world, shards, limits(needed_bytes / shards)).unwrap();
        world.crash(Crash::PowerCut);
    }
}

#[test]
fn a_broker_that_has_been_filled_in_every_way_starts_with_the_same_memory() {
    let mut site = Site::new(1, limits(1024 * KIB));
    assert_eq!(create(&mut site, 140), 140);
    let wide = create_request("wide", 90, [("partition.groups", "90".into())]);
    assert_eq!(site.operate(&wide).topics[0].error_code, POLICY_VIOLATION);
    let entries = (0..1000)
        .map(|it| quota_entry(&[("user", Some(it.to_string().leak()))], "max_groups", Some(1.0)));
    let reply = site.operate(&AlterClientQuotasRequest::default().with_entries(entries.collect()));
    let codes = [reply.entries[0].error_code, reply.entries[999].error_code];
    assert_eq!(codes, [0, POLICY_VIOLATION]);
    site.cut_power();
}

#[test]
fn groups_that_do_not_fit_are_not_loaded_and_are_whole_with_more_memory() {
    let mut site = Site::new(1, limits(4096 * KIB));
    let groups = fill_groups(&mut site);
    let world = stop(site);
    let served = [512, 2048].map(|memory_kib| {
        let mut broker = Broker::start(&world, 1, limits(memory_kib * KIB)).unwrap();
        let client = Client::connect(&world);
        let is_served = |group: &usize| {
            let request = OffsetFetchRequest::default().with_topics(None);
            let request = request.with_group_id(GroupId(group.to_string().into()));
            let reply = client.call(&mut broker, &request).unwrap();
            assert!(reply.error_code == COORDINATOR_NOT_AVAILABLE || reply.topics.len() == 1);
            reply.error_code == 0
        };
        let served = (0..groups).filter(is_served).count();
        drop(broker);
        world.crash(Crash::PowerCut);
        served
    });
    assert!(served[0] < groups / 2 && served[1] == groups, "{served:?} of {groups}");
}
