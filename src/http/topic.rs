//! `/v1/topics/{topic}/partitions` and `/settings`.

use std::collections::BTreeMap;
use std::sync::Arc;

use hyper::StatusCode;
use serde_json::json;

use super::caller::{Caller, Rights};
use super::listing::{self, ListPage};
use super::parameters::{page_size, values};
use super::reply::{Body, Refusal, quoted};
use crate::auth::{Kind, Operation};
use crate::base::position::Offset;
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, Task, Tasks};
use crate::meta::{Catalog, Source, Topic};

pub async fn partitions(
    Caller { channel, rights }: Caller,
    name: String,
    parameters: &str,
) -> Result<Body, Refusal> {
    let [max, cursor] = values(parameters, ["max", "cursor"]).map_err(Refusal::bad_request)?;
    let first =
        listing::decode(cursor, |it| Some(u32::from_be_bytes(it.try_into().ok()?)))?.unwrap_or(0);
    let max = page_size(max).map_err(Refusal::bad_request)?;
    let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
        let topic = find(catalog, &rights, Operation::Describe, &name)?;
        let leaders = Vec::from_iter(
            (first..topic.partition_count() as u32)
                .take(max)
                .map(|it| (it, catalog.leader(&topic, it))),
        );
        let mut by_log = BTreeMap::<_, Vec<_>>::new();
        for (partition, node) in
            leaders.iter().filter_map(|(partition, it)| Some((*partition, it.node?)))
        {
            by_log
                .entry((topic.stored.groups[partition as usize], node))
                .or_default()
                .push(partition as i32);
        }
        let asked = Vec::from_iter(by_log.into_iter().map(|((_, node), partitions)| {
            let task =
                RemoteTask::Bounds { topic: topic.stored.id, partitions: partitions.clone() };
            (
                partitions,
                tasks.push(Task::remote::<Vec<Option<[Offset; 3]>>>(FIRST_SHARD, node, &task)),
            )
        }));
        Ok::<_, Refusal>((topic, leaders, asked))
    };
    let (planned, mut outcomes) = channel.call(plan).await?;
    let (topic, leaders, asked) = planned?;
    let answers = asked.into_iter().flat_map(|(partitions, handle)| {
        partitions.into_iter().zip(outcomes.take(handle).0.unwrap_or_default())
    });
    let bounds =
        BTreeMap::from_iter(answers.filter_map(|(partition, it)| Some((partition as u32, it?))));
    let (mut page, mut next) = (ListPage::new("partitions", max), first);
    let error = (bounds.len() < leaders.len())
        .then(|| "the leaders of some partitions do not answer".to_string());
    for (partition, leader) in leaders {
        if page.is_full() {
            break;
        }
        let replicas = topic.replicas(partition);
        let in_sync = replicas
            .iter()
            .enumerate()
            .filter(|&(at, &node)| leader.in_sync >> at & 1 == 1 || leader.node == Some(node));
        let [start, stable, end] = [0, 1, 2].map(|at| bounds.get(&partition).map(|it| it[at]));
        let in_sync = Vec::from_iter(in_sync.map(|it| it.1));
        page.push(&json!({ "partition": partition, "leader": leader.node, "replicas": replicas, "in_sync": in_sync, "start": start, "stable": stable, "end": end }));
        next = partition + 1;
    }
    let next = ((next as usize) < topic.partition_count()).then(|| next.to_be_bytes());
    Ok(page.finish(next.as_ref().map(|it| &it[..]), error.as_slice()))
}

pub async fn settings(Caller { channel, rights }: Caller, name: String) -> Result<Body, Refusal> {
    let plan = move |catalog: &Catalog, _: &mut Tasks| {
        let topic = find(catalog, &rights, Operation::DescribeConfigs, &name)?;
        Ok::<_, Refusal>(
            catalog.broker_settings.describe_topic(&topic.stored.settings, &topic.settings),
        )
    };
    let settings = channel.call(plan).await?.0?;
    Ok(ListPage::whole("settings", settings.iter().map(|it| {
        let source = match it.source() {
            Source::Topic => "topic",
            Source::Broker(_) => "broker",
            _ => "default",
        };
        json!({ "name": it.name, "value": it.value(), "source": source, "has_effect": it.has_effect })
    }), &[]))
}

fn find(
    catalog: &Catalog,
    rights: &Rights,
    operation: Operation,
    name: &str,
) -> Result<Arc<Topic>, Refusal> {
    rights.require(catalog, operation, Kind::Topic, name)?;
    catalog.named(name).cloned().ok_or_else(|| {
        Refusal(
            StatusCode::NOT_FOUND,
            format!("topic {}: the topic does not exist", quoted(name.as_bytes())),
        )
    })
}
