//! The Kafka wire protocol.

pub mod wire;
