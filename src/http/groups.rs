//! `/v1/groups` and `/v1/offsets`: consumer groups with their lag, and one group's partitions.

use futures_util::future::try_join_all;
use hyper::StatusCode;
use serde::Serialize;
use uuid::Uuid;

use super::caller::Caller;
use super::group_scan::{GroupScan, Position};
use super::listing::{self, ListPage, Selection};
use super::parameters::{page_size, values};
use super::reply::{Body, Refusal, quoted};
use crate::auth::{Kind, Operation};
use crate::base::ids::{TopicId, TopicPartition};
use crate::coordinator::group::{GroupError, GroupInfo, ScanRange};
use crate::meta::{Catalog, Internal};

#[derive(Serialize)]
struct Group<'a> {
    group: &'a str,
    protocol: &'a str,
    state: &'a str,
    member_count: usize,
    lag: i64,
}

#[derive(Serialize)]
struct Offset<'a> {
    topic: &'a str,
    partition: i32,
    committed: i64,
    end: Option<i64>,
    lag: i64,
}

/// Merges the coordinators' lists, each of which is in the order of names.
pub async fn list(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let (Selection { prefix, start, max }, topic) = Selection::parse_with_topic(parameters)?;
    let plan = |catalog: &Catalog, _: &mut _| {
        Vec::from_iter(catalog.all_coordinators(Internal::Groups).map(|(route, _)| route))
    };
    let (coordinators, _) = caller.channel.call(plan).await?;
    let range = ScanRange { from: None, has_offsets: true, is_single: false };
    let scan = |route| GroupScan::new(&caller, route, start.clone(), range);
    let mut scans: Vec<_> = coordinators.into_iter().map(scan).collect();
    let mut heads = try_join_all(scans.iter_mut().map(GroupScan::group)).await?;

    let (mut page, mut next) = (ListPage::new("groups", max), None);
    while let Some((at, info)) = take_first(&mut heads) {
        let GroupInfo { name, state, kind, members } = info;
        if !name.starts_with(&prefix) {
            break;
        } else if page.is_full() {
            next = Some(name.into_bytes());
            break;
        }
        let (mut lag, mut is_wanted) = (0_i64, topic.is_none());
        while let Some(position) = scans[at].position().await? {
            if topic.as_ref().is_none_or(|it| *it == position.topic.stored.name) {
                (lag, is_wanted) = (lag.saturating_add(position.lag()), true);
            }
        }
        let protocol = kind.name();
        if is_wanted {
            page.push(&Group { group: &name, protocol, state: &state, member_count: members, lag });
        }
        heads[at] = scans[at].group().await?;
    }
    let error = scans.iter().find_map(|scan| scan.error);
    let errors = error.map(|error| format!("some groups are missing: {error}"));
    let errors = errors.or_else(|| scans.iter().find_map(unknown_lag));
    Ok(page.finish(next.as_deref(), errors.as_slice()))
}

fn unknown_lag(scan: &GroupScan) -> Option<String> {
    scan.lacks_ends.then(|| "the lag leaves out the partitions whose leaders do not answer".into())
}

fn take_first(heads: &mut [Option<GroupInfo>]) -> Option<(usize, GroupInfo)> {
    let names = heads.iter().enumerate().filter_map(|(at, head)| Some((&head.as_ref()?.name, at)));
    let (_, at) = names.min()?;
    Some((at, heads[at].take()?))
}

/// The group is a parameter, since a browser would take one named `..` out of a path.
pub async fn offsets(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [group, max, cursor] =
        values(parameters, ["group", "max", "cursor"]).map_err(Refusal::bad_request)?;
    let group = group.ok_or_else(|| Refusal::bad_request("give a group".into()))?;
    let (group, from) = (listing::text("group", group)?, listing::decode(cursor, decode)?);
    let mut page = ListPage::new("offsets", page_size(max).map_err(Refusal::bad_request)?);
    let refusal = |error| {
        let is_unknown = error == GroupError::UnknownGroup;
        let status =
            if is_unknown { StatusCode::NOT_FOUND } else { StatusCode::SERVICE_UNAVAILABLE };
        Refusal(status, format!("group {}: {error}", quoted(group.as_bytes())))
    };

    let (name, rights) = (group.clone(), caller.rights.clone());
    let plan = move |catalog: &Catalog, _: &mut _| {
        rights.require(catalog, Operation::Describe, Kind::Group, &name)?;
        Ok::<_, Refusal>(catalog.coordinator_of(Internal::Groups, &name))
    };
    let route = caller.channel.call(plan).await?.0?;
    let route = route.ok_or_else(|| refusal(GroupError::UnknownGroup))?;
    let range = ScanRange { from, has_offsets: true, is_single: true };
    let mut scan = GroupScan::new(&caller, route, group.clone(), range);
    if from.is_none() && scan.group().await?.is_none() {
        return Err(refusal(scan.error.unwrap_or(GroupError::UnknownGroup)));
    }
    while let Some(position) = scan.position().await? {
        if page.is_full() {
            return Ok(page.finish(Some(&encode(&position)), unknown_lag(&scan).as_slice()));
        }
        let Position { ref topic, partition, committed, end } = position;
        page.push(&Offset {
            topic: &topic.stored.name,
            partition,
            committed,
            end,
            lag: position.lag(),
        });
    }
    scan.error.map_or_else(
        || Ok(page.finish(None, unknown_lag(&scan).as_slice())),
        |error| Err(refusal(error)),
    )
}

fn encode(position: &Position) -> Vec<u8> {
    [&position.topic.stored.id.0.as_bytes()[..], &position.partition.to_be_bytes()].concat()
}

fn decode(cursor: Vec<u8>) -> Option<TopicPartition> {
    let (topic, index) = cursor.split_first_chunk()?;
    let index = i32::from_be_bytes(index.try_into().ok()?);
    Some(TopicPartition { topic: TopicId(Uuid::from_bytes(*topic)), index })
}
