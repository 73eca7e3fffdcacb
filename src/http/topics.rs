//! `/v1/topics`: the topics that the user may describe, by name, with what they hold.

use std::sync::Arc;

use serde::Serialize;

use super::caller::{Caller, Rights};
use super::channel::Scattered;
use super::listing::{ListPage, Selection};
use super::reply::{Body, Refusal};
use crate::auth::Kind;
use crate::engine::LogTotals;
use crate::mail::{StatsRequest, Tasks};
use crate::meta::{Catalog, Topic};

#[derive(Serialize)]
struct Item<'a> {
    topic: &'a str,
    partition_count: usize,
    messages: u64,
    local_bytes: u64,
    remote_bytes: u64,
    tier_lag_bytes: u64,
}

pub async fn list(Caller { channel, rights }: Caller, parameters: &str) -> Result<Body, Refusal> {
    let selection = Selection::parse(parameters)?;
    let mut page = ListPage::new("topics", selection.max);
    let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
        let topics = select(catalog, &rights, &selection);
        let logs = topics.iter().enumerate().flat_map(|(number, topic)| {
            topic.addresses().map(move |address| (address.shard, number, address.log))
        });
        let scattered = Scattered::new(logs.collect(), StatsRequest::logs, tasks);
        let lacks_replica = |it: &Arc<Topic>| {
            it.stored.assignments.iter().any(|it| it.replica_on(catalog.own_node()).is_none())
        };
        let error = topics.iter().any(lacks_replica).then(|| {
            "the partitions of which this node has no replica are not counted".to_string()
        });
        (topics, scattered, error)
    };
    let ((topics, scattered, error), outcomes) = channel.call(plan).await?;
    let mut of_topics = vec![LogTotals::default(); topics.len()];
    scattered.gather(outcomes).for_each(|(owner, log_totals)| of_topics[owner].add(log_totals));

    for (topic, log_totals) in topics.iter().zip(of_topics) {
        if page.is_full() {
            return Ok(page.finish(Some(topic.stored.name.as_bytes()), error.as_slice()));
        }
        let LogTotals { offsets: messages, local_bytes, remote_bytes, tier_lag_bytes, .. } =
            log_totals;
        let partition_count = topic.partition_count();
        page.push(&Item {
            topic: &topic.stored.name,
            partition_count,
            messages,
            local_bytes,
            remote_bytes,
            tier_lag_bytes,
        });
    }
    Ok(page.finish(None, error.as_slice()))
}

/// One more than a page, if there is one. The shard does not check the ACLs of the rest.
fn select(catalog: &Catalog, rights: &Rights, selection: &Selection) -> Vec<Arc<Topic>> {
    let Selection { prefix, start, max } = selection;
    let first = start.max(prefix);
    (catalog.named(first).into_iter().chain(catalog.topics_after(first)))
        .take_while(|topic| topic.stored.name.starts_with(prefix))
        .filter(|topic| rights.sees(catalog, Kind::Topic, &topic.stored.name))
        .take(max + 1)
        .cloned()
        .collect()
}
