//! Topics: what exists, how it is set up, and which shard has each log. The users and the ACLs are
//! kept with them. No I/O happens here.
//!
//! One [`Writer`] decides on [`Command`]s and says what to persist. Every shard reads its own
//! [`Catalog`] of immutable [`Topic`]s, which it updates from what the writer publishes.

mod catalog;
mod cluster;
mod command;
mod orphans;
mod overview;
mod recovery;
mod settings;
mod share_groups;
mod topic;
mod writer;

pub use crate::base::ids::Route;
pub use catalog::{Catalog, Internal, Update};
pub use cluster::ClusterView;
pub use command::{
    Alteration, Command, GroupCommand, MetaError, NewTopic, Summary, check_name, is_reserved,
};
pub use orphans::OrphanTimer;
pub use overview::Overview;
pub use recovery::{Fate, RecoveryPlan};
pub use settings::broker::{
    BrokerSettings, Level, OFFSETS_RETENTION, TOPIC_DEFAULTS, TRANSACTION_TIMEOUT_LIMIT,
};
pub use settings::described::{Described, Source};
pub use settings::share::{
    DEAD_LETTER_TOPIC, OffsetReset, SHARE_SETTINGS, ShareSettings, WITHOUT_EFFECT,
};
pub use settings::{Edit, FIXED, Kind, NO_EFFECT, SETTINGS, Settings, TAKES_DEAD_LETTERS};
pub use share_groups::ShareGroup;
pub use topic::Topic;
pub use writer::{
    DEFAULT_REPLICAS, Extent, NodeCommand, NodeError, Observed, Operation, Persist, Planned, Room,
    Writer,
};
