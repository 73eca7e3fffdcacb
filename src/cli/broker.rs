//! The options by which every client command reaches a broker.

use std::error::Error;
use std::time::Duration;

use super::endpoint::{BROKER_VARIABLE, Endpoint, KAFKA_ADDRESS, parse_broker, parse_timeout};
use super::security::SecurityArgs;
use super::variable;
use crate::client::{Cluster, Connection};

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerArgs {
    /// Any one broker of the cluster
    #[arg(short, long, global = true, value_name = "HOST:PORT", default_value = KAFKA_ADDRESS)]
    #[arg(value_parser = parse_broker, env = variable(BROKER_VARIABLE), hide_env_values = true)]
    broker: Endpoint,

    /// How long to wait for an answer, and to keep trying after a passing failure
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    security: SecurityArgs,
}

impl BrokerArgs {
    pub fn connect(&self) -> Result<Cluster, Box<dyn Error>> {
        let security = self.security.resolve(&self.broker)?;
        Ok(Cluster::connect(&self.broker.address, &security, self.timeout)?)
    }

    /// To that one broker, which need not know of any leader.
    pub fn connect_to_one(&self) -> Result<Connection, Box<dyn Error>> {
        let security = self.security.resolve(&self.broker)?;
        Ok(Connection::connect(&self.broker.address, &security, self.timeout)?)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}
