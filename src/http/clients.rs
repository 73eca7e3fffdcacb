//! The routes about this node's clients: `/v1/clients`, `/v1/errors` and `/v1/quotas`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::caller::Caller;
use super::listing::{self, ListPage};
use super::parameters::{page_size, values};
use super::reply::{Body, Refusal};
use crate::auth::{CLUSTER, Kind, Operation};
use crate::mail::activity::Activity;
use crate::mail::{ClientStats, StatsRequest, Task, Tasks};
use crate::meta::Catalog;

/// The connections that have one user, client id and address.
#[derive(Default, Serialize)]
struct Client {
    user: Arc<str>,
    client_id: String,
    address: Option<IpAddr>,
    connections: usize,
    requests: u64,
    received_bytes: u64,
    sent_bytes: u64,
    throttled_ms: u64,
}

/// The `max` with the most traffic.
pub async fn list(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [max] = values(parameters, ["max"]).map_err(Refusal::bad_request)?;
    let max = page_size(max).map_err(Refusal::bad_request)?;
    caller.require_cluster().await?;
    let mut clients = BTreeMap::<_, Client>::new();
    for shard in caller.channel.shards() {
        for ClientStats { user, client_id, host, traffic, throttled, .. } in
            caller.channel.run(Task::stats(shard, StatsRequest::clients())).await?.0
        {
            let it =
                clients.entry((user, client_id, host.map(|it| it.to_canonical()))).or_default();
            it.connections += 1;
            it.requests += traffic.requests;
            it.received_bytes += traffic.received_bytes;
            it.sent_bytes += traffic.sent_bytes;
            it.throttled_ms += throttled.as_millis() as u64;
        }
    }
    let mut all =
        Vec::from_iter(clients.into_iter().map(|((user, client_id, address), it)| Client {
            user,
            client_id,
            address,
            ..it
        }));
    all.sort_by_key(|it| Reverse(it.received_bytes + it.sent_bytes));
    Ok(ListPage::first("clients", all, max))
}

/// The latest first.
pub async fn errors(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [max] = values(parameters, ["max"]).map_err(Refusal::bad_request)?;
    let max = page_size(max).map_err(Refusal::bad_request)?;
    caller.require_cluster().await?;
    let (mut errors, rights) = (activity(&caller).await?.recent_errors, caller.rights);
    errors.reverse();
    errors.sort_by_key(|it| Reverse(it.last_timestamp));
    let filter = move |catalog: &Catalog, _: &mut Tasks| {
        let sees_settings = rights.may(catalog, Operation::DescribeConfigs, Kind::Cluster, CLUSTER);
        for error in &mut errors {
            let hidden = error.topic.take_if(|name| !rights.sees(catalog, Kind::Topic, name));
            // A message may quote the name, or a refused setting.
            if hidden.is_some() || (error.error == "INVALID_CONFIG" && !sees_settings) {
                error.message = Box::default();
            }
        }
        errors
    };
    Ok(ListPage::first("recent_errors", caller.channel.call(filter).await?.0, max))
}

/// Of all shards.
pub async fn activity(caller: &Caller) -> Result<Activity, super::channel::Stopping> {
    let mut all = Activity::default();
    for shard in caller.channel.shards() {
        all = all.add(caller.channel.run(Task::stats(shard, StatsRequest::activity())).await?.0);
    }
    Ok(all)
}

pub async fn quotas(Caller { channel, rights }: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [max, cursor] = values(parameters, ["max", "cursor"]).map_err(Refusal::bad_request)?;
    let first =
        listing::decode(cursor, |it| Some(u32::from_be_bytes(it.try_into().ok()?)))?.unwrap_or(0);
    let mut page = ListPage::new("quotas", page_size(max).map_err(Refusal::bad_request)?);
    let plan = move |catalog: &Catalog, _: &mut Tasks| {
        rights
            .require(catalog, Operation::DescribeConfigs, Kind::Cluster, CLUSTER)
            .map(|()| Arc::clone(catalog.access.quotas()))
    };
    let quotas = channel.call(plan).await?.0?;
    for (number, (entity, values)) in (0_u32..).zip(quotas.iter()).skip(first as usize) {
        if page.is_full() {
            return Ok(page.finish(Some(&number.to_be_bytes()), &[]));
        }
        let values = serde_json::Map::from_iter(
            values.iter().map(|(key, value)| (key.to_string(), (*value).into())),
        );
        page.push(&json!({ "entity": entity.to_string(), "values": values }));
    }
    Ok(page.finish(None, &[]))
}
