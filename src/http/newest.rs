//! `/v1/topics/{topic}/newest`: a topic's messages from the end backwards, or from an offset or a time.
//!
//! A cursor has the lowest offset that has been shown of each partition.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::caller::Caller;
use super::json::Pieces;
use super::parameters::{page_size, parsed, times, values};
use super::reply::{Body, Refusal};
use super::{listing, messages};
use crate::base::position::Offset;
use crate::lookup::{FindError, Query, Stretch, Target};
use crate::meta::Topic;

pub async fn list(caller: Caller, topic: &str, parameters: &str) -> Result<Body, Refusal> {
    let names = ["partition", "offset", "since", "until", "max", "cursor", "uncommitted"];
    let [partition, offset, since, until, max, cursor, uncommitted] =
        values(parameters, names).map_err(Refusal::bad_request)?;
    let mut shown: BTreeMap<u32, i64> =
        listing::decode(cursor, |it| postcard::from_bytes(&it).ok())?.unwrap_or_default();
    let parse = || {
        let (partition, offset) = (
            parsed::<u32>("partition", partition, "a whole number")?,
            parsed::<u64>("offset", offset, "a whole number")?,
        );
        let is_uncommitted = parsed("uncommitted", uncommitted, "true or false")?.unwrap_or(false);
        let query = Query {
            target: Target::Newest(Vec::new()),
            unix_ms: times(since, until)?,
            after: None,
            max: page_size(max)?,
            is_uncommitted,
        };
        Ok((
            partition,
            offset
                .and_then(|it| i64::try_from(it).ok())
                .map_or(i64::MAX, |it| it.saturating_add(1)),
            query,
        ))
    };
    let ((only, end, query), earlier) = (parse().map_err(Refusal::bad_request)?, shown.clone());
    let complete = move |topic: &Topic| {
        let stretch = |partition: u32| {
            let route = topic.route(partition as i32).ok_or(FindError::NoPartition(partition))?;
            Ok(Stretch {
                log: route.log,
                partition,
                before: Offset(earlier.get(&partition).map_or(end, |&it| it.clamp(0, end))),
            })
        };
        let partitions = only.map_or(0..=topic.partition_count() as u32 - 1, |it| it..=it);
        Ok(Query {
            target: Target::Newest(partitions.map(stretch).collect::<Result<_, _>>()?),
            ..query
        })
    };
    let page = messages::search(caller, topic.into(), complete)
        .await?
        .map_err(|it| messages::refusal(topic, it))?;
    shown.extend(page.messages.iter().map(|(partition, it)| (*partition, it.offset)));
    let cursor = page.next.map(|_| BASE64.encode(postcard::to_stdvec(&shown).expect("plain data")));
    Ok(Body::Streamed(Pieces::new(page, cursor)))
}
