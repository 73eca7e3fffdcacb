//! What several of the `topic` commands say about a topic.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Serialize;

use crate::client::{Setting, Topic};

#[derive(Serialize)]
pub struct Summary<'a> {
    pub(super) topic: &'a str,
    /// Spelled as Kafka's tools spell it.
    pub(super) id: Option<String>,
    pub(super) partition_count: usize,
}

impl<'a> Summary<'a> {
    pub fn new(topic: &'a Topic) -> Self {
        Self {
            topic: &topic.name,
            id: (!topic.id.is_nil()).then(|| URL_SAFE_NO_PAD.encode(topic.id)),
            partition_count: topic.leaders.len(),
        }
    }
}

pub fn no_effect_note<'a>(settings: impl Iterator<Item = &'a Setting>) -> Option<String> {
    let names = Vec::from_iter(settings.filter(|it| !it.has_effect).map(|it| it.name.as_str()));
    (!names.is_empty()).then(|| format!("Without effect here: {}.", names.join(", ")))
}
