//! Share groups on one node, one rule at a time. The trials mix them with faults.

mod dead_letters;
mod delays;
mod delivery;
mod offsets;
mod restores;

use kafka_protocol::messages::ShareFetchRequest;
use kafka_protocol::messages::share_fetch_response::PartitionData;

use super::broker::tiny_limits;
use super::client::{Client, batch_request, produced};
use super::share::{self, Session};
use super::site::Site;
use crate::format::batch::{BatchBuilder, DELIVER_AT, Header};

const GROUP: &str = "g";
const TOPIC: &str = "t";

/// A topic of one partition, which the group reads from the start.
fn site(topic: &[(&'static str, &'static str)], group: &[(&'static str, &str)]) -> Site {
    let mut site = Site::new(2, tiny_limits());
    assert_eq!(site.operator.create(&mut site.broker, TOPIC, 1, topic), Some(0));
    configure(&mut site, &[("share.auto.offset.reset", "earliest")]);
    configure(&mut site, group);
    site
}

#[track_caller]
fn configure(site: &mut Site, settings: &[(&'static str, &str)]) {
    let response = site.operate(&share::configure_request(GROUP, settings));
    assert_eq!(response.responses[0].error_code, 0, "{response:?}");
}

/// One batch, with a record of 100 bytes for each delay in milliseconds.
fn send(site: &mut Site, delays: impl IntoIterator<Item = Option<i64>>) {
    let (mut builder, mut batch, unix_ms) =
        (BatchBuilder::default(), Vec::new(), site.world.unix_ms());
    for delay_ms in delays {
        let due = delay_ms.map(|it| (unix_ms + it).to_string());
        let header = due
            .as_ref()
            .map(|it| Header { name: DELIVER_AT.as_bytes(), value: Some(it.as_bytes()) });
        builder.push(unix_ms, None, Some(&[7; 100]), header.as_slice());
    }
    builder.finish(None, &mut batch).unwrap();
    produced(&site.operate(&batch_request(TOPIC, 0, -1, batch))).unwrap();
}

fn lag(site: &mut Site) -> Option<i64> {
    share::lag(&site.operate(&share::lag_request(GROUP, TOPIC, 0)))
}

struct Worker {
    client: Client,
    session: Session,
}

impl Worker {
    fn join(site: &mut Site, member: u64) -> Self {
        Self::join_on(site.connect(""), site, member)
    }

    fn join_on(client: Client, site: &mut Site, member: u64) -> Self {
        let request = share::join_request(GROUP, member, TOPIC);
        let topic = share::assigned_topic(&site.call(&client, &request)).unwrap();
        Self { client, session: Session::new(GROUP, member, topic) }
    }

    fn request(&mut self, most: i32, wait_ms: i32) -> ShareFetchRequest {
        self.session
            .fetch(0, &[], most)
            .with_share_acquire_mode(1)
            .with_min_bytes(1)
            .with_max_wait_ms(wait_ms)
    }

    /// Each offset with its delivery count.
    fn take_within(&mut self, site: &mut Site, most: i32, wait_ms: i32) -> Vec<(i64, u16)> {
        let request = self.request(most, wait_ms);
        let acquired =
            share::partitions(site.call(&self.client, &request)).flat_map(|it| counted(&it));
        acquired.collect()
    }

    fn take(&mut self, site: &mut Site, most: i32) -> Vec<(i64, u16)> {
        self.take_within(site, most, 200)
    }

    /// Returns the error code.
    fn answer(&mut self, site: &mut Site, answers: &[(i64, i8)]) -> i16 {
        let response = site.call(&self.client, &self.session.fetch(0, answers, 0));
        assert_eq!(response.error_code, 0, "{response:?}");
        response.responses[0].partitions[0].acknowledge_error_code
    }
}

fn counted(data: &PartitionData) -> Vec<(i64, u16)> {
    assert_eq!(data.error_code, 0, "{data:?}");
    share::acquired(data, |_| ())
        .into_iter()
        .filter_map(|(offset, count, record)| record.map(|()| (offset, count)))
        .collect()
}
