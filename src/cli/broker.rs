//! The options by which every client command reaches a broker.

use std::error::Error;
use std::time::Duration;

use super::endpoint::{
    BROKER_VARIABLE, Endpoint, Endpoints, KAFKA_ADDRESS, parse_brokers, parse_timeout,
};
use super::security::SecurityArgs;
use super::variable;
use crate::client::{ClientError, Cluster, Connection, Security};

const QUICK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerArgs {
    /// Any broker of the cluster; of a list with commas, the first that answers
    #[arg(short, long, global = true, value_name = "HOST:PORT", default_value = KAFKA_ADDRESS)]
    #[arg(alias = "bootstrap-server")]
    #[arg(value_parser = parse_brokers, env = variable(BROKER_VARIABLE), hide_env_values = true)]
    broker: Endpoints,

    /// How long to wait for an answer, and to keep trying after a passing failure
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    security: SecurityArgs,
}

impl BrokerArgs {
    pub fn connect(&self) -> Result<Cluster, Box<dyn Error>> {
        self.connect_by(Cluster::connect)
    }

    /// To one of those brokers, which need not know of any leader.
    pub fn connect_to_one(&self) -> Result<Connection, Box<dyn Error>> {
        self.connect_by(Connection::connect)
    }

    fn connect_by<T>(
        &self,
        connect: fn(&str, &Security, Duration) -> Result<T, ClientError>,
    ) -> Result<T, Box<dyn Error>> {
        // A password is asked for only once.
        let (security, mut failures) = (self.security.resolve(&self.broker[0])?, Vec::new());
        // One that hangs would take the whole time-out, so those that answer at once go first.
        let is_quick = |it: &Endpoint| {
            Connection::connect(&it.address, &security, QUICK)
                .map_or_else(|it| it.is_rejection(), |_| true)
        };
        let first =
            self.broker.iter().position(|it| self.broker.len() == 1 || is_quick(it)).unwrap_or(0);
        for endpoint in self.broker[first..].iter().chain(&self.broker[..first]) {
            match connect(&endpoint.address, &security, self.timeout) {
                Ok(connected) => return Ok(connected),
                Err(error) if error.is_rejection() => return Err(error.into()),
                Err(error) => failures.push(error.to_string()),
            }
        }
        Err(failures.join(". Also, ").into())
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}
