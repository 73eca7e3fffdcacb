//! `/v1/topics/{topic}/messages`: a look-up by key, header or ID.

use hyper::StatusCode;

use super::cursor::Seal;
use super::json::Pieces;
use super::parameters;
use super::reply::{Body, Refusal, quoted};
use super::visitor::{Rights, Visitor};
use crate::auth::{Kind, Operation};
use crate::lookup::{Find, FindError, Query, Target};
use crate::meta::Catalog;
use crate::shard::{Outcome, Task};

pub async fn find(visitor: Visitor, topic: &str, parameters: &str) -> Result<Body, Refusal> {
    let query = parameters::parse(topic, parameters).map_err(Refusal::bad_request)?;
    let (seal, name, rights) = (Seal::new(topic, &query.target), topic.to_owned(), visitor.rights);
    let plan = move |catalog: &Catalog, tasks: &mut Vec<Task>| {
        rights.require(catalog, Operation::Read, Kind::Topic, &name)?;
        let find = resolve(catalog, &rights, &name, query).map_err(|it| refusal(&name, it))?;
        tasks.push(Task::Find(Box::new(find)));
        Ok::<_, Refusal>(())
    };
    let (planned, mut outcomes) = visitor.door.visit(plan).await?;
    planned?;
    let Some(Outcome::Found(page)) = outcomes.pop() else { unreachable!("it was a find") };
    let page = page.map_err(|error| refusal(topic, error))?;
    let cursor = page.next.map(|next| seal.encode(next));
    Ok(Body::Streamed(Pieces::new(page, cursor)))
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
        Target::Key(_) | Target::Header { .. } => topic.homes().collect(),
        Target::Id(id) if id.topic == topic.stored.id => {
            vec![topic.route(id.partition).ok_or(FindError::IdOfNoPartition(id.partition))?.home()]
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
        FindError::Stopping => StatusCode::SERVICE_UNAVAILABLE,
    };
    Refusal(status, format!("topic {}: {error}", quoted(topic.as_bytes())))
}
