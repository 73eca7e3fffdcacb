//! Joins the pages that the nodes of a cluster have found for one query.

use std::cmp::Reverse;

use super::find::MAX_PAGE_BYTES;
use super::request::{Page, PagePart};
use crate::base::position::Offset;
use crate::format::batch::Copied;
use crate::format::keys::Hit;

impl Page {
    /// Each has all of its matches down to its `next`. So together they are whole only down to the newer of those.
    pub fn merge(&mut self, part: PagePart, max: usize) {
        let hit = |(partition, it): &(u32, Copied)| Hit {
            unix_ms: it.unix_ms,
            offset: Offset(it.offset),
            partition: *partition,
        };
        self.errors.extend(part.errors);
        self.next = self.next.max(part.next);
        self.messages.extend(part.messages);
        self.messages.retain(|it| Some(hit(it)) >= self.next);
        self.messages.sort_by_key(|it| Reverse(hit(it)));
        let (mut count, mut bytes) = (0, 0);
        for (_, message) in self.messages.iter().take(max) {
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

impl From<Page> for PagePart {
    fn from(Page { messages, next, errors, .. }: Page) -> Self {
        Self { messages, next, errors }
    }
}
