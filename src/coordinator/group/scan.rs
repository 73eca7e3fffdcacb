//! A coordinator's groups and their committed offsets as one list, which is read a part at a time.
//! No part is large, however many groups there are and however many offsets one has.

use super::GroupKind;
use super::state::Group;
use std::borrow::Cow;

use crate::base::ids::TopicPartition;

const MAX_ENTRIES: usize = 256;
/// A part ends with the name that takes it past this.
const MAX_NAME_BYTES: usize = 8 << 10;

/// Which part is wanted. It starts at the request's group, or at the next by name.
#[derive(Clone, Copy, Debug)]
pub struct ScanRange {
    /// The request's group has been read up to this offset, which comes next.
    pub from: Option<TopicPartition>,
    pub has_offsets: bool,
    /// No group but the request's.
    pub is_single: bool,
}

#[derive(Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct GroupInfo {
    pub name: String,
    pub state: Cow<'static, str>,
    pub kind: GroupKind,
    pub members: usize,
}

#[derive(Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum ScanEntry {
    Group(GroupInfo),
    /// Of the group before it.
    Offset(TopicPartition, i64),
}

#[derive(Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ScanPage {
    pub entries: Vec<ScanEntry>,
    /// The group and the [`ScanRange::from`] of the next part.
    pub next: Option<(String, Option<TopicPartition>)>,
}

/// `groups` are in the order of their names, none of which is before `first`.
pub(super) fn read<'a>(
    groups: impl Iterator<Item = (&'a String, &'a Group)>,
    first: &str,
    range: ScanRange,
) -> ScanPage {
    let (mut entries, mut name_bytes) = (Vec::new(), 0);
    for (name, group) in groups.take_while(|(name, _)| !range.is_single || *name == first) {
        let from = range.from.filter(|_| name == first);
        if from.is_none() {
            if entries.len() >= MAX_ENTRIES || name_bytes >= MAX_NAME_BYTES {
                return ScanPage { entries, next: Some((name.clone(), None)) };
            }
            name_bytes += name.len();
            let (summary, members) = (group.summary(), group.member_count());
            let (state, kind) = (summary.state.into(), summary.kind);
            entries.push(ScanEntry::Group(GroupInfo { name: name.clone(), state, kind, members }));
        }
        for (partition, offset) in group.offsets.starting_at(from).take_while(|_| range.has_offsets)
        {
            if entries.len() >= MAX_ENTRIES {
                return ScanPage { entries, next: Some((name.clone(), Some(partition))) };
            }
            entries.push(ScanEntry::Offset(partition, offset));
        }
    }
    ScanPage { entries, next: None }
}
