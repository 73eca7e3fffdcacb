//! Work queues: what each share group has delivered and finished in each partition that this shard leads.

mod delays;
mod partition;
#[cfg(test)]
mod tests;
mod window;

pub use partition::{AckError, Acquired, Answer, Counts, Rules, SharePartition};
pub use window::Holder;
