//! A Kafka client for the command line and the load generator.
