//! Loses every disk: a copy of the bucket is restored on a new machine, which is then scanned for the checker.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use keelmq_history::{Drain, Event, Poll, Topic};

use super::context::{Partition, TrialContext};
use super::readers::{EARLIEST, LATEST};
use super::records::{consume, identify};
use super::workers::{DEAD_LETTERS, GROUP};
use crate::io::sim::{Crash, Health, World};
use crate::simulation::broker::{Broker, beside, restore_as, tiny_limits};
use crate::simulation::client::{Client, fetch_request, seek_request};
use crate::simulation::share::{self, ACCEPT, GAP, Session};

const MAX_DRAIN_REQUESTS: u32 = 2000;

/// A new machine with the bucket as it is now.
pub fn lose_all_disks(context: &TrialContext) -> World {
    let world = beside(&context.world);
    if let Some(cluster) = &context.cluster {
        world.state().bucket = cluster.borrow().bucket.borrow().clone();
    }
    world.state().bucket.health = Health::Good;
    world
}

/// Restores a bucket that was `lost` during the faults, and the one of now, which has had time to catch up.
pub fn check_both(context: &TrialContext, lost: Option<World>) -> Result<(), String> {
    lost.iter().try_for_each(|it| restore_and_scan(context, it, false))?;
    restore_and_scan(context, &lose_all_disks(context), true)
}

/// Without `owes_all` it owes what its restore point says.
fn restore_and_scan(context: &TrialContext, world: &World, owes_all: bool) -> Result<(), String> {
    if !owes_all && !world.state().bucket.objects.contains_key("metadata") {
        return Ok(());
    }
    let restored = restore_as(world, false).map_err(|it| format!("a restore fails: {it}"))?;
    if let Some(loss) = restored.losses.first() {
        return Err(format!("a restore lacks {loss}"));
    }
    world.crash(Crash::PowerCut);
    if context.scenario.workers > 0 {
        context.pass_delays([world]);
    }
    let mut broker = Broker::start(world, 2, tiny_limits())
        .map_err(|it| format!("a restored broker does not start: {it}"))?;
    let known = BTreeSet::from_iter(broker.catalog().topics().map(|it| it.stored.name.clone()));
    let since = if owes_all {
        context.moment()
    } else {
        context.moment_before(restored.unix_ms.unwrap_or(0))
    };
    let (client, mut scans) = (Client::connect(world), Vec::new());
    let topics = context.topics.borrow().clone();
    // The settings come last in the set-up.
    let has_queue = !broker.catalog().share_groups.get(GROUP).stored.given.is_empty();
    let is_behind = restored.behind.iter().any(|it| *it == topics[0].topic || it == DEAD_LETTERS);
    let queues = match if owes_all { context.scenario.workers > 0 } else { has_queue && !is_behind }
    {
        true => vec![drain(&client, &mut broker, &topics[0])?],
        false => Vec::new(),
    };
    for at in topics
        .iter()
        .filter(|it| owes_all || !restored.behind.contains(&it.topic))
        .flat_map(Partition::all_of)
    {
        let mut scan = empty_scan(at.name(), at.index, since);
        if known.contains(at.name()) {
            read(&client, &mut broker, &mut scan)?;
        }
        scans.push(scan);
    }
    context.note(Event::Restored { since, scans, queues });
    Ok(())
}

fn empty_scan(topic: &str, partition: i32, since: usize) -> Poll {
    let (topic, records) = (topic.into(), Vec::new());
    Poll { since, topic, partition, is_read_committed: true, from: 0, next: 0, records }
}

fn drain(client: &Client, broker: &mut Broker, topic: &Topic) -> Result<Drain, String> {
    let mut tries = 0..MAX_DRAIN_REQUESTS;
    let mut go_on = || tries.next().ok_or("a restored queue cannot be worked off");
    let id = loop {
        go_on()?;
        match share::assigned_topic(
            &client.call(broker, &share::join_request(GROUP, 0, &topic.topic)).unwrap(),
        ) {
            Some(id) => break id,
            None => assert!(broker.idle(Duration::from_millis(100))),
        }
    };
    let mut delivered = Vec::new();
    for index in 0..topic.partitions {
        let (mut session, mut answers) = (Session::new(GROUP, index as u64, id), Vec::new());
        while share::lag(
            &client.call(broker, &share::lag_request(GROUP, &topic.topic, index)).unwrap(),
        ) != Some(0)
        {
            go_on()?;
            let request = session
                .fetch(index, &std::mem::take(&mut answers), 500)
                .with_min_bytes(1)
                .with_max_wait_ms(100);
            for data in share::partitions(client.call(broker, &request).unwrap()) {
                for (offset, _, seen) in share::acquired(&data, identify) {
                    answers.push((offset, seen.map_or(GAP, |_| ACCEPT)));
                    delivered.extend(seen);
                }
            }
        }
    }
    let mut dead_letters = empty_scan(DEAD_LETTERS, 0, 0);
    read(client, broker, &mut dead_letters)?;
    Ok(Drain { group: GROUP.into(), delivered, dead_letters: dead_letters.records })
}

fn read(client: &Client, broker: &mut Broker, scan: &mut Poll) -> Result<(), String> {
    let seek = |broker: &mut Broker, which| {
        let response =
            client.call(broker, &seek_request(&scan.topic, scan.partition, which)).unwrap();
        response.topics[0].partitions[0].offset
    };
    let end = seek(broker, LATEST);
    while scan.next < end {
        let request = fetch_request(&scan.topic, scan.partition, scan.next).with_isolation_level(1);
        let data = client.call(broker, &request).unwrap().responses.remove(0).partitions.remove(0);
        match Code::try_from_code(data.error_code) {
            None => {
                let (found, next) = consume(data, scan.next);
                if next == scan.next {
                    return Err(format!(
                        "restored {}/{} stalls at {next}",
                        scan.topic, scan.partition
                    ));
                }
                scan.records.extend(found);
                scan.next = next;
            }
            Some(Code::OffsetOutOfRange) => {
                scan.from = seek(broker, EARLIEST);
                scan.next = scan.from;
                scan.records.clear();
            }
            Some(code) => {
                return Err(format!(
                    "restored {}/{} cannot be read at {}: {code:?}",
                    scan.topic, scan.partition, scan.next
                ));
            }
        }
    }
    Ok(())
}
