//! The members of a share group (KIP-932). Each has every partition of its topics, since the partitions' queues divide the
//! messages. So no member waits for another, and a slow one holds up nothing but what it has acquired.

use std::collections::BTreeMap;

use super::{GroupError, Members, ShareAssigned, ShareHeartbeat, Step};
use crate::base::time::Moment;
use crate::format::group::{Item, ShareMember};

/// About what a member and each of its topics take, beside their text.
const MEMBER_BYTES: usize = 1024;
const TOPIC_BYTES: usize = 128;
const JOINS: i32 = 0;
const LEAVES: i32 = -1;

#[derive(Default)]
pub struct Sharers {
    pub epoch: i32,
    /// Each with the end of its session.
    pub members: BTreeMap<String, (ShareMember, Moment)>,
}

fn memory_bytes_of(id: &str, member: &ShareMember) -> usize {
    let names = id.len() + member.client_id.len() + member.rack_id.as_ref().map_or(0, String::len);
    MEMBER_BYTES + names + member.topics.iter().map(|it| TOPIC_BYTES + it.len()).sum::<usize>()
}

impl Sharers {
    pub fn restore(epoch: i32, members: Vec<(String, ShareMember)>, step: &Step) -> Self {
        let expires = step.now.moment + step.topics.share_timing(step.name).1;
        Self { epoch, members: members.into_iter().map(|(id, it)| (id, (it, expires))).collect() }
    }

    pub fn state(&self) -> &'static str {
        if self.members.is_empty() { "Empty" } else { "Stable" }
    }

    pub fn describe(&self) -> Members {
        Members::Share {
            epoch: self.epoch,
            members: self.members.iter().map(|(id, it)| (id.clone(), it.0.clone())).collect(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.members.iter().map(|(id, it)| memory_bytes_of(id, &it.0)).sum()
    }

    pub fn deadline(&self) -> Option<Moment> {
        self.members.values().map(|it| it.1).min()
    }

    /// Removes the members whose time is up.
    pub fn advance(&mut self, step: &mut Step) {
        let gone =
            self.members.iter().filter(|it| it.1.1 <= step.now.moment).map(|it| it.0.clone());
        Vec::from_iter(gone).iter().for_each(|id| self.set(id, None, step));
    }

    pub fn heartbeat(
        &mut self,
        heartbeat: ShareHeartbeat,
        step: &mut Step,
    ) -> Result<ShareAssigned, GroupError> {
        let ShareHeartbeat { member_id: id, epoch, client_id, host, rack_id, topics } = heartbeat;
        let (heartbeat_ms, session) = step.topics.share_timing(step.name);
        let before = match self.members.get(&id).map(|it| &it.0) {
            None if epoch != JOINS => return Err(GroupError::UnknownMember),
            Some(_) if epoch == LEAVES => {
                self.set(&id, None, step);
                return Ok(ShareAssigned {
                    epoch,
                    heartbeat_ms: 0,
                    topics: Vec::new(),
                    is_news: false,
                });
            }
            // It may have missed the reply with its new epoch.
            Some(it) if ![JOINS, it.epoch, it.previous_epoch].contains(&epoch) => {
                return Err(GroupError::FencedEpoch);
            }
            before => before,
        };
        let (old, names_topics) = (before.cloned().unwrap_or_default(), topics.is_some());
        let topics = topics.unwrap_or_else(|| old.topics.clone());
        let found = Vec::from_iter(topics.iter().filter_map(|name| {
            let (topic, partitions) = step.topics.find(name)?;
            Some((
                topic,
                partitions as u32,
                old.topics.contains(name) && !old.assigned.contains_key(&topic),
            ))
        }));
        let assigned = found.iter().map(|it| (it.0, it.1)).collect();
        let mut member = ShareMember {
            rack_id: rack_id.or(old.rack_id.clone()),
            client_id,
            host,
            topics,
            assigned,
            ..old
        };
        if before != Some(&member) {
            step.reserve(
                before.map_or(0, |it| memory_bytes_of(&id, it)),
                memory_bytes_of(&id, &member),
            )?;
            (member.previous_epoch, member.epoch) = (epoch, self.next_epoch());
            self.set(&id, Some(member), step);
        }
        let (member, expires) = self.members.get_mut(&id).expect("it is a member");
        *expires = step.now.moment + session;
        let is_news = names_topics || epoch != member.epoch;
        Ok(ShareAssigned { epoch: member.epoch, heartbeat_ms, topics: found, is_news })
    }

    fn next_epoch(&self) -> i32 {
        self.epoch.checked_add(1).unwrap_or(1)
    }

    fn set(&mut self, id: &str, member: Option<ShareMember>, step: &mut Step) {
        match member {
            Some(member) => self.members.insert(id.into(), (member, step.now.moment)),
            None => self.members.remove(id),
        };
        self.epoch = self.next_epoch();
        step.change_member(id);
        step.changed.insert(Item::Group);
    }
}
