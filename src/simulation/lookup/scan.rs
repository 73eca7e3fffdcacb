//! What a query should give, by reading the whole topic; and what it does give, page by page.

use std::ops::RangeInclusive;

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::base::position::Offset;
use crate::format::keys::Hit;
use crate::lookup::{Page, Query, Target};
use crate::simulation::ledger::{Ledger, Record, TOPIC};

pub const ALWAYS: RangeInclusive<i64> = i64::MIN..=i64::MAX;

pub fn key(key: u32) -> Target {
    Target::Key(key.to_le_bytes().into())
}

pub fn tenant(tenant: u8) -> Target {
    Target::Header { name: b"tenant".into(), value: vec![tenant] }
}

impl Ledger {
    pub fn page(&mut self, target: Target, max: usize) -> Page {
        self.broker
            .find(TOPIC, Query { target, unix_ms: ALWAYS, after: None, max, is_uncommitted: false })
            .unwrap()
            .unwrap()
    }

    /// Every match, in pages of `max`. The answer has to be complete.
    pub fn find_all(
        &mut self,
        target: &Target,
        unix_ms: RangeInclusive<i64>,
        max: usize,
    ) -> Vec<(Hit, Record)> {
        let (mut all, mut query) = (
            Vec::new(),
            Query { target: target.clone(), unix_ms, after: None, max, is_uncommitted: false },
        );
        loop {
            let Page { messages, next, errors, .. } =
                self.broker.find(TOPIC, query.clone()).unwrap().unwrap();
            assert!(errors.is_empty() && messages.len() <= max, "{errors:?}");
            all.extend(messages.into_iter().map(|(partition, it)| {
                let key = u32::from_le_bytes(it.key.unwrap().try_into().unwrap());
                let hit = Hit { unix_ms: it.unix_ms, offset: Offset(it.offset), partition };
                (hit, Record { key, value: it.value, unix_ms: it.unix_ms })
            }));
            if next.is_none() {
                return all;
            }
            query.after = next;
        }
    }

    /// Every record, newest first.
    pub fn scan(&mut self) -> Vec<(Hit, Record)> {
        let mut all = Vec::new();
        for partition in self.partitions() {
            let hit = |offset, record: &Record| Hit {
                unix_ms: record.unix_ms,
                offset: Offset(offset),
                partition: partition as u32,
            };
            all.extend(self.read(partition).into_iter().map(|(offset, it)| (hit(offset, &it), it)));
        }
        all.sort_by_key(|(hit, _)| std::cmp::Reverse(*hit));
        all
    }

    /// Asks for keys below `keys`, in ranges whose ends are at or beside the times of records. Returns
    /// how many matches it has compared.
    pub fn check_queries(&mut self, keys: u32, count: usize, random: &mut SmallRng) -> usize {
        let (mut all, mut compared) = (self.scan(), 0);
        for _ in 0..count {
            let mut ends = [i64::MIN, i64::MAX].map(|open| match all.len() {
                1.. if random.random_ratio(2, 3) => {
                    all[random.random_range(0..all.len())].0.unix_ms + random.random_range(-1..=1)
                }
                _ => open,
            });
            ends.sort_unstable();
            let (sought, by_tenant) =
                (random.random_range(0..keys), self.has_tenants && random.random_ratio(1, 4));
            let target = if by_tenant { tenant((sought % 3) as u8) } else { key(sought) };
            let matches = |(hit, record): &&(Hit, Record)| {
                (ends[0]..=ends[1]).contains(&hit.unix_ms)
                    && if by_tenant { record.key % 3 == sought % 3 } else { record.key == sought }
            };
            let max = [1, 7, 1000][random.random_range(usize::from(by_tenant)..3)];
            loop {
                let found = self.find_all(&target, ends[0]..=ends[1], max);
                if found.iter().eq(all.iter().filter(matches)) {
                    compared += found.len();
                    break;
                }
                // Retention or compaction may have come between the two.
                let before = std::mem::replace(&mut all, self.scan());
                let hits = |it: &(Hit, Record)| it.0;
                let expected = Vec::from_iter(all.iter().filter(matches).map(hits));
                assert!(
                    before != all,
                    "{target:?} in {ends:?} gives {:?}, not {expected:?}",
                    Vec::from_iter(found.iter().map(hits))
                );
            }
        }
        compared
    }
}
