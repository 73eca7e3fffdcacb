//! All that clients can read of a broker.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{GroupId, OffsetFetchRequest};

use crate::format::batch::{self, RecordReader};
use crate::lookup::{Query, Target};
use crate::simulation::client::fetch_request;
use crate::simulation::ledger::OUT_OF_RANGE;
use crate::simulation::lookup::scan::ALWAYS;
use crate::simulation::transactions::Harness;

/// By offset, the number that each committed record's value starts with.
pub type Records = BTreeMap<i64, u32>;

/// What a consumer of committed records gets.
#[derive(Default)]
pub struct Reading {
    pub records: Records,
    /// Where each batch starts, and where the last one ends.
    pub bounds: BTreeSet<i64>,
    pub has_failed: bool,
    pub is_stable: bool,
}

impl Harness {
    /// After a failure it goes on from the next of `bounds`.
    pub fn consume(&mut self, topic: &str, partition: i32, bounds: &BTreeSet<i64>) -> Reading {
        let (mut next, mut reading) = (0, Reading::default());
        loop {
            let request = fetch_request(topic, partition, next).with_isolation_level(1);
            let data = self.call(&request).unwrap().responses.remove(0).partitions.remove(0);
            if data.error_code == OUT_OF_RANGE && next < 10 {
                next += 1;
                continue;
            }
            if data.error_code != 0 {
                reading.has_failed = true;
                let Some(&bound) = bounds.range(next + 1..).next() else { return reading };
                next = bound;
                continue;
            }
            if next >= data.last_stable_offset {
                return Reading { is_stable: next == data.high_watermark, ..reading };
            }
            let (mut ahead, mut aborting) = (data.aborted_transactions.unwrap(), BTreeSet::new());
            let (from, bytes) = (next, data.records.unwrap());
            for batch in batch::batches(&bytes).map(Result::unwrap) {
                let header = batch.header;
                next = batch.next_offset();
                reading.bounds.extend([header.base_offset, next]);
                aborting.extend(
                    ahead.extract_if(.., |it| it.first_offset < next).map(|it| it.producer_id.0),
                );
                for record in RecordReader::new().read(batch).unwrap().map(Result::unwrap) {
                    if header.is_control() && record.key == Some(&[0; 4]) {
                        aborting.remove(&header.producer_id);
                    } else if !header.is_control()
                        && !aborting.contains(&header.producer_id)
                        && record.offset >= from
                    {
                        let number =
                            u32::from_le_bytes(*record.value.unwrap().first_chunk().unwrap());
                        reading.records.insert(record.offset, number);
                    }
                }
            }
            assert!(next > from, "a consumer of {topic} is stuck at {next}");
        }
    }

    /// The partitions and the offsets, unless the answer is incomplete.
    pub fn look_up(&mut self, topic: &str, target: Target) -> Option<Vec<(u32, i64)>> {
        let query =
            Query { target, unix_ms: ALWAYS, after: None, max: 1000, is_uncommitted: false };
        let page =
            self.broker.find(topic, query).unwrap().ok().filter(|it| it.errors.is_empty())?;
        let found = BTreeSet::from_iter(
            page.messages.iter().map(|(partition, it)| (*partition, it.offset)),
        );
        Some(found.into_iter().collect())
    }

    /// A group's one offset, or -1. `None` if its coordinator is out of use.
    pub fn position(&mut self, group: &'static str) -> Option<i64> {
        let request =
            OffsetFetchRequest::default().with_group_id(GroupId(group.into())).with_topics(None);
        let response = self.call(&request).filter(|it| it.error_code == 0)?;
        Some(response.topics.first().map_or(-1, |it| it.partitions[0].committed_offset))
    }
}
