//! The settings of all share groups, as one shard knows them.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::settings::share::ShareSettings;
use crate::format::queue::GroupSettings;

/// About what an entry and each of its settings take, apart from their text.
const ENTRY_BYTES: usize = 1024;
const SETTING_BYTES: usize = 192;

#[derive(Debug)]
pub struct ShareGroup {
    pub stored: GroupSettings,
    pub settings: ShareSettings,
}

impl ShareGroup {
    pub(super) fn parse(mut stored: GroupSettings) -> Result<Self, String> {
        Ok(Self { settings: ShareSettings::parse(&mut stored.given)?, stored })
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let GroupSettings { group, given, .. } = &self.stored;
        let settings: usize = given.values().map(|it| SETTING_BYTES + it.len()).sum();
        if given.is_empty() { 0 } else { ENTRY_BYTES + 2 * group.len() + settings }
    }
}

#[derive(Clone, Default)]
pub struct ShareGroups {
    /// Only those that have been given any setting.
    by_name: BTreeMap<String, Arc<ShareGroup>>,
    bytes: usize,
    /// Counts the changes.
    pub(super) version: u64,
}

impl ShareGroups {
    /// One that has no settings has no name here either.
    pub fn get(&self, group: &str) -> &Arc<ShareGroup> {
        static DEFAULT: LazyLock<Arc<ShareGroup>> = LazyLock::new(|| {
            ShareGroup::parse(GroupSettings::default()).expect("the defaults are valid").into()
        });
        self.by_name.get(group).unwrap_or(&DEFAULT)
    }

    pub fn stored(&self) -> impl Iterator<Item = GroupSettings> {
        self.by_name.values().map(|it| it.stored.clone())
    }

    /// What a change to the group would replace.
    pub(super) fn current(&self, group: &str) -> Arc<ShareGroup> {
        let ShareGroup { stored, settings } = &**self.get(group);
        let stored = GroupSettings { group: group.into(), ..stored.clone() };
        ShareGroup { stored, settings: settings.clone() }.into()
    }

    pub(super) fn set(&mut self, group: &Arc<ShareGroup>) {
        self.version += 1;
        self.bytes += group.memory_bytes();
        let before = match group.stored.given.is_empty() {
            true => self.by_name.remove(&group.stored.group),
            false => self.by_name.insert(group.stored.group.clone(), Arc::clone(group)),
        };
        self.bytes -= before.map_or(0, |it| it.memory_bytes());
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.bytes
    }
}
