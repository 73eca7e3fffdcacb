//! Whether the broker is starting, serving or stopping, as HTTP reports it.

use std::sync::{Arc, Mutex, OnceLock};

use super::AdminChannel;

#[derive(Clone, Default)]
pub enum Phase {
    #[default]
    Starting,
    Serving(AdminChannel),
    Stopping,
}

/// Tells the HTTP front end what the broker is doing.
#[derive(Clone, Default)]
pub struct Status {
    phase: Arc<Mutex<Phase>>,
    /// The cluster's id, and the addresses for Kafka's clients.
    identity: Arc<OnceLock<(String, Vec<String>)>>,
}

impl Status {
    /// A broker that is stopping stays so.
    pub fn set(&self, next: Phase) {
        let mut phase = self.phase.lock().expect("no holder panics");
        if !matches!(*phase, Phase::Stopping) {
            *phase = next;
        }
    }

    /// Call it before the broker serves.
    pub fn identify(&self, cluster_id: String, addresses: Vec<String>) {
        self.identity.get_or_init(|| (cluster_id, addresses));
    }

    pub fn cluster_id(&self) -> Option<&String> {
        self.identity.get().map(|it| &it.0)
    }

    pub fn addresses(&self) -> &[String] {
        self.identity.get().map_or(&[], |it| &it.1)
    }

    pub fn get(&self) -> Phase {
        self.phase.lock().expect("no holder panics").clone()
    }
}
