//! The metrics of share groups, summed over those of a topic's partitions that this node leads.

use std::collections::BTreeMap;

use super::text::{Ended, Text, Type};
use crate::auth::Kind;
use crate::http::caller::Caller;
use crate::mail::queue::{QueueFigures, QueueReport};
use crate::mail::{StatsRequest, Task, Tasks};
use crate::meta::Catalog;

type Family = (&'static str, Type, &'static str, fn(&QueueFigures) -> f64);

const FAMILIES: [Family; 9] = [
    ("keelmq_queue_ready_messages", Type::Gauge, "Messages that wait for a worker.", |it| {
        it.ready as f64
    }),
    ("keelmq_queue_in_flight_messages", Type::Gauge, "Messages that a worker holds.", |it| {
        it.in_flight as f64
    }),
    (
        "keelmq_queue_delayed_messages",
        Type::Gauge,
        "Messages that wait for their time, or back off.",
        |it| it.delayed as f64,
    ),
    (
        "keelmq_queue_awaiting_dead_letter_messages",
        Type::Gauge,
        "Failed messages that have yet to be copied to the dead-letter topic.",
        |it| it.awaiting_dead_letter as f64,
    ),
    (
        "keelmq_queue_oldest_message_age_seconds",
        Type::Gauge,
        "The age of the oldest message that is neither finished nor delayed.",
        |it| it.oldest_age_ms.unwrap_or(0) as f64 / 1e3,
    ),
    (
        "keelmq_queue_accepted_messages_total",
        Type::Counter,
        "Messages that a worker has accepted.",
        |it| it.accepted as f64,
    ),
    (
        "keelmq_queue_dead_messages_total",
        Type::Counter,
        "Messages that have been copied to the dead-letter topic.",
        |it| it.dead as f64,
    ),
    (
        "keelmq_queue_dropped_messages_total",
        Type::Counter,
        "Messages that were rejected or exhausted without a dead-letter topic.",
        |it| it.dropped as f64,
    ),
    (
        "keelmq_queue_unreadable_delays_total",
        Type::Counter,
        "Messages with a header deliver-at that is no time.",
        |it| it.unreadable_delays as f64,
    ),
];

pub async fn write(text: &mut Text, caller: &Caller) -> Result<(), Ended> {
    let shards = caller.channel.shards();
    let ask = |_: &Catalog, tasks: &mut Tasks| {
        Vec::from_iter(
            shards.map(|shard| tasks.push(Task::stats(shard, StatsRequest::all_queues()))),
        )
    };
    let (handles, mut outcomes) = caller.channel.call(ask).await?;
    let (reports, rights) = (
        Vec::from_iter(handles.into_iter().flat_map(|it| outcomes.take(it).0)),
        caller.rights.clone(),
    );
    let name = move |catalog: &Catalog, _: &mut Tasks| {
        let mut queues = BTreeMap::<_, Vec<QueueReport>>::new();
        for report in reports.into_iter().filter(|it| rights.sees(catalog, Kind::Group, &it.group))
        {
            let topic = catalog.with_id(report.topic).map(|it| &it.stored.name);
            if let Some(topic) = topic.filter(|it| rights.sees(catalog, Kind::Topic, it)) {
                queues.entry((report.group.clone(), topic.clone())).or_default().push(report);
            }
        }
        Vec::from_iter(
            queues.into_iter().map(|(names, reports)| (names, QueueFigures::of(&reports))),
        )
    };
    let (queues, _) = caller.channel.call(name).await?;
    for (name, kind, help, value) in FAMILIES {
        text.family(name, kind, help);
        for ((group, topic), figures) in &queues {
            text.sample(&[("group", group), ("topic", topic)], value(figures)).await?;
        }
    }
    Ok(())
}
