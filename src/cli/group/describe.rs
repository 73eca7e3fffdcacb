//! `keelmq group describe`: who reads what, and how far behind they are.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;

use crate::cli::table::Table;
use crate::cli::text::{printable, report};
use crate::cli::{Outcome, held_back, json};
use crate::client::{ClientError, Cluster, Group, GroupMember, Offsets, Position};

#[derive(Serialize)]
struct Description<'a> {
    #[serde(flatten)]
    group: &'a Group,
    /// The sum of those that are known.
    lag: i64,
    partitions: Vec<Partition<'a>>,
}

#[derive(Serialize)]
struct Partition<'a> {
    topic: &'a str,
    partition: i32,
    committed: Option<i64>,
    end: Option<i64>,
    lag: Option<i64>,
    member: Option<&'a str>,
}

pub fn run(cluster: &mut Cluster, name: &str, as_json: bool) -> Outcome {
    let group = cluster.group(name)?;
    // The commits are read before the end offsets, so that a busy group does not seem to be ahead
    // of them.
    let shared = group.is_queue().then(|| cluster.share_progress(name)).transpose()?;
    let committed = match &shared {
        Some(topics) => topics
            .iter()
            .map(|(topic, all)| {
                (topic.clone(), all.iter().map(|(&index, it)| (index, it.start)).collect())
            })
            .collect(),
        None => cluster.committed(name)?,
    };

    let mut owners = BTreeMap::<&str, BTreeMap<i32, Option<&str>>>::new();
    for (topic, offsets) in &committed {
        owners.insert(topic, offsets.keys().map(|&partition| (partition, None)).collect());
    }
    // In a share group no partition has one owner.
    for member in group.members.iter().filter(|_| shared.is_none()) {
        for (topic, partitions) in &member.assignment {
            let owned = partitions.iter().map(|&partition| (partition, Some(&*member.id)));
            owners.entry(topic).or_default().extend(owned);
        }
    }
    let mut partitions = Vec::new();
    for (topic, owners) in owners {
        let ends = end_offsets(cluster, topic, owners.keys().copied())?;
        partitions.extend(owners.into_iter().map(|(partition, member)| {
            let committed = committed.get(topic).and_then(|it| it.get(&partition)).copied();
            let end = ends.get(&partition).copied();
            let lag = match &shared {
                Some(topics) => topics[topic][&partition].lag,
                None => {
                    end.zip(committed).map(|(end, committed)| end.saturating_sub(committed).max(0))
                }
            };
            Partition { topic, partition, committed, end, lag, member }
        }));
    }
    let lag = partitions.iter().filter_map(|it| it.lag).fold(0, i64::saturating_add);
    let description = Description { group: &group, lag, partitions };
    report(|out| match as_json {
        true => json::write_line(out, &description),
        false => write_text(out, &description),
    })
}

/// Leaves out partitions that are gone or have no leader: a group may still name them.
fn end_offsets(
    cluster: &mut Cluster,
    topic: &str,
    partitions: impl Iterator<Item = i32>,
) -> Result<Offsets, ClientError> {
    let mut topic = match cluster.topic(topic) {
        Err(error) if error.refusal().is_some() => return Ok(Offsets::new()),
        topic => topic?,
    };
    let partitions: Vec<_> = partitions.filter(|&it| topic.leader(it).is_ok()).collect();
    let ends = cluster.list_offsets(&mut topic, &partitions, Position::End)?;
    held_back::hint(cluster, &mut topic, &partitions);
    Ok(partitions.into_iter().zip(ends).collect())
}

fn write_text(out: &mut dyn Write, description: &Description<'_>) -> io::Result<()> {
    let Description { group: Group { summary, assignor, members }, lag, partitions } = description;
    let shown = |text: Option<&String>| printable(text.map_or("none", |it| it).as_bytes());
    writeln!(out, "Group:    {}", shown(Some(&summary.group)))?;
    writeln!(out, "Protocol: {}", shown(Some(&summary.protocol)))?;
    writeln!(out, "State:    {}", shown(summary.state.as_ref()))?;
    writeln!(out, "Assignor: {}", shown(assignor.as_ref()))?;
    writeln!(out, "Members:  {}", members.len())?;
    writeln!(out, "Lag:      {lag}")?;

    let mut table = Table::new(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"]);
    for member in members {
        table.push([
            (&member.id).into(),
            member.instance_id.as_ref().into(),
            (&member.client_id).into(),
            (&member.host).into(),
            assigned(member).as_ref().into(),
        ]);
    }
    table.write_below(out)?;

    let mut table = Table::new(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"]);
    for it in partitions {
        table.push([
            it.topic.into(),
            i64::from(it.partition).into(),
            it.committed.into(),
            it.end.into(),
            it.lag.into(),
            it.member.into(),
        ]);
    }
    table.write_below(out)
}

/// Such as `orders:0,1 refunds:0`.
fn assigned(member: &GroupMember) -> Option<String> {
    let topics = member.assignment.iter().filter(|(_, partitions)| !partitions.is_empty());
    let topics = topics.map(|(topic, partitions)| {
        let partitions: Vec<_> = partitions.iter().map(i32::to_string).collect();
        format!("{topic}:{}", partitions.join(","))
    });
    topics.reduce(|all, topic| all + " " + &topic)
}
