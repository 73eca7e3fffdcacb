//! Committed offsets are as durable as records, and take no more disk than they must.

use kafka_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetFetchRequest};

use super::broker::{new_world, tiny_limits};
use super::client::commit_request;
use super::ledger::{Ledger, TOPIC};
use crate::base::limits::Limits;
use crate::base::units::MIB;
use crate::io::sim::Crash;
use crate::shard::simulation::{at_every_step, seed};

fn group(number: i64) -> GroupId {
    GroupId(number.to_string().into())
}

impl Ledger {
    fn find_coordinator(&mut self) -> Option<i16> {
        Some(self.client.call(&mut self.broker, &FindCoordinatorRequest::default())?.error_code)
    }

    fn commit(&mut self, number: i64, offset: i64, metadata_bytes: usize) -> Option<i16> {
        let request = commit_request(&group(number), TOPIC, 1, offset, metadata_bytes);
        Some(self.client.call(&mut self.broker, &request)?.topics[0].partitions[0].error_code)
    }

    fn committed(&mut self, number: i64) -> i64 {
        let request = OffsetFetchRequest::default().with_group_id(group(number)).with_topics(None);
        let response = self.client.call(&mut self.broker, &request).unwrap();
        assert_eq!(response.error_code, 0);
        response.topics.first().map_or(-1, |topic| topic.partitions[0].committed_offset)
    }
}

#[test]
fn an_acknowledged_commit_survives_a_power_cut_at_every_step() {
    let seed = seed();
    let attempt = |step| {
        let (mut ledger, mut acked) = (Ledger::on(new_world(seed), tiny_limits(), 1, &[]), [-1; 3]);
        let steps_before = ledger.world.state().disk_steps;
        ledger.world.state().stop_at = Some(steps_before + step);
        let mut work = || {
            ledger.find_coordinator()?;
            for offset in 0..30 {
                ledger.commit(offset % 3, offset, 3000).filter(|&code| code == 0)?;
                acked[offset as usize % 3] = offset;
            }
            ledger.idle(2)
        };
        let was_over = work().is_some();
        ledger.restart(Crash::PowerCut);
        ledger.find_coordinator();
        let found = [0, 1, 2].map(|number| ledger.committed(number));
        let is_whole =
            found.iter().zip(acked).all(|(&found, acked)| (acked..=acked + 3).contains(&found));
        if is_whole { Ok(was_over) } else { Err(format!("{acked:?} became {found:?}")) }
    };
    assert!(at_every_step(attempt).unwrap() > 100);
}

#[test]
fn commits_do_not_grow_the_disk_without_end() {
    let mut ledger = Ledger::on(new_world(1), Limits::new(16 * MIB, 1024), 1, &[]);
    ledger.find_coordinator();
    (0..6000).for_each(|offset| assert_eq!(ledger.commit(0, offset, 4000), Some(0)));
    ledger.idle(5);
    assert!(ledger.disk_bytes() < 9 * MIB, "{}", ledger.disk_bytes());
    ledger.restart(Crash::PowerCut);
    assert_eq!(ledger.committed(0), 5999);
}

#[test]
fn consumers_can_commit_below_the_disk_reserve() {
    let mut ledger =
        Ledger::on(new_world(1), Limits { disk_reserve_bytes: u64::MAX, ..tiny_limits() }, 1, &[]);
    ledger.find_coordinator();
    assert!(ledger.try_write(0, vec![ledger.record(0, 1)]).unwrap().is_err());
    assert_eq!(ledger.commit(0, 7, 0), Some(0));
}

#[test]
fn a_commit_that_is_not_synced_is_neither_acknowledged_nor_shown() {
    let mut ledger = Ledger::new(1, &[]);
    ledger.find_coordinator();
    assert_eq!(ledger.commit(0, 1, 0), Some(0));
    ledger.world.state().disk.failing = Some(Box::new(|verb, _| verb == "sync"));
    assert_eq!(ledger.commit(0, 2, 0), Some(15));
    let request = OffsetFetchRequest::default().with_group_id(group(0)).with_topics(None);
    assert_eq!(ledger.client.call(&mut ledger.broker, &request).unwrap().error_code, 15);
}

#[test]
fn offsets_are_kept_for_as_long_as_the_broker_says() {
    use super::site::{Site, seconds};
    let mut site = Site::new(1, super::broker::tiny_limits());
    assert_eq!(site.operator.create(&mut site.broker, "t", 1, &[]), Some(0));
    let mut request = super::share::configure_request("", &[("offsets.retention.minutes", "30")]);
    request.resources[0].resource_type = 4;
    assert_eq!(site.operate(&request).responses[0].error_code, 0);
    let client = site.connect("");
    assert_eq!(site.commit(&client, "g", "t", 0), 0);
    let fetch = kafka_protocol::messages::OffsetFetchRequest::default()
        .with_group_id(kafka_protocol::messages::GroupId("g".into()))
        .with_topics(None);
    for kept in [1, 0] {
        (0..5).for_each(|_| {
            site.pass(seconds(300));
            site.operate(&fetch);
        });
        assert_eq!(site.operate(&fetch).topics.len(), kept);
    }
}
