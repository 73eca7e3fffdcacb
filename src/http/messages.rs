//! `/v1/topics/{topic}/messages`: a look-up by key, header or ID.

use hyper::StatusCode;

use super::caller::{Caller, Rights};
use super::cursor::CursorCodec;
use super::json::Pieces;
use super::parameters;
use super::reply::{Body, Refusal, quoted};
use crate::auth::{Kind, Operation};
use crate::lookup::{Find, FindError, Page, Query, Target};
use crate::mail::{Task, Tasks};
use crate::meta::Catalog;

pub async fn find(caller: Caller, topic: &str, parameters: &str) -> Result<Body, Refusal> {
    let query = parameters::parse(topic, parameters).map_err(Refusal::bad_request)?;
    let codec = CursorCodec::new(topic, &query.target);
    let page = search(caller, topic.into(), query).await?.map_err(|error| refusal(topic, error))?;
    let cursor = page.next.map(|next| codec.encode(next));
    Ok(Body::Streamed(Pieces::new(page, cursor)))
}

async fn search(
    Caller { channel, rights }: Caller,
    topic: String,
    query: Query,
) -> Result<Result<Page, FindError>, Refusal> {
    let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
        rights.require(catalog, Operation::Read, Kind::Topic, &topic)?;
        let find = resolve(catalog, &rights, &topic, query);
        Ok::<_, Refusal>(find.map(|find| tasks.push(Task::find(find))))
    };
    let (planned, mut outcomes) = channel.call(plan).await?;
    Ok(planned?.and_then(|handle| outcomes.take(handle)))
}

#[cfg(test)]
impl super::AdminChannel {
    /// For the simulator, whose broker has no ACLs.
    pub async fn find(&self, topic: String, query: Query) -> Result<Page, FindError> {
        let rights = Rights(crate::auth::Policy::Open.principal(None, None));
        let found = search(Caller { channel: self.clone(), rights }, topic, query).await;
        found.unwrap_or(Err(FindError::Stopping))
    }
}

fn resolve(
    catalog: &Catalog,
    rights: &Rights,
    name: &str,
    query: Query,
) -> Result<Find, FindError> {
    let topic = catalog.named(name).ok_or(FindError::UnknownTopic)?;
    let rule = &topic.settings.index;
    let logs = match &query.target {
        Target::Key(_) if !rule.keys => return Err(FindError::KeysNotIndexed),
        Target::Header { name, .. } if !rule.has_header(name) => {
            return Err(FindError::HeaderNotIndexed);
        }
        Target::Key(_) | Target::Header { .. } => topic.addresses().collect(),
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

fn refusal(topic: &str, error: FindError) -> Refusal {
    let status = match error {
        FindError::UnknownTopic => StatusCode::NOT_FOUND,
        FindError::KeysNotIndexed
        | FindError::HeaderNotIndexed
        | FindError::IdOfOtherTopic(_)
        | FindError::IdOfNoPartition(_) => StatusCode::BAD_REQUEST,
        FindError::Busy | FindError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
    };
    Refusal(status, format!("topic {}: {error}", quoted(topic.as_bytes())))
}
