//! The whole broker, from its sockets to its disk, in the simulator.

mod broker;
mod client;
mod connections;
mod crashes;
mod damage;
mod resources;
mod topics;
mod workload;
