//! Parses a broker's address and the time-out for reaching it.

use std::net::Ipv6Addr;
use std::time::Duration;

use crate::base::units::parse_duration;

const KAFKA_PORT: u16 = 9092;
const HTTP_PORT: u16 = 9644;
pub const KAFKA_ADDRESS: &str = "127.0.0.1:9092";
pub const HTTP_ADDRESS: &str = "127.0.0.1:9644";
pub const BROKER_VARIABLE: &str = "KEELMQ_BROKER";
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// Where a client connects to.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    /// `HOST:PORT`.
    pub address: String,
    /// What its scheme says, if it has one. That overrides the options.
    pub is_tls: Option<bool>,
}

/// Takes an address alone, or after a scheme of `serve --listen`.
pub fn parse_broker(text: &str) -> Result<Endpoint, String> {
    endpoint(text, &["plaintext", "sasl_plaintext"], &["ssl", "mtls", "sasl_ssl"], KAFKA_PORT)
}

/// Named, so that clap takes the list for one value.
pub type Endpoints = Vec<Endpoint>;

/// A list with commas, as in `bootstrap.servers`.
pub fn parse_brokers(text: &str) -> Result<Endpoints, String> {
    let all: Endpoints =
        text.split(',').map(|it| parse_broker(it.trim())).collect::<Result<_, _>>()?;
    match all.iter().all(|it| it.is_tls.is_none_or(|_| it.is_tls == all[0].is_tls)) {
        true => Ok(all),
        false => Err("the first broker's scheme holds for all, and another differs".into()),
    }
}

pub fn parse_http_endpoint(text: &str) -> Result<Endpoint, String> {
    endpoint(text.trim_end_matches('/'), &["http"], &["https"], HTTP_PORT)
}

fn endpoint(text: &str, plain: &[&str], tls: &[&str], usual_port: u16) -> Result<Endpoint, String> {
    if text.contains('@') {
        return Err("an address holds no user or password; give --user".into());
    }
    let (is_tls, address) = match text.split_once("://") {
        None => (None, text),
        Some((scheme, address)) => match scheme.to_lowercase().as_str() {
            scheme if plain.contains(&scheme) => (Some(false), address),
            scheme if tls.contains(&scheme) => (Some(true), address),
            _ => return Err(format!("the schemes are {}", [plain, tls].concat().join(", "))),
        },
    };
    Ok(Endpoint { address: with_port(address, usual_port)?, is_tls })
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
    fn a_scheme_says_whether_there_is_tls() {
        let endpoint = |address: &str, is_tls| Ok(Endpoint { address: address.into(), is_tls });
        assert_eq!(parse_broker("a"), endpoint("a:9092", None));
        assert_eq!(parse_broker("SASL_SSL://a:1"), endpoint("a:1", Some(true)));
        assert_eq!(parse_broker("sasl_plaintext://[::1]"), endpoint("[::1]:9092", Some(false)));
        assert_eq!(parse_http_endpoint("https://a/"), endpoint("a:9644", Some(true)));
        for bad in ["https://a", "ssl://", "ann:secret@a:1"] {
            assert!(parse_broker(bad).is_err(), "{bad}");
        }
    }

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
