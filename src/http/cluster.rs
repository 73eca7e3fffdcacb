//! The routes about the broker as a whole: `/v1/cluster`, `/v1/nodes`, `/v1/health` and `/v1/backup`.

use std::collections::BTreeMap;

use hyper::StatusCode;
use serde_json::json;

use super::Status;
use super::caller::Caller;
use super::listing::ListPage;
use super::reply::{Body, Format, Refusal, Response, respond};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::base::ids::NodeId;
use crate::health::Inspection;
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, Task, Tasks, backup};
use crate::meta::Catalog;

/// Any user may ask. It says what else that user may see, so that the page need not be refused in order to learn it.
pub async fn describe(Caller { channel, rights }: Caller, status: Status) -> Result<Body, Refusal> {
    let plan = move |catalog: &Catalog, _: &mut Tasks| {
        let may = |operation| rights.may(catalog, operation, Kind::Cluster, CLUSTER);
        Body::of(&json!({
            "cluster_id": status.cluster_id(), "node_id": catalog.own_node(), "version": env!("CARGO_PKG_VERSION"),
            "addresses": status.addresses(), "user": rights.0.user,
            "may_describe_cluster": may(Operation::Describe), "may_describe_quotas": may(Operation::DescribeConfigs),
        }))
    };
    Ok(channel.call(plan).await?.0)
}

pub async fn nodes(Caller { channel, rights }: Caller, status: Status) -> Result<Body, Refusal> {
    let plan = move |catalog: &Catalog, _: &mut Tasks| {
        rights.require_cluster(catalog)?;
        let mut counts = BTreeMap::<NodeId, [usize; 2]>::new();
        for (topic, partition) in catalog
            .topics()
            .flat_map(|topic| (0..topic.partition_count() as u32).map(move |it| (topic, it)))
        {
            topic
                .replicas(partition)
                .into_iter()
                .for_each(|it| counts.entry(it).or_default()[0] += 1);
            catalog
                .leader(topic, partition)
                .node
                .into_iter()
                .for_each(|it| counts.entry(it).or_default()[1] += 1);
        }
        let item = |id: NodeId, address: Option<String>, rack: Option<&String>, state: &str| {
            let [replicas, led] = counts.get(&id).copied().unwrap_or_default();
            json!({ "node": id, "address": address, "rack": rack, "state": state, "partitions": replicas, "led_partitions": led })
        };
        let Some(cluster) = &catalog.cluster else {
            let address =
                status.addresses().first().and_then(|it| Some(it.split_once("://")?.1.into()));
            return Ok(ListPage::whole("nodes", [item(NodeId::FIRST, address, None, "up")], &[]));
        };
        let nodes = cluster.members().map(|node| {
            let registration = node.registration.as_ref();
            let state = match () {
                () if !cluster.is_up(node.id) => "down",
                () if registration.is_none() => "joining",
                () if !cluster.staying().any(|it| it.id == node.id) => "draining",
                () => "up",
            };
            let address = registration
                .and_then(|it| it.listeners.first())
                .map(|(host, port)| format!("{host}:{port}"));
            item(node.id, address, registration.and_then(|it| it.rack.as_ref()), state)
        });
        Ok(ListPage::whole("nodes", nodes, &[]))
    };
    channel.call(plan).await?.0
}

/// The status is 503 if there is any problem.
pub async fn health(Caller { channel, rights }: Caller) -> Result<Response, Refusal> {
    let user = rights.0.clone();
    let ask = move |catalog: &Catalog, tasks: &mut Tasks| {
        rights.require_cluster(catalog).map(|()| Inspection::ask(catalog, tasks))
    };
    let (asked, mut outcomes) = channel.call(ask).await?;
    let (inspection, unix_ms) = (asked?, jiff::Timestamp::now().as_millisecond());
    let (problems, _) = channel
        .call(move |catalog, _| inspection.problems(&mut outcomes, catalog, &user, unix_ms))
        .await?;
    let mut response = respond(
        Format::Json,
        Body::of(&json!({ "healthy": problems.is_empty(), "problems": problems })),
    );
    *response.status_mut() =
        if problems.is_empty() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    Ok(response)
}

/// `backup` is null without a bucket, and while no node leads the backup.
pub async fn backup(Caller { channel, rights }: Caller) -> Result<Body, Refusal> {
    let ask = move |catalog: &Catalog, tasks: &mut Tasks| {
        rights.require_cluster(catalog)?;
        let leader = catalog
            .cluster
            .as_ref()
            .and_then(|it| it.metadata_leader().node)
            .unwrap_or(catalog.own_node());
        Ok::<_, Refusal>(tasks.push(Task::remote::<Option<backup::Status>>(
            FIRST_SHARD,
            leader,
            &RemoteTask::BackupStatus,
        )))
    };
    let (asked, mut outcomes) = channel.call(ask).await?;
    Ok(Body::of(&json!({ "backup": outcomes.take(asked?).0.flatten() })))
}
