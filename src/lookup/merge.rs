//! Joins the pages that the nodes of a cluster have found for one query.

use std::cmp::Reverse;
use std::mem::take;

use super::find::MAX_PAGE_BYTES;
use super::request::{Page, PagePart, Query, Target};
use crate::base::position::Offset;
use crate::format::batch::Copied;
use crate::format::keys::Hit;

impl Page {
    /// Each has all of its matches down to its `next`. So together they are whole only down to the newer of those.
    pub fn merge(&mut self, part: PagePart, Query { target, max, .. }: &Query) {
        self.errors.extend(part.errors);
        self.uncommitted.extend(part.uncommitted);
        if let Target::Newest(_) = target {
            self.messages = interleave([
                (take(&mut self.messages), self.next.is_some()),
                (part.messages, part.next.is_some()),
            ]);
        } else {
            self.messages.extend(part.messages);
            self.messages.retain(|it| Some(hit(it)) >= self.next.max(part.next));
            self.messages.sort_by_key(|it| Reverse(hit(it)));
        }
        self.next = self.next.max(part.next);
        let (mut count, mut bytes) = (0, 0);
        for (_, message) in self.messages.iter().take(*max) {
            if count > 0 && bytes + message.memory_bytes() > MAX_PAGE_BYTES {
                break;
            }
            (count, bytes) = (count + 1, bytes + message.memory_bytes());
        }
        if count < self.messages.len() {
            self.messages.truncate(count);
            self.next = self.messages.last().map(hit);
        }
        self.permit.resize(bytes);
    }
}

fn hit((partition, it): &(u32, Copied)) -> Hit {
    Hit { unix_ms: it.unix_ms, offset: Offset(it.offset), partition: *partition }
}

/// Keeps the order of each list, and ends with the first that has left messages out.
fn interleave(lists: [(Vec<(u32, Copied)>, bool); 2]) -> Vec<(u32, Copied)> {
    let (mut lists, mut all) =
        (lists.map(|(list, has_more)| (list.into_iter().peekable(), has_more)), Vec::new());
    while !lists.iter_mut().any(|(list, has_more)| *has_more && list.peek().is_none()) {
        let [first, second] = lists.each_mut().map(|it| it.0.peek().map(hit));
        let Some(message) = lists[usize::from(second > first)].0.next() else { break };
        all.push(message);
    }
    all
}

impl From<Page> for PagePart {
    fn from(Page { messages, uncommitted, next, errors, .. }: Page) -> Self {
        Self { messages, uncommitted, next, errors }
    }
}
