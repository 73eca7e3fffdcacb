//! The metrics of what clients ask for: by API and error, by user, and by topic. Each has a bounded number of series.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::text::{Ended, Text, Type};
use crate::auth::Kind;
use crate::base::audit;
use crate::engine::LogTotals;
use crate::http::caller::Caller;
use crate::http::channel::Scattered;
use crate::http::clients;
use crate::mail::{StatsRequest, Task, Tasks, Traffic};
use crate::meta::Catalog;

/// So many topics have series of their own: those with the most traffic since the start.
const MAX_COUNTED_TOPICS: usize = 100;

type Family<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_USERS: [Family<Traffic>; 3] = [
    ("keelmq_user_requests_total", "Requests of one user.", |it| it.requests),
    ("keelmq_user_received_bytes_total", "Bytes of one user's requests.", |it| it.received_bytes),
    ("keelmq_user_sent_bytes_total", "Bytes of the replies to one user.", |it| it.sent_bytes),
];

const OF_TOPICS: [Family<LogTotals>; 4] = [
    (
        "keelmq_topic_produced_messages_total",
        "Messages stored in one of the busiest topics.",
        |it| it.produced.messages,
    ),
    ("keelmq_topic_produced_bytes_total", "Bytes stored in one of the busiest topics.", |it| {
        it.produced.bytes
    }),
    (
        "keelmq_topic_fetched_messages_total",
        "Messages read from one of the busiest topics.",
        |it| it.fetched.messages,
    ),
    ("keelmq_topic_fetched_bytes_total", "Bytes read from one of the busiest topics.", |it| {
        it.fetched.bytes
    }),
];

pub async fn write(text: &mut Text, caller: &Caller) -> Result<(), Ended> {
    let activity = clients::activity(caller).await?;
    text.family("keelmq_requests_total", Type::Counter, "Kafka requests that have been answered.");
    for (api, times) in &activity.requests {
        text.sample(&[("api", api)], times.counts().iter().sum::<u64>()).await?;
    }
    text.family(
        "keelmq_request_duration_seconds",
        Type::Histogram,
        "From a request's beginning until its reply is built.",
    );
    for (api, times) in &activity.requests {
        text.times(&[("api", api)], times).await?;
    }
    text.family(
        "keelmq_request_errors_total",
        Type::Counter,
        "Requests whose reply has an error, by the first.",
    );
    for ((api, error), count) in &activity.errors {
        text.sample(&[("api", api), ("error", error)], count).await?;
    }
    let audited = [
        ("keelmq_denials_total", "Operations that the ACLs have denied."),
        ("keelmq_failed_logins_total", "Logins with a wrong user, password or certificate."),
    ];
    for ((name, help), count) in audited.into_iter().zip(audit::counts()) {
        text.family(name, Type::Counter, help);
        text.sample(&[], count).await?;
    }
    write_families(
        text,
        &OF_USERS,
        "user",
        Vec::from_iter(activity.users.into_iter().map(|(user, it)| (user.to_string(), it))),
    )
    .await?;
    write_families(text, &OF_TOPICS, "topic", busiest_topics(caller).await?).await
}

async fn write_families<T>(
    text: &mut Text,
    families: &[Family<T>],
    label: &str,
    all: Vec<(String, T)>,
) -> Result<(), Ended> {
    for (name, help, value) in families {
        text.family(name, Type::Counter, help);
        for (owner, counts) in &all {
            text.sample(&[(label, owner)], value(counts)).await?;
        }
    }
    Ok(())
}

/// The shards' busiest logs choose the topics. All logs of those are then summed, so that no counter falls.
async fn busiest_topics(caller: &Caller) -> Result<Vec<(String, LogTotals)>, Ended> {
    let mut bytes = BTreeMap::<String, u64>::new();
    for shard in caller.channel.shards() {
        let logs = caller
            .channel
            .run(Task::stats(shard, StatsRequest::busiest(2 * MAX_COUNTED_TOPICS)))
            .await?
            .0;
        logs.into_iter().for_each(|(count, topic)| *bytes.entry(topic).or_default() += count);
    }
    let (mut ranked, rights) = (Vec::from_iter(bytes), caller.rights.clone());
    ranked.sort_by_key(|it| Reverse(it.1));
    let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
        let visible = ranked
            .iter()
            .filter(|it| rights.sees(catalog, Kind::Topic, &it.0))
            .filter_map(|it| catalog.named(&it.0));
        let topics = Vec::from_iter(visible.take(MAX_COUNTED_TOPICS));
        let logs = topics.iter().enumerate().flat_map(|(number, topic)| {
            topic.addresses().map(move |it| (it.shard, number, it.log))
        });
        (
            Vec::from_iter(topics.iter().map(|it| (it.stored.name.clone(), LogTotals::default()))),
            Scattered::new(logs.collect(), StatsRequest::logs, tasks),
        )
    };
    let ((mut topics, logs), outcomes) = caller.channel.call(plan).await?;
    logs.gather(outcomes).for_each(|(number, totals)| topics[number].1.add(totals));
    Ok(topics)
}
