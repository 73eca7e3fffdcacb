//! Gathers the flight recorder's events from all shards, for HTTP and for `keelmq trace`.

use std::collections::BTreeMap;

use crate::auth::{Kind, Operation, Principal};
use crate::base::ids::ShardId;
use crate::mail::{Outcomes, Reported, StatsRequest, Task, TaskHandle, Tasks};
use crate::meta::Catalog;
use crate::trace::{Trace, What};

pub struct TraceRequest(Vec<TaskHandle<Reported<Trace>>>);

impl TraceRequest {
    pub fn ask(since_us: i64, catalog: &Catalog, tasks: &mut Tasks) -> Self {
        let ask = |shard| tasks.push(Task::stats(ShardId(shard), StatsRequest::trace(since_us)));
        Self((0..catalog.shards as u16).map(ask).collect())
    }

    /// It names only the topics that the `user` may describe.
    pub fn gather(self, outcomes: &mut Outcomes, catalog: &Catalog, user: &Principal) -> Trace {
        let mut trace = Trace::default();
        self.0.into_iter().for_each(|it| trace.add(outcomes.take(it).0));
        let is_seen =
            |topic: &str| catalog.access.allows(user, Operation::Describe, Kind::Topic, topic);
        let mut topics =
            BTreeMap::from_iter(trace.clients_mut().filter_map(|it| Some((it.log?, None))));
        if !topics.is_empty() {
            for topic in catalog.topics().map(|it| &it.stored) {
                for log in &topic.logs {
                    topics
                        .entry(*log)
                        .and_modify(|it| *it = Some(&*topic.name).filter(|it| is_seen(it)));
                }
            }
        }
        trace
            .clients_mut()
            .for_each(|it| it.topic = it.log.and_then(|log| topics[&log]).map(Box::from));
        for event in &mut trace.events {
            if let What::Election { topic, .. } = &mut event.what
                && !is_seen(topic)
            {
                *topic = "(hidden)".into();
            }
        }
        trace
    }
}
