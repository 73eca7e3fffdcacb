//! For each group and producer in a cluster, the last transaction that has ended. A grant or a marker of that one, or
//! of an earlier one, comes too late.

use std::collections::BTreeMap;

use crate::base::budget::{Budget, Permit};
use crate::format::group::{Item, Key, Value};
use crate::format::transaction::Ended;

const ENTRY_BYTES: usize = 128;

pub struct EndedTransactions {
    all: BTreeMap<(String, i64), Ended>,
    bytes: usize,
    permit: Permit,
}

impl EndedTransactions {
    pub fn new(budget: &Budget) -> Self {
        Self { all: BTreeMap::new(), bytes: 0, permit: budget.permit() }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn includes(&self, group: &str, producer_id: i64, number: u32) -> bool {
        number > 0
            && self.all.get(&(group.into(), producer_id)).is_some_and(|it| number <= it.number)
    }

    /// Returns the record that says so.
    pub fn set(
        &mut self,
        group: &str,
        producer_id: i64,
        ended: Option<Ended>,
    ) -> (Key, Option<Value>) {
        let (key, bytes) = ((group.to_string(), producer_id), ENTRY_BYTES + group.len());
        self.bytes -= self.all.remove(&key).map_or(0, |_| bytes);
        self.bytes += ended.map_or(0, |_| bytes);
        self.all.extend(ended.map(|it| (key, it)));
        self.permit.resize(self.bytes);
        (Key { group: group.into(), item: Item::Ended(producer_id) }, ended.map(Value::Ended))
    }

    pub fn expire(&mut self, unix_ms: i64) -> Vec<(Key, Option<Value>)> {
        let expired = Vec::from_iter(
            self.all.iter().filter(|(_, it)| it.has_expired(unix_ms)).map(|(key, _)| key.clone()),
        );
        expired
            .into_iter()
            .map(|(group, producer_id)| self.set(&group, producer_id, None))
            .collect()
    }
}
