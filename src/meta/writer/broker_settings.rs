//! Changes the broker's settings, and with them every topic that takes a default from them.

use std::sync::Arc;

use super::Writer;
use crate::base::ids::NodeId;
use crate::format::metadata::GivenSettings;
use crate::meta::{BrokerSettings, Edit, MetaError, Settings, Topic, Update};

impl Writer {
    /// A single node takes its flags at once. A member tells the cluster of them when it registers.
    pub fn start_with(&mut self, configured: GivenSettings) {
        let before = Arc::clone(&self.catalog.broker_settings);
        let after =
            before.with_configured(configured.clone()).expect("the flags have been checked");
        for (name, value) in after.configured().iter().filter(|it| !configured.contains_key(it.0)) {
            tracing::warn!(
                "{name} stays at {value} from an earlier start, since its default would delete more; to lower it, start with another value"
            );
        }
        self.started_with = configured;
        if self.catalog.cluster.is_none() {
            if self.catalog.topics().next().is_some() {
                before.changes(&after).for_each(|it| tracing::warn!("since the last start, {it}"));
            }
            self.set_broker_settings(after, &mut Vec::new());
        }
    }

    /// Replicas must keep the same messages, so a member's flags count only once all members have the same.
    pub(super) fn adopt_agreed_settings(&mut self, updates: &mut Vec<Update>) {
        let all = self.catalog.cluster.iter().flat_map(|it| it.brokers());
        let (mut all, present) = (all.map(|it| &it.1.settings), &self.catalog.broker_settings);
        let agreed = all.next().filter(|&it| all.all(|other| other == it));
        drop(all);
        if let Some(Ok(after)) = agreed.map(|it| present.with_configured(it.clone())) {
            self.set_broker_settings(after, updates);
        }
    }

    pub(super) fn check_broker_settings(
        &self,
        node: Option<NodeId>,
        edits: Vec<(String, Edit)>,
        replaces: bool,
    ) -> Result<BrokerSettings, MetaError> {
        let differs = |it: &&(String, Edit)| {
            !matches!(it.1, Edit::Delete) && BrokerSettings::has_effect(&it.0)
        };
        let after = self.catalog.broker_settings.edited(node, edits.clone(), replaces);
        match (after, edits.iter().find(differs)) {
            // A replica that kept less than its leader would lose messages when it took over.
            (Ok(_), Some((name, _))) if node.is_some() && self.catalog.cluster.is_some() => Err(format!(
                "{name} has to be the same on all nodes; set it as their default, with --entity-default"
            )),
            (after, _) => after.and_then(|it| self.check_topics(&it).map(|()| it)),
        }
        .map_err(MetaError::InvalidSetting)
    }

    /// Refuses defaults that are at odds with each other, or with a topic's own settings.
    fn check_topics(&self, after: &BrokerSettings) -> Result<(), String> {
        let check = |given: &GivenSettings| {
            after.check_with(given).or_else(|problem| {
                self.catalog.broker_settings.check_with(given).map_or(Ok(()), |()| Err(problem))
            })
        };
        check(&GivenSettings::new())?;
        let mut topics =
            self.catalog.topics().map(|it| &it.stored).filter(|it| !it.settings.is_empty());
        topics.try_for_each(|it| {
            check(&it.settings).map_err(|problem| format!("in topic {}, {problem}", it.name))
        })
    }

    pub(super) fn set_broker_settings(&mut self, after: BrokerSettings, updates: &mut Vec<Update>) {
        let before = Arc::clone(&self.catalog.broker_settings);
        if *before == after {
            return;
        }
        self.apply(updates.push_mut(Update::BrokerSettings { before, after: after.into() }));
        let follow = |before: &Arc<Topic>| {
            let mut stored = before.stored.clone();
            let settings =
                Settings::parse(&mut stored.settings).expect("they have been parsed before");
            let after = self.place(stored, settings, Some(before));
            (after.settings != before.settings)
                .then(|| Update::Alter { before: Arc::clone(before), after })
        };
        for update in Vec::from_iter(self.catalog.topics().filter_map(follow)) {
            self.apply(updates.push_mut(update));
        }
    }
}
