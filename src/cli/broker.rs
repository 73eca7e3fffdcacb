//! The options by which every client command reaches a broker.

use std::net::Ipv6Addr;
use std::time::Duration;

use crate::base::units::parse_duration;
use crate::client::{ClientError, Cluster};

const KAFKA_PORT: u16 = 9092;
const HTTP_PORT: u16 = 9644;
pub const HTTP_ADDRESS: &str = "127.0.0.1:9644";
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerArgs {
    /// Any one broker of the cluster
    #[arg(short, long, global = true, value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    #[arg(value_parser = parse_address)]
    broker: String,

    /// How long to wait for an answer, and to keep trying after a passing failure
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,
}

impl BrokerArgs {
    pub fn connect(&self) -> Result<Cluster, ClientError> {
        Cluster::connect(&self.broker, self.timeout)
    }
}

/// Gives `HOST:PORT`, adding Kafka's usual port to a bare host.
pub fn parse_address(text: &str) -> Result<String, &'static str> {
    with_port(text, KAFKA_PORT)
}

/// The same for HTTP. It also takes the URL that the broker logs.
pub fn parse_http_address(text: &str) -> Result<String, &'static str> {
    with_port(text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/'), HTTP_PORT)
}

fn with_port(text: &str, usual_port: u16) -> Result<String, &'static str> {
    if text.contains([',', '/', ' '])
        || text.is_empty()
        || text.starts_with(':') && !text.starts_with("::")
    {
        return Err("give one broker, as HOST:PORT");
    }
    if let Ok(host) = text.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>() {
        return Ok(format!("[{host}]:{usual_port}"));
    }
    match text.rsplit_once(':') {
        None => Ok(format!("{text}:{usual_port}")),
        Some((_, port)) if port.parse::<u16>().is_ok() => Ok(text.to_owned()),
        Some(_) => Err("the port must be a number up to 65535"),
    }
}

pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let in_range = |timeout: &Duration| (Duration::from_millis(1)..=MAX_TIMEOUT).contains(timeout);
    Some(parse_duration(text)?).filter(in_range).ok_or("it must be from 1ms to 24h".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_the_usual_port_only_if_it_has_none() {
        for (given, meant) in [
            ("localhost", "localhost:9092"),
            ("localhost:1", "localhost:1"),
            ("::1", "[::1]:9092"),
            ("[::1]", "[::1]:9092"),
            ("[::1]:1", "[::1]:1"),
        ] {
            assert_eq!(parse_address(given).as_deref(), Ok(meant));
        }
        assert_eq!(parse_http_address("http://localhost/").as_deref(), Ok("localhost:9644"));
        for bad in ["", ":9092", "a:1,b:2", "kafka://a:1", "a:70000", "a:"] {
            assert!(parse_address(bad).is_err(), "{bad}");
        }
    }
}
