//! `keelmq serve`: runs the broker in the foreground, logging to standard error.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::Outcome;
use super::broker::{HTTP_ADDRESS, parse_address, parse_http_address};
use crate::base::cpus::parse_list;
use crate::base::units::{parse_bytes, parse_duration};
use crate::io::bucket::Address;
use crate::kafka::Creation;
use crate::server::{self, Config, TierConfig};

/// Named, so that clap takes the list for one value.
type CpuList = Vec<usize>;

#[derive(clap::Args)]
pub struct Args {
    /// Where topics are stored; it is created if need be
    #[arg(long, value_name = "DIR", default_value = "./keelmq-data")]
    data_dir: PathBuf,

    /// Where to accept Kafka clients; port 0 takes any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:9092", value_parser = parse_listen)]
    listen: SocketAddr,

    /// The address that clients are told to use [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_advertised)]
    advertise: Option<(String, u16)>,

    /// Where to serve HTTP, for `keelmq find`; port 0 takes any free one [default: 127.0.0.1:9644, if it is free]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_http)]
    http: Option<SocketAddr>,

    /// The CPUs to run on, one shard on each, such as 0,2-3 [default: all that are allowed]
    #[arg(long, value_name = "LIST", value_parser = parse_list)]
    cpus: Option<CpuList>,

    /// Memory for the whole process [default: 256MiB a shard, at most a quarter of the machine's or the cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory: Option<u64>,

    /// Refuse produces while the disk has less than this free [default: 1GiB, at most 5% of the disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    disk_reserve: Option<u64>,

    /// After any work, look for more this long before sleeping; trades CPU for latency
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration)]
    busy_poll: Duration,

    /// Partitions of a topic whose creator names no number
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(i32).range(1..))]
    default_partitions: i32,

    /// Do not create a missing topic when a client first asks for it
    #[arg(long)]
    no_auto_create: bool,

    /// Listen beyond loopback, although clients are not authenticated
    #[arg(long)]
    allow_anonymous: bool,
    /// Move old segments and key indexes to s3://BUCKET/PREFIX or file:///DIR; S3 is reached as the AWS_* variables say
    #[arg(long, value_name = "URL")]
    tier: Option<Address>,
    /// Without AWS_ACCESS_KEY_ID, ask the cloud's metadata service for credentials
    #[arg(long, requires = "tier")]
    tier_instance_credentials: bool,
    /// First fill the empty data directory with the topics that the tier has
    #[arg(long, requires = "tier")]
    restore: bool,
}

pub fn run(args: Args) -> Outcome {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        // Libraries tell of each retry, and the broker tells of what comes of them.
        .with(Targets::new().with_target("keelmq", tracing::Level::INFO))
        .init();
    let Args {
        data_dir,
        listen,
        advertise,
        http,
        cpus,
        memory: memory_bytes,
        disk_reserve: disk_reserve_bytes,
        allow_anonymous,
        busy_poll,
        default_partitions,
        no_auto_create,
        tier,
        tier_instance_credentials,
        restore,
    } = args;
    Ok(server::serve(&Config {
        data_dir,
        listen,
        advertise,
        http: http.map_or_else(|| HTTP_ADDRESS.parse(), Ok)?,
        is_http_required: http.is_some(),
        cpus,
        memory_bytes,
        disk_reserve_bytes,
        allow_anonymous,
        busy_poll,
        creation: Creation { default_partitions, is_automatic: !no_auto_create },
        tier: tier.map(|address| TierConfig {
            address,
            uses_instance_credentials: tier_instance_credentials,
            restores: restore,
        }),
    })?)
}

fn parse_listen(text: &str) -> Result<SocketAddr, String> {
    resolve(&parse_address(text)?)
}

fn parse_http(text: &str) -> Result<SocketAddr, String> {
    resolve(&parse_http_address(text)?)
}

fn resolve(address: &str) -> Result<SocketAddr, String> {
    let mut addresses = address.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.next().ok_or_else(|| "the host has no address".into())
}

fn parse_advertised(text: &str) -> Result<(String, u16), String> {
    const MAX_HOST_BYTES: usize = 255;
    let address = parse_address(text)?;
    let (host, port) = address.rsplit_once(':').expect("it has been given a port");
    let host = host.trim_matches(['[', ']']);
    let is_usable =
        host.len() <= MAX_HOST_BYTES && !host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
    let port = port.parse().ok().filter(|&port| port != 0 && is_usable);
    port.map(|port| (host.into(), port))
        .ok_or_else(|| "give a host and a port that clients can connect to".into())
}
