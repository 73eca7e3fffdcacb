//! Reads one coordinator's groups and their lag, holding one small part at a time. What the user may
//! not describe is left out. The parts are not one snapshot, but no entry comes twice.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::caller::{Caller, Rights};
use super::channel::{Scattered, Stopping};
use crate::auth::Kind;
use crate::base::ids::{Route, TopicPartition};
use crate::base::position::Offset;
use crate::coordinator::group::{self, Ask, GroupError, GroupInfo, ScanEntry, ScanPage, ScanRange};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, StatsRequest, Task, Tasks};
use crate::meta::{Catalog, Internal, Topic};

/// A partition in which a group has committed an offset.
pub struct Position {
    pub topic: Arc<Topic>,
    pub partition: i32,
    pub committed: i64,
    /// Read after `committed`. It is unknown while the topic is being deleted, or the partition's leader cannot be asked.
    pub end: Option<i64>,
}

impl Position {
    pub fn lag(&self) -> i64 {
        self.end.map_or(0, |end| end.saturating_sub(self.committed).max(0))
    }
}

enum Entry {
    Group(GroupInfo),
    Position(Position),
}

pub struct GroupScan<'a> {
    caller: &'a Caller,
    coordinator: Route,
    next: Option<(String, ScanRange)>,
    entries: VecDeque<Entry>,
    /// Why it has ended early.
    pub error: Option<GroupError>,
    /// The leader of some partition has not told its end.
    pub lacks_ends: bool,
}

impl<'a> GroupScan<'a> {
    pub fn new(caller: &'a Caller, coordinator: Route, start: String, range: ScanRange) -> Self {
        let next = Some((start, range));
        Self { caller, coordinator, next, entries: VecDeque::new(), error: None, lacks_ends: false }
    }

    /// The next group. The remaining positions of the current group are skipped.
    pub async fn group(&mut self) -> Result<Option<GroupInfo>, Stopping> {
        while self.fill().await? {
            if let Some(Entry::Group(info)) = self.entries.pop_front() {
                return Ok(Some(info));
            }
        }
        Ok(None)
    }

    /// The current group's next position. The positions of one topic come together.
    pub async fn position(&mut self) -> Result<Option<Position>, Stopping> {
        self.fill().await?;
        Ok(match self.entries.pop_front_if(|entry| matches!(entry, Entry::Position(_))) {
            Some(Entry::Position(position)) => {
                self.lacks_ends |= position.end.is_none();
                Some(position)
            }
            _ => None,
        })
    }

    /// Returns whether there is another entry.
    async fn fill(&mut self) -> Result<bool, Stopping> {
        while self.entries.is_empty()
            && let Some((group, range)) = self.next.take()
        {
            match self.ask(group.clone(), range).await? {
                Ok(ScanPage { entries: scanned, next }) => {
                    self.next = next.map(|(group, from)| (group, ScanRange { from, ..range }));
                    self.resolve(group, scanned).await?;
                }

                Err(error) => self.error = Some(error),
            }
        }
        Ok(!self.entries.is_empty())
    }

    /// Asks whichever node has the coordinator now.
    async fn ask(
        &self,
        first: String,
        range: ScanRange,
    ) -> Result<Result<ScanPage, GroupError>, Stopping> {
        let (channel, route) = (&self.caller.channel, self.coordinator);
        let plan = move |catalog: &Catalog, _: &mut Tasks| {
            let node = catalog.all_coordinators(Internal::Groups).nth(route.partition as usize)?.1;
            node.filter(|&it| it != catalog.own_node())
        };
        let (Some(node), _) = channel.call(plan).await? else {
            return channel.run(group::task(route, first, Ask::scan(range))).await;
        };
        let ScanRange { from, has_offsets, is_single } = range;
        let task = RemoteTask::ScanGroups {
            partition: route.partition,
            first,
            from,
            has_offsets,
            is_single,
        };
        let Remote(page) = channel.run(Task::remote(FIRST_SHARD, node, &task)).await?;
        Ok(page.unwrap_or(Err(GroupError::Unavailable)))
    }

    /// Offsets at the start of `scanned` are those of `group`.
    async fn resolve(&mut self, group: String, scanned: Vec<ScanEntry>) -> Result<(), Stopping> {
        let rights = self.caller.rights.clone();
        let plan = move |catalog: &Catalog, tasks: &mut Tasks| {
            let (mut entries, mut routes) = (VecDeque::new(), Vec::new());
            let mut elsewhere = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
            let mut is_seen = rights.sees(catalog, Kind::Group, &group);
            for entry in scanned {
                match entry {
                    ScanEntry::Group(info) => {
                        is_seen = rights.sees(catalog, Kind::Group, &info.name);
                        entries.extend(is_seen.then_some(Entry::Group(info)));
                    }
                    ScanEntry::Offset(partition, committed) if is_seen => {
                        if let Some((route, it)) = locate(catalog, &rights, partition, committed) {
                            match catalog.leader(&it.topic, route.partition).node {
                                Some(node) if node != catalog.own_node() => {
                                    let (places, partitions) = elsewhere
                                        .entry((node, partition.topic, route.log))
                                        .or_default();
                                    places.push(entries.len());
                                    partitions.push(partition.index);
                                }
                                _ => routes.push((route.shard, entries.len(), route)),
                            }
                            entries.push_back(Entry::Position(it));
                        }
                    }
                    ScanEntry::Offset(..) => {}
                }
            }
            let ask = |((node, topic, _), (places, partitions))| {
                (
                    places,
                    tasks.push(Task::remote::<Vec<Option<Offset>>>(
                        FIRST_SHARD,
                        node,
                        &RemoteTask::Ends { topic, partitions },
                    )),
                )
            };
            let remote: Vec<(Vec<usize>, _)> = elsewhere.into_iter().map(ask).collect();
            (entries, remote, Scattered::new(routes, StatsRequest::ends, tasks))
        };
        let ((entries, remote, ends), mut outcomes) = self.caller.channel.call(plan).await?;
        self.entries = entries;

        let remote = Vec::from_iter(remote.into_iter().flat_map(|(places, handle)| {
            places.into_iter().zip(outcomes.take(handle).0.unwrap_or_default())
        }));
        for (place, end) in ends.gather(outcomes).chain(remote) {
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
