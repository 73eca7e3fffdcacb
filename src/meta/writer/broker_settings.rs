//! Changes the broker's settings, and with them every topic that takes a default from them.

use std::sync::Arc;

use super::Writer;
use crate::base::ids::NodeId;
use crate::meta::{BrokerSettings, Edit, MetaError, Settings, Topic, Update};

impl Writer {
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
            (after, _) => after,
        }
        .map_err(MetaError::InvalidSetting)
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
