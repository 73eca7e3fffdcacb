//! `/v1/topics`: the topics that the user may describe, by name, with what they hold.

use std::sync::Arc;

use serde::Serialize;

use super::caller::{Caller, Rights};
use super::channel::Scattered;
use super::listing::{ListPage, Selection};
use super::reply::{Body, Refusal};
use crate::auth::Kind;
use crate::base::ids::NodeId;
use crate::engine::LogTotals;
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, StatsRequest, Task, Tasks};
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
        let (mut local, mut remote) = (Vec::new(), Vec::new());
        for (number, topic) in topics.iter().enumerate() {
            for (group, address) in topic.addresses().enumerate() {
                let task = RemoteTask::Totals(address.log);
                match informant(catalog, topic, group) {
                    Some(node) if node == catalog.own_node() => {
                        local.push((address.shard, number, address.log))
                    }
                    node => remote.push((
                        number,
                        node.map(|it| tasks.push(Task::remote(FIRST_SHARD, it, &task))),
                    )),
                }
            }
        }
        (topics, Scattered::new(local, StatsRequest::logs, tasks), remote)
    };
    let ((topics, local, remote), mut outcomes) = channel.call(plan).await?;
    let (mut of_topics, mut error) = (vec![LogTotals::default(); topics.len()], None);
    for (number, handle) in remote {
        match handle.and_then(|it| outcomes.take(it).0) {
            Some(log_totals) => of_topics[number].add(log_totals),
            None => {
                error = Some("partitions whose leaders do not answer are not counted".to_string())
            }
        }
    }
    local.gather(outcomes).for_each(|(number, log_totals)| of_topics[number].add(log_totals));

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

/// The node that says what a log holds: this one if its replica is in sync, or else the leader.
fn informant(catalog: &Catalog, topic: &Topic, group: usize) -> Option<NodeId> {
    let (leader, own) = (catalog.leader_of_group(topic, group), catalog.own_node());
    let replicas = topic.stored.assignments.get(group).into_iter().flat_map(|it| &it.replicas);
    let is_in_sync =
        replicas.enumerate().any(|(at, it)| it.node == own && leader.in_sync >> at & 1 == 1);
    if is_in_sync { Some(own) } else { leader.node }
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
