//! The whole broker, from its sockets to its disk, in the simulator.

mod age;
mod broker;
mod cache;
mod check;
mod client;
mod compaction;
mod connections;
mod crashes;
mod damage;
mod empty_batches;
mod full_disk;
mod groups;
mod idempotence;
mod latency;
mod ledger;
mod lookup;
mod read_after_write;
mod resources;
mod retention;
mod tier;
mod topics;
mod transactions;
mod transient_errors;
mod trial;
mod waiting;
mod workload;
