//! What every layer shares: identities, positions, time, units and memory budgets.

#[cfg(feature = "server")]
pub mod audit;
pub mod budget;
pub mod cpus;
pub mod ids;
#[cfg(feature = "server")]
pub mod json;
pub mod leadership;
pub mod limits;
#[cfg(feature = "server")]
pub mod log_level;
pub mod message_id;
pub mod numbers;
#[cfg(test)]
pub mod planted;
pub mod position;
pub mod stages;
pub mod tally;
#[cfg(feature = "server")]
pub mod text_file;
pub mod time;
pub mod typed;
pub mod units;
pub mod work;
