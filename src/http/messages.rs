//! `/v1/topics/{topic}/messages`: a look-up by key, header or ID.

use std::collections::BTreeMap;

use hyper::StatusCode;

use super::caller::{Caller, Rights};
use super::cursor::CursorCodec;
use super::json::Pieces;
use super::parameters;
use super::reply::{Body, Refusal, quoted};
use crate::auth::{Kind, Operation};
use crate::base::ids::NodeId;
use crate::lookup::{Find, FindError, Page, PagePart, Query, Target};
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, Task, Tasks};
use crate::meta::{Catalog, Topic};

pub async fn find(caller: Caller, topic: &str, parameters: &str) -> Result<Body, Refusal> {
    let query = parameters::parse(topic, parameters).map_err(Refusal::bad_request)?;
    let codec = CursorCodec::new(topic, &query.target);
    let page = search(caller, topic.into(), |_| Ok(query))
        .await?
        .map_err(|error| refusal(topic, error))?;
    let cursor = page.next.map(|next| codec.encode(next));
    Ok(Body::Streamed(Pieces::new(page, cursor)))
}

pub(super) async fn search(
    Caller { channel, rights }: Caller,
    topic: String,
    query: impl FnOnce(&Topic) -> Result<Query, FindError> + Send + 'static,
) -> Result<Result<Page, FindError>, Refusal> {
    let plan =
        move |catalog: &Catalog, tasks: &mut Tasks| {
            rights.require(catalog, Operation::Read, Kind::Topic, &topic)?;
            let find = resolve(catalog, &rights, &topic, query);
            Ok::<_, Refusal>(find.map(|mut find| {
                (split_off_remote(&mut find, catalog), tasks.push(Task::find(find)))
            }))
        };
    let (planned, mut outcomes) = channel.call(plan).await?;
    let (mut page, elsewhere) =
        match planned?.and_then(|(elsewhere, handle)| Ok((outcomes.take(handle)?, elsewhere))) {
            Ok(found) => found,
            Err(error) => return Ok(Err(error)),
        };
    // One node after another, so that no more than two pages are held.
    for (node, task) in elsewhere {
        let Some(node) = node else {
            page.errors.push("some partitions have no leader, and were not searched".into());
            continue;
        };
        let RemoteTask::Find { query, .. } = &task else { continue };
        match channel
            .run(Task::remote::<Result<PagePart, FindError>>(FIRST_SHARD, node, &task))
            .await?
            .0
        {
            Some(Ok(part)) => page.merge(part, query),
            Some(Err(error)) => {
                page.errors.push(format!("node {node} could not search its partitions: {error}"))
            }
            None => page.errors.push(format!("node {node} could not be asked")),
        }
    }
    Ok(Ok(page))
}

/// Takes out the logs that this node does not lead, and returns a task for each of their leaders.
fn split_off_remote(find: &mut Find, catalog: &Catalog) -> Vec<(Option<NodeId>, RemoteTask)> {
    let (Some(cluster), mut by_leader) = (&catalog.cluster, BTreeMap::<_, Vec<_>>::new()) else {
        return Vec::new();
    };
    find.logs.retain(|address| {
        let leader = cluster.locate(address.log).and_then(|(_, it)| it.get().node);
        if leader != Some(cluster.node) {
            by_leader.entry(leader).or_default().push(address.log);
        }
        leader == Some(cluster.node)
    });
    let task = |(node, logs)| {
        (node, RemoteTask::Find { topic: find.topic, logs, query: find.query.clone() })
    };
    by_leader.into_iter().map(task).collect()
}

#[cfg(test)]
impl super::AdminChannel {
    /// For the simulator, whose broker has no ACLs.
    pub async fn find(&self, topic: String, query: Query) -> Result<Page, FindError> {
        let rights = Rights(crate::auth::Policy::Open.principal(None, None));
        let found = search(Caller { channel: self.clone(), rights }, topic, |_| Ok(query)).await;
        found.unwrap_or(Err(FindError::Stopping))
    }
}

fn resolve(
    catalog: &Catalog,
    rights: &Rights,
    name: &str,
    query: impl FnOnce(&Topic) -> Result<Query, FindError>,
) -> Result<Find, FindError> {
    let topic = catalog.named(name).ok_or(FindError::UnknownTopic)?;
    let (rule, query) = (&topic.settings.index, query(topic)?);
    let logs = match &query.target {
        Target::Key(_) if !rule.keys => return Err(FindError::KeysNotIndexed),
        Target::Header { name, .. } if !rule.has_header(name) => {
            return Err(FindError::HeaderNotIndexed);
        }
        Target::Key(_) | Target::Header { .. } | Target::Newest(_) => topic.addresses().collect(),
        Target::Id(id) if id.topic == topic.stored.id => {
            vec![
                topic
                    .route(id.partition)
                    .ok_or(FindError::IdOfNoPartition(id.partition))?
                    .address(),
            ]
        }
        Target::Id(id) => match catalog.with_id(id.topic).map(|owner| &owner.stored.name) {
            Some(owner) if rights.sees(catalog, Kind::Topic, owner) => {
                return Err(FindError::IdOfOtherTopic(owner.clone()));
            }
            // Its topic has been deleted, and the message with it. A hidden one looks the same.
            _ => Vec::new(),
        },
    };
    Ok(Find { topic: topic.stored.id, logs, query })
}

pub(super) fn refusal(topic: &str, error: FindError) -> Refusal {
    let status = match error {
        FindError::UnknownTopic => StatusCode::NOT_FOUND,
        FindError::KeysNotIndexed
        | FindError::HeaderNotIndexed
        | FindError::IdOfOtherTopic(_)
        | FindError::NoPartition(_)
        | FindError::IdOfNoPartition(_) => StatusCode::BAD_REQUEST,
        FindError::Busy | FindError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
    };
    Refusal(status, format!("topic {}: {error}", quoted(topic.as_bytes())))
}
