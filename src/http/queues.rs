//! `/v1/queues`: each share group's figures in each topic that it reads, from the partitions' leaders.

use std::collections::BTreeMap;

use serde::Serialize;

use super::caller::Caller;
use super::listing::{ListPage, Selection};
use super::reply::{Body, Refusal};
use crate::auth::Kind;
use crate::mail::queue::{QueueFigures, QueueReport};
use crate::mail::remote::RemoteTask;
use crate::mail::{FIRST_SHARD, Task, Tasks};
use crate::meta::Catalog;

#[derive(Serialize)]
struct Item<'a> {
    group: &'a str,
    topic: &'a str,
    dead_letter_topic: Option<String>,
    #[serde(flatten)]
    figures: QueueFigures,
}

pub async fn list(Caller { channel, rights }: Caller, parameters: &str) -> Result<Body, Refusal> {
    let (Selection { prefix, start, max }, only) = Selection::parse_with_topic(parameters)?;
    // By a key that sorts by group and then by topic, and that serves as the cursor.
    let select = move |catalog: &Catalog, _: &mut Tasks| {
        let mut first = BTreeMap::new();
        for topic in
            catalog.topics().filter(|it| only.as_ref().is_none_or(|only| *only == it.stored.name))
        {
            for (group, _) in topic.subscriptions().filter(|it| it.0.starts_with(&prefix)) {
                let key = format!("{group}\0{}", topic.stored.name);
                if key >= start
                    && rights.sees(catalog, Kind::Group, group)
                    && rights.sees(catalog, Kind::Topic, &topic.stored.name)
                {
                    let dead_letters =
                        catalog.share_groups.get(group).settings.dead_letter_topic.clone();
                    first.insert(
                        key,
                        (
                            group.clone(),
                            topic.clone(),
                            dead_letters.filter(|it| rights.sees(catalog, Kind::Topic, it)),
                        ),
                    );
                    (first.len() > max + 1).then(|| first.pop_last());
                }
            }
        }
        first
    };
    let (mut page, mut error) = (ListPage::new("queues", max), None);
    // One at a time, since a queue has a report for each partition.
    for (key, (group, topic, dead_letter_topic)) in channel.call(select).await?.0 {
        if page.is_full() {
            return Ok(page.finish(Some(key.as_bytes()), error.as_slice()));
        }
        let (name, asked) = (group.clone(), topic.clone());
        let ask = move |catalog: &Catalog, tasks: &mut Tasks| {
            Vec::from_iter(asked.stored.logs.iter().enumerate().map(|(number, &log)| {
                let task = RemoteTask::Queues { topic: asked.stored.id, log, group: name.clone() };
                Some(tasks.push(Task::remote::<Option<Vec<QueueReport>>>(
                    FIRST_SHARD,
                    catalog.leader_of_group(&asked, number).node?,
                    &task,
                )))
            }))
        };
        let (handles, mut outcomes) = channel.call(ask).await?;
        let reports = Vec::from_iter(handles.into_iter().map(|it| outcomes.take(it?).0?));
        if reports.iter().any(Option::is_none) {
            error = Some("partitions whose leaders do not answer are not counted".to_string());
        }
        let mut figures = QueueFigures::of(reports.iter().flatten().flatten());
        if dead_letter_topic.is_none() {
            // The text names that topic, which this user may not see.
            figures.problem = figures.problem.map(|_| "their topic does not take them".into());
        }
        page.push(&Item { group: &group, topic: &topic.stored.name, dead_letter_topic, figures });
    }
    Ok(page.finish(None, error.as_slice()))
}
