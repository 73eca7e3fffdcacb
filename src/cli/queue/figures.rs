//! `keelmq queue list` and `describe`: where a share group's messages are.

use std::error::Error;
use std::io::{self, Write};

use serde::Serialize;

use crate::cli::table::Table;
use crate::cli::text::{age, printable, report};
use crate::cli::{Outcome, json};
use crate::client::{Cluster, Resource, Setting, Source};
use crate::kafka::wire::queues::Row;
use crate::mail::queue::QueueFigures;

#[derive(Serialize)]
struct Line<'a> {
    group: &'a str,
    topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<u32>,
    #[serde(flatten)]
    figures: QueueFigures,
}

impl<'a> Line<'a> {
    /// The rows are of one group and topic.
    fn of(rows: &'a [Row], partition: Option<u32>) -> Self {
        let figures = QueueFigures::of(rows.iter().map(|it| &it.1));
        Self { group: &rows[0].1.group, topic: &rows[0].0, partition, figures }
    }
}

fn rows(cluster: &mut Cluster) -> Result<Vec<Row>, Box<dyn Error>> {
    Ok(cluster
        .queues()?
        .ok_or("the broker is not a keelmq; `keelmq group describe` shows a share group's lag")?)
}

pub fn list(cluster: &mut Cluster, as_json: bool) -> Outcome {
    let rows = rows(cluster)?;
    let queues = rows.chunk_by(|a, b| (&a.1.group, &a.0) == (&b.1.group, &b.0));
    let lines = Vec::from_iter(queues.map(|rows| Line::of(rows, None)));
    report(|out| match as_json {
        true => lines.iter().try_for_each(|line| json::write_line(out, line)),
        false => write_table(out, &lines),
    })
}

pub fn describe(cluster: &mut Cluster, group: &str, as_json: bool) -> Outcome {
    #[derive(Serialize)]
    struct Description<'a> {
        group: &'a str,
        partitions: Vec<Line<'a>>,
        settings: Vec<Setting>,
    }
    let (mut rows, mut settings) = (rows(cluster)?, cluster.settings(Resource::Group(group))?);
    rows.retain(|it| it.1.group == group);
    settings.retain(|it| !it.name.starts_with("consumer."));
    if rows.is_empty() && !settings.iter().any(|it| it.source == Source::Group) {
        return Err(format!("share group {group} has read no topic, and has no settings").into());
    }
    let partitions =
        Vec::from_iter(rows.chunks(1).map(|row| Line::of(row, Some(row[0].1.partition))));
    report(|out| {
        if as_json {
            return json::write_line(out, &Description { group, partitions, settings });
        }
        write_table(out, &partitions)?;
        let mut table = Table::new(["SETTING", "VALUE", "SOURCE"]);
        for it in &settings {
            table.push([(&it.name).into(), it.value.as_ref().into(), it.source.name().into()]);
        }
        if partitions.is_empty() { table.write(out) } else { table.write_below(out) }
    })
}

fn write_table(out: &mut dyn Write, lines: &[Line]) -> io::Result<()> {
    let mut table = Table::new([
        "GROUP",
        "TOPIC",
        "READY",
        "IN-FLIGHT",
        "DELAYED",
        "ACCEPTED",
        "DEAD",
        "DROPPED",
        "OLDEST",
    ]);
    for Line { group, topic, partition, figures: it } in lines {
        let [ready, in_flight, delayed, accepted, dead, dropped] = [
            it.ready,
            it.in_flight,
            it.delayed,
            it.accepted,
            it.dead + it.awaiting_dead_letter,
            it.dropped,
        ]
        .map(|count| (count as i64).into());
        let topic = partition.map_or(topic.to_string(), |index| format!("{topic}:{index}"));
        let oldest = it.oldest_age_ms.map(|ms| age(ms as i64));
        table.push([
            (*group).into(),
            (&topic).into(),
            ready,
            in_flight,
            delayed,
            accepted,
            dead,
            dropped,
            oldest.as_ref().into(),
        ]);
    }
    table.write(out)?;
    for Line { group, topic, figures, .. } in lines {
        let mut notes = Vec::from_iter(figures.problem.iter().map(|why| {
            format!("{} failed message(s) wait, because {why}", figures.awaiting_dead_letter)
        }));
        notes.extend((figures.unreadable_delays > 0).then(|| {
            format!("{} message(s) had a deliver-at that is no time", figures.unreadable_delays)
        }));
        for note in notes {
            writeln!(
                out,
                "{}",
                printable(format!("Group {group}, topic {topic}: {note}.").as_bytes())
            )?;
        }
    }
    Ok(())
}
