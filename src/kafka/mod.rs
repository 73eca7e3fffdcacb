//! The Kafka wire protocol.

mod wire;
