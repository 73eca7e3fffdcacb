//! Where to start reading, as `consume` and `group reset` are told it.

use std::error::Error;

use super::tail::start_of_last;
use crate::client::{Cluster, Position, Topic};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Edge {
    #[value(alias = "earliest")]
    Beginning,
    #[value(alias = "latest")]
    End,
}

/// At most one of these is given. With none, the start is the beginning.
pub struct Start {
    pub edge: Option<Edge>,
    /// Counts messages back from the end if it is negative.
    pub offset: Option<i64>,
    pub time_ms: Option<i64>,
}

pub struct Span {
    pub partition: i32,
    pub start: i64,
    /// `i64::MAX` if it was not asked for.
    pub latest: i64,
}

impl Start {
    /// The offsets in each of `partitions`, in order, or in every partition if none is named.
    ///
    /// A damaged log cannot report its end, so the end is asked for only if the start or
    /// `needs_end` requires it.
    pub fn resolve(
        &self,
        cluster: &mut Cluster,
        topic: &mut Topic,
        partitions: &[i32],
        needs_end: bool,
    ) -> Result<Vec<Span>, Box<dyn Error>> {
        let mut partitions = partitions.to_vec();
        if partitions.is_empty() {
            partitions.extend(topic.partitions());
        }
        partitions.sort_unstable();
        partitions.dedup();
        let mut offsets = |position| cluster.list_offsets(topic, &partitions, position);
        let earliest = offsets(Position::Earliest)?;
        // The end is asked for before the time, so that a message that arrives in between is not
        // skipped.
        let needs_end = needs_end
            || self.edge == Some(Edge::End)
            || self.time_ms.is_some()
            || self.offset.is_some_and(|it| earliest.iter().any(|&first| it < first));
        let latest =
            if needs_end { offsets(Position::Latest)? } else { vec![i64::MAX; partitions.len()] };
        let at_time = self.time_ms.map(|time_ms| offsets(Position::Time(time_ms))).transpose()?;

        let span = |(index, &partition): (usize, &i32)| {
            let (earliest, latest): (i64, i64) = (earliest[index], latest[index]);
            let start = match (self.offset, &at_time) {
                (Some(back @ ..0), _) => start_of_last(
                    cluster,
                    topic,
                    partition,
                    earliest..latest,
                    back.saturating_neg(),
                )?,
                (Some(offset), _) if (earliest..=latest).contains(&offset) => offset,
                (Some(offset), _) => {
                    let range = format!("its earliest is {earliest} and its latest is {latest}");
                    return Err(
                        format!("partition {partition} has no offset {offset}: {range}").into()
                    );
                }
                (None, Some(found)) if found[index] >= 0 => found[index],
                (None, Some(_)) => latest,
                (None, None) if self.edge == Some(Edge::End) => latest,
                (None, None) => earliest,
            };
            Ok(Span { partition, start, latest })
        };
        partitions.iter().enumerate().map(span).collect()
    }
}
