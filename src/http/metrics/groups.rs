//! The metrics of consumer groups. A metric's samples must lie together, so each takes its own scan.

use super::text::{Ended, Text, Type};
use crate::base::ids::Route;
use crate::coordinator::group::ScanRange;
use crate::http::caller::Caller;
use crate::http::group_scan::GroupScan;

pub async fn write(text: &mut Text, caller: &Caller, coordinators: &[Route]) -> Result<(), Ended> {
    let scan = |route, has_offsets| {
        let range = ScanRange { from: None, has_offsets, is_single: false };
        GroupScan::new(caller, route, String::new(), range)
    };
    let mut available = Vec::new();
    text.family("keelmq_group_members", Type::Gauge, "Members of a consumer group.");
    for &route in coordinators {
        let mut scan = scan(route, false);
        while let Some(group) = scan.group().await? {
            text.sample(&[("group", &group.name)], group.members).await?;
        }
        available.extend(scan.error.is_none().then_some(route));
    }

    let mut unavailable = coordinators.len() - available.len();
    let help = "Offsets from a group's committed ones to the ends of a topic's partitions.";
    text.family("keelmq_group_lag_messages", Type::Gauge, help);
    for route in available {
        let mut scan = scan(route, true);
        while let Some(group) = scan.group().await? {
            write_lag(text, &mut scan, &group.name).await?;
        }
        unavailable += usize::from(scan.error.is_some());
    }

    let help = "Coordinators that are loading or have failed. Their groups are not reported.";
    text.family("keelmq_group_coordinators_unavailable", Type::Gauge, help);
    text.sample(&[], unavailable).await
}

async fn write_lag(text: &mut Text, scan: &mut GroupScan<'_>, group: &str) -> Result<(), Ended> {
    let mut next = scan.position().await?;
    while let Some(first) = next {
        let (topic, mut lag) = (&first.topic.stored, first.lag());
        next = scan.position().await?;
        while let Some(position) = next.take_if(|it| it.topic.stored.id == topic.id) {
            lag = lag.saturating_add(position.lag());
            next = scan.position().await?;
        }
        text.sample(&[("group", group), ("topic", &topic.name)], lag).await?;
    }
    Ok(())
}
