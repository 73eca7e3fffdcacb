//! The metrics of consumer groups. A metric's samples must lie together, so each takes its own walk.

use super::text::{Ended, Text, Type};
use crate::base::ids::Route;
use crate::coordinator::group::Window;
use crate::http::visitor::Visitor;
use crate::http::walk::Walk;

pub async fn write(
    text: &mut Text,
    visitor: &Visitor,
    coordinators: &[Route],
) -> Result<(), Ended> {
    let walk = |route, has_offsets| {
        let window = Window { from: None, has_offsets, is_single: false };
        Walk::new(visitor, route, String::new(), window)
    };
    let mut available = Vec::new();
    text.family("keelmq_group_members", Type::Gauge, "Members of a consumer group.");
    for &route in coordinators {
        let mut walk = walk(route, false);
        while let Some(group) = walk.group().await? {
            text.sample(&[("group", &group.name)], group.members).await?;
        }
        available.extend(walk.error.is_none().then_some(route));
    }

    let mut unavailable = coordinators.len() - available.len();
    let help = "Offsets from a group's committed ones to the ends of a topic's partitions.";
    text.family("keelmq_group_lag_messages", Type::Gauge, help);
    for route in available {
        let mut walk = walk(route, true);
        while let Some(group) = walk.group().await? {
            write_lag(text, &mut walk, &group.name).await?;
        }
        unavailable += usize::from(walk.error.is_some());
    }

    let help = "Coordinators that are loading or have failed. Their groups are not reported.";
    text.family("keelmq_group_coordinators_unavailable", Type::Gauge, help);
    text.sample(&[], unavailable).await
}

async fn write_lag(text: &mut Text, walk: &mut Walk<'_>, group: &str) -> Result<(), Ended> {
    let mut next = walk.position().await?;
    while let Some(first) = next {
        let (topic, mut lag) = (&first.topic.stored, first.lag());
        next = walk.position().await?;
        while let Some(position) = next.take_if(|it| it.topic.stored.id == topic.id) {
            lag = lag.saturating_add(position.lag());
            next = walk.position().await?;
        }
        text.sample(&[("group", group), ("topic", &topic.name)], lag).await?;
    }
    Ok(())
}
