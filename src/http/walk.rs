//! Reads one coordinator's groups and their lag, holding one small part at a time. What the user may
//! not describe is left out. The parts are not one snapshot, but no line comes twice.

use std::collections::VecDeque;
use std::sync::Arc;

use super::channel::{Scattered, Stopping};
use super::visitor::{Rights, Visitor};
use crate::auth::Kind;
use crate::base::ids::{Route, TopicPartition};
use crate::coordinator::group::{self, Ask, GroupError, Heading, Line, Progress, Window};
use crate::mail::{Inquiry, Tasks};
use crate::meta::{Catalog, Topic};

/// A partition in which a group has committed an offset.
pub struct Position {
    pub topic: Arc<Topic>,
    pub partition: i32,
    pub committed: i64,
    /// Read after `committed`. It is unknown only while the topic is being deleted.
    pub end: Option<i64>,
}

impl Position {
    pub fn lag(&self) -> i64 {
        self.end.map_or(0, |end| end.saturating_sub(self.committed).max(0))
    }
}

enum Entry {
    Group(Heading),
    Position(Position),
}

pub struct Walk<'a> {
    visitor: &'a Visitor,
    coordinator: Route,
    next: Option<(String, Window)>,
    entries: VecDeque<Entry>,
    /// Why it has ended early.
    pub error: Option<GroupError>,
}

impl<'a> Walk<'a> {
    pub fn new(visitor: &'a Visitor, coordinator: Route, start: String, window: Window) -> Self {
        let next = Some((start, window));
        Self { visitor, coordinator, next, entries: VecDeque::new(), error: None }
    }

    /// It passes over what is left of the current group.
    pub async fn group(&mut self) -> Result<Option<Heading>, Stopping> {
        while self.fill().await? {
            if let Some(Entry::Group(heading)) = self.entries.pop_front() {
                return Ok(Some(heading));
            }
        }
        Ok(None)
    }

    /// The current group's next. Those of one topic come together.
    pub async fn position(&mut self) -> Result<Option<Position>, Stopping> {
        self.fill().await?;
        Ok(match self.entries.pop_front_if(|entry| matches!(entry, Entry::Position(_))) {
            Some(Entry::Position(position)) => Some(position),
            _ => None,
        })
    }

    /// Returns whether there is another entry.
    async fn fill(&mut self) -> Result<bool, Stopping> {
        while self.entries.is_empty()
            && let Some((group, window)) = self.next.take()
        {
            let task = group::task(self.coordinator, group.clone(), Ask::progress(window));
            match self.visitor.channel.run(task).await? {
                Ok(Progress { lines, next }) => {
                    self.next = next.map(|(group, from)| (group, Window { from, ..window }));
                    self.resolve(group, lines).await?;
                }

                Err(error) => self.error = Some(error),
            }
        }
        Ok(!self.entries.is_empty())
    }

    /// Offsets at the start of `lines` are those of `group`.
    async fn resolve(&mut self, group: String, lines: Vec<Line>) -> Result<(), Stopping> {
        let rights = self.visitor.rights.clone();
        let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
            let (mut entries, mut routes) = (VecDeque::new(), Vec::new());
            let mut is_seen = rights.sees(catalog, Kind::Group, &group);
            for line in lines {
                match line {
                    Line::Group(heading) => {
                        is_seen = rights.sees(catalog, Kind::Group, &heading.name);
                        entries.extend(is_seen.then_some(Entry::Group(heading)));
                    }
                    Line::Offset(partition, committed) if is_seen => {
                        if let Some((route, it)) = locate(catalog, &rights, partition, committed) {
                            routes.push((route.shard, entries.len(), route));
                            entries.push_back(Entry::Position(it));
                        }
                    }
                    Line::Offset(..) => {}
                }
            }
            (entries, Scattered::new(routes, Inquiry::ends, tasks))
        };
        let ((entries, ends), outcomes) = self.visitor.channel.call(plan).await?;
        self.entries = entries;

        for (place, end) in ends.gather(outcomes) {
            if let Entry::Position(position) = &mut self.entries[place] {
                position.end = end.map(|end| end.0);
            }
        }
        Ok(())
    }
}

fn locate(
    catalog: &Catalog,
    rights: &Rights,
    TopicPartition { topic, index }: TopicPartition,
    committed: i64,
) -> Option<(Route, Position)> {
    // Clients commit a negative offset to say that they have none.
    let topic = catalog.with_id(topic).filter(|_| committed >= 0)?;
    let route =
        topic.route(index).filter(|_| rights.sees(catalog, Kind::Topic, &topic.stored.name))?;
    Some((route, Position { topic: Arc::clone(topic), partition: index, committed, end: None }))
}
