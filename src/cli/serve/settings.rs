//! Every setting of the broker, and how its value is written.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use crate::auth::tls;
use crate::base::cpus::parse_list;
use crate::base::limits::BACKUP_INTERVAL;
use crate::base::log_level::LogLevel;
use crate::base::units::{parse_bytes, parse_duration};
use crate::cli::endpoint::{HTTP_ADDRESS, parse_address, parse_http_address};
use crate::cli::setting::{hasty_retention, parse_retention, parse_setting};
use crate::cluster::port::PeerFiles;
use crate::io::DriverChoice;
use crate::io::bucket::Address;
use crate::kafka::Creation;
use crate::meta::{BrokerSettings, OFFSETS_RETENTION, TOPIC_DEFAULTS, TRANSACTION_TIMEOUT_LIMIT};
use crate::server::{
    Config, HttpConfig, Listener, PeerConfig, Scheme, SecurityConfig, ServerError, TierConfig,
};

/// Named, so that clap takes the list for one value.
type CpuList = Vec<usize>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
pub struct Settings {
    /// A TOML file with any of the other settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Check the settings and the files that they name, and exit without starting
    #[arg(long)]
    pub check: bool,

    /// Where topics are stored; it is created if need be
    #[arg(long, value_name = "DIR", default_value = "./keelmq-data")]
    data_dir: PathBuf,

    /// Where to accept Kafka clients, once for each listener; port 0 takes any free one. The scheme
    /// is plaintext, ssl, mtls, sasl_plaintext or sasl_ssl
    #[arg(long, value_name = "[SCHEME://]HOST:PORT", default_value = "127.0.0.1:9092")]
    #[arg(value_delimiter = ',', value_parser = parse_listen)]
    listen: Vec<(Scheme, SocketAddr)>,

    /// The address that clients are told to use, once for each listener [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_advertised)]
    advertise: Vec<(String, u16)>,

    /// Where to serve the web page, metrics and look-ups; port 0 takes any free one [default:
    /// 127.0.0.1:9644, if it is free]
    #[arg(long, value_name = "[https://]HOST:PORT", value_parser = parse_http)]
    http: Option<(bool, SocketAddr)>,

    /// A further name by which HTTP is reached, besides the advertised ones and this machine's
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = parse_host_name)]
    http_host: Vec<String>,

    /// The CPUs to run on, one shard on each, such as 0,2-3 [default: all that are allowed, up to
    /// the cgroup's quota]
    #[arg(long, value_name = "LIST", value_parser = parse_list)]
    cpus: Option<CpuList>,

    /// Memory for the whole process [default: 256MiB a shard, at most a quarter of the machine's or
    /// the cgroup's]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    memory: Option<u64>,

    /// Refuse produces while the disk has less than this free [default: 1GiB, at most 5% of the disk]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes)]
    disk_reserve: Option<u64>,

    /// The driver: uring, epoll, or auto for io_uring where it is allowed
    #[arg(long, value_name = "DRIVER", default_value = "auto")]
    io: DriverChoice,

    /// After any work, look for more this long before sleeping; trades CPU for latency
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = parse_duration)]
    busy_poll: Duration,

    /// Close a Kafka connection that has been idle this long; 0 never does
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = parse_duration)]
    connections_max_idle: Duration,
    /// Partitions of a topic whose creator names no number
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(i32).range(1..))]
    default_partitions: i32,

    /// Do not create a missing topic when a client first asks for it
    #[arg(long)]
    no_auto_create: bool,

    /// The default of a topic's setting, such as retention.ms=30d; it holds for existing topics too
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_topic_default)]
    topic_default: Vec<(String, String)>,

    /// The longest time-out that a transaction may ask for [default: 15m]
    #[arg(long, value_name = "DURATION", value_parser = |it: &str| parse_count(it, 1))]
    transaction_max_timeout: Option<String>,

    /// How long a group's offsets are kept after its last member has left [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = |it: &str| parse_count(it, 60_000))]
    offsets_retention: Option<String>,

    /// error, warn, info, debug (each refused request) or trace (each request)
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    pub log_level: LogLevel,

    /// Append the audit log to this file as JSON Lines, and leave it out of the broker's log
    #[arg(long, value_name = "FILE")]
    pub audit_log: Option<PathBuf>,

    /// How lines of the log are written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: LogFormat,

    /// The broker's certificate and then its chain, in PEM form; SIGHUP reads the TLS files again
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_key: Option<PathBuf>,

    /// The authorities that sign clients' certificates, in PEM form
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    tls_client_ca: Option<PathBuf>,

    /// A user that may do anything, whatever the ACLs say
    #[arg(long, value_name = "USER", help_heading = "Security")]
    admin: Vec<String>,

    /// At each start, give the first --admin the password that is in this file
    #[arg(long, value_name = "FILE", help_heading = "Security")]
    admin_password_file: Option<PathBuf>,

    /// Listen beyond loopback also where clients are not authenticated
    #[arg(long, help_heading = "Security")]
    allow_anonymous: bool,

    /// Be a member of a cluster, and accept the other nodes here; port 0 takes any free one
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_peer_listen, help_heading = "Cluster")]
    peer_listen: Option<SocketAddr>,
    /// The address that the other nodes are told to use [default: the one listened on]
    #[arg(long, value_name = "HOST:PORT", value_parser = parse_peer, help_heading = "Cluster")]
    peer_advertise: Option<(String, u16)>,
    /// Peer addresses at which an empty data directory asks to join; this node's own may be among them
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = parse_peer, help_heading = "Cluster")]
    join: Vec<(String, u16)>,
    /// The rack or zone of this node; a log's replicas go to different ones
    #[arg(long, value_name = "NAME", value_parser = parse_rack, help_heading = "Cluster")]
    rack: Option<String>,
    /// Rebuild a node's replicas on the others once it has been down this long; 0 never does
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_duration, help_heading = "Cluster")]
    rebuild_after: Duration,
    /// Take clients by the users and ACLs on this disk while there is no quorum, as `keelmq cluster recover` needs
    #[arg(long, help_heading = "Cluster")]
    trust_stored_access: bool,
    /// This node's certificate for its peers and then its chain, in PEM form; it has to name the advertised peer host
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    peer_tls_cert: Option<PathBuf>,
    /// That certificate's private key, in PEM form
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    peer_tls_key: Option<PathBuf>,
    /// The authorities that sign the nodes' certificates and nobody else's, in PEM form
    #[arg(long, value_name = "FILE", help_heading = "Cluster")]
    peer_tls_ca: Option<PathBuf>,

    /// Back everything up to s3://BUCKET/PREFIX or file:///DIR, and move old segments there; S3 is reached as the
    /// AWS_* variables say
    #[arg(long, value_name = "URL", help_heading = "Tiering")]
    tier: Option<Address>,

    /// Without AWS_ACCESS_KEY_ID, ask the cloud's metadata service for credentials
    #[arg(long, help_heading = "Tiering")]
    tier_instance_credentials: bool,

    /// All that has been acknowledged is in the bucket within this time [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval, help_heading = "Tiering")]
    tier_interval: Option<Duration>,

    /// First fill the empty data directory with all that the tier has
    #[arg(long, help_heading = "Tiering")]
    restore: bool,
}

impl Settings {
    pub fn warning(&self) -> Option<String> {
        hasty_retention(self.topic_default.iter().rev().map(|(name, value)| (name, value)))
    }

    /// Refuses a setting that lacks another. They may come from different sources, so clap cannot.
    pub fn into_config(self) -> Result<Config, ServerError> {
        let has_tls = self.tls_cert.is_some();
        let (has_peers, has_peer_tls) = (self.peer_listen.is_some(), self.peer_tls_cert.is_some());
        let needs = [
            (
                self.tier_instance_credentials,
                self.tier.is_some(),
                "tier-instance-credentials",
                "tier",
            ),
            (self.tier_interval.is_some(), self.tier.is_some(), "tier-interval", "tier"),
            (self.restore, self.tier.is_some(), "restore", "tier"),
            (self.peer_advertise.is_some(), has_peers, "peer-advertise", "peer-listen"),
            (!self.join.is_empty(), has_peers, "join", "peer-listen"),
            (self.rack.is_some(), has_peers, "rack", "peer-listen"),
            (has_peer_tls, has_peers, "peer-tls-cert", "peer-listen"),
            (has_peer_tls, self.peer_tls_key.is_some(), "peer-tls-cert", "peer-tls-key"),
            (has_peer_tls, self.peer_tls_ca.is_some(), "peer-tls-cert", "peer-tls-ca"),
            (self.peer_tls_key.is_some(), has_peer_tls, "peer-tls-key", "peer-tls-cert"),
            (self.peer_tls_ca.is_some(), has_peer_tls, "peer-tls-ca", "peer-tls-cert"),
            (has_tls, self.tls_key.is_some(), "tls-cert", "tls-key"),
            (self.tls_key.is_some(), has_tls, "tls-key", "tls-cert"),
            (self.tls_client_ca.is_some(), has_tls, "tls-client-ca", "tls-cert"),
            (
                self.admin_password_file.is_some(),
                !self.admin.is_empty(),
                "admin-password-file",
                "admin",
            ),
        ];
        if let Some((.., given, missing)) =
            needs.iter().find(|(is_set, is_met, ..)| *is_set && !is_met)
        {
            return Err(ServerError::Config(format!("--{given} needs --{missing}")));
        }
        let peer_files = self.peer_tls_cert.zip(self.peer_tls_key).zip(self.peer_tls_ca);
        let peers = self.peer_listen.map(|address| PeerConfig {
            address,
            advertise: self.peer_advertise,
            join: self.join,
            rack: self.rack,
            trusts_stored_access: self.trust_stored_access,
            rebuild_after: Some(self.rebuild_after).filter(|it| !it.is_zero()),
            tls: peer_files.map(|((certificate, key), ca)| PeerFiles {
                certificate,
                key,
                ca,
                client_ca: self.tls_client_ca.clone(),
            }),
        });
        let (listeners, addresses) = (self.listen.len(), self.advertise.len());
        if addresses != 0 && addresses != listeners {
            return Err(ServerError::Config(format!(
                "there are {listeners} listener(s) and {addresses} advertised address(es); give one --advertise for each --listen, in the same order"
            )));
        }
        let mut advertised = self.advertise.into_iter();
        let listener =
            |(scheme, address)| Listener { scheme, address, advertise: advertised.next() };
        let (is_https, address) =
            self.http.unwrap_or_else(|| (false, HTTP_ADDRESS.parse().expect("it is an address")));
        let others = [
            (TRANSACTION_TIMEOUT_LIMIT, self.transaction_max_timeout),
            (OFFSETS_RETENTION, self.offsets_retention),
        ];
        let others = others.into_iter().filter_map(|(name, value)| Some((name.into(), value?)));
        Ok(Config {
            settings: self.topic_default.into_iter().chain(others).collect(),
            data_dir: self.data_dir,
            peers,
            listeners: self.listen.into_iter().map(listener).collect(),
            http: HttpConfig {
                address,
                is_https,
                is_required: self.http.is_some(),
                hosts: self.http_host,
            },
            cpus: self.cpus,
            memory_bytes: self.memory,
            disk_reserve_bytes: self.disk_reserve,
            io: self.io,
            busy_poll: self.busy_poll,
            connections_max_idle: Some(self.connections_max_idle).filter(|it| !it.is_zero()),
            creation: Creation {
                default_partitions: self.default_partitions,
                is_automatic: !self.no_auto_create,
            },
            security: SecurityConfig {
                tls: self.tls_cert.zip(self.tls_key).map(|(certificate, key)| tls::Files {
                    certificate,
                    key,
                    client_ca: self.tls_client_ca,
                }),
                admins: self.admin,
                admin_password_file: self.admin_password_file,
                allows_anonymous: self.allow_anonymous,
            },
            tier: self.tier.map(|address| TierConfig {
                address,
                uses_instance_credentials: self.tier_instance_credentials,
                restores: self.restore,
                interval: self.tier_interval.unwrap_or(BACKUP_INTERVAL),
            }),
        })
    }
}

fn parse_listen(text: &str) -> Result<(Scheme, SocketAddr), String> {
    let (scheme, address) = text.trim().split_once("://").unwrap_or(("plaintext", text.trim()));
    Ok((scheme.parse()?, resolve(&parse_address(address)?)?))
}

/// There is no usual port for peers, so one has to be given.
fn with_peer_port(text: &str) -> Result<&str, String> {
    let has_port =
        text.rsplit_once(':').is_some_and(|(host, _)| !host.contains(':') || host.ends_with(']'));
    has_port.then_some(text).ok_or_else(|| "give a host and a port, such as 10.0.0.1:9093".into())
}

fn parse_peer_listen(text: &str) -> Result<SocketAddr, String> {
    resolve(&parse_address(with_peer_port(text.trim())?)?)
}

fn parse_peer(text: &str) -> Result<(String, u16), String> {
    let (host, port) = parse_advertised(with_peer_port(text.trim())?)?;
    let is_plain = host.bytes().all(|it| it.is_ascii_graphic());
    is_plain
        .then(|| (host.to_lowercase(), port))
        .ok_or_else(|| "the host's name has to be in ASCII".into())
}

fn parse_rack(text: &str) -> Result<String, &'static str> {
    let is_valid = |it: &&str| (1..=255).contains(&it.len()) && !it.contains(char::is_control);
    Some(text.trim()).filter(is_valid).map(String::from).ok_or("a rack's name has 1 to 255 bytes")
}

/// With whether it is HTTPS.
fn parse_http(text: &str) -> Result<(bool, SocketAddr), String> {
    let text = text.trim().to_lowercase();
    let secure = text.strip_prefix("https://");
    Ok((secure.is_some(), resolve(&parse_http_address(secure.unwrap_or(&text))?)?))
}

fn resolve(address: &str) -> Result<SocketAddr, String> {
    let mut addresses = address.to_socket_addrs().map_err(|error| error.to_string())?;
    addresses.next().ok_or_else(|| "the host has no address".into())
}

fn parse_host_name(text: &str) -> Result<String, &'static str> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
    let name = Some(text.trim()).filter(|name| !name.is_empty() && name.chars().all(is_legal));
    name.map(str::to_lowercase).ok_or("give a host's name, without a scheme or a port")
}

fn parse_advertised(text: &str) -> Result<(String, u16), String> {
    const MAX_HOST_BYTES: usize = 255;
    let address = parse_address(text.trim())?;
    let (host, port) = address.rsplit_once(':').expect("it has been given a port");
    let host = host.trim_matches(['[', ']']);
    // Resolvers take "0" and "0.0" for 0.0.0.0 too.
    let is_nowhere = host.chars().all(|c| "0.".contains(c))
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_unspecified());
    let port =
        port.parse().ok().filter(|&port| port != 0 && host.len() <= MAX_HOST_BYTES && !is_nowhere);
    port.map(|port| (host.into(), port))
        .ok_or_else(|| "give a host and a port that can be connected to".into())
}

/// Gives the name of the broker's setting, which may also be the one that is typed.
fn parse_topic_default(text: &str) -> Result<(String, String), String> {
    let (given, mut value) = parse_setting(text)?;
    let given = given.to_lowercase();
    let Some(&(name, _)) = TOPIC_DEFAULTS.iter().find(|it| it.0 == given || it.1 == given) else {
        let names =
            TOPIC_DEFAULTS.iter().filter(|it| BrokerSettings::has_effect(it.0)).map(|it| it.1);
        return Err(format!(
            "{given} has no default that can be set, and other keys go above [topic-default]; these have: {}",
            Vec::from_iter(names).join(", ")
        ));
    };
    BrokerSettings::check(name, &mut value).map_err(|it| it.replacen(name, &given, 1))?;
    Ok((name.into(), value))
}

/// A duration in the unit of Kafka's setting, rounded up.
fn parse_count(text: &str, unit_ms: u128) -> Result<String, String> {
    let count = i32::try_from(parse_retention(text)?.as_millis().div_ceil(unit_ms))
        .ok()
        .filter(|&it| it > 0);
    let most_days = i32::MAX as u128 * unit_ms / 86_400_000;
    count
        .map(|it| it.to_string())
        .ok_or_else(|| format!("it must be more than 0, and at most {most_days}d"))
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(86_400);
    Some(parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("it must be from a second to a day".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_every_address_can_be_advertised() {
        for text in ["0.0.0.0:1", "0:1", "[::]:1", "::", "[::ffff:0.0.0.0]:1", "host:0"] {
            assert!(parse_advertised(text).is_err(), "{text}");
        }
        assert_eq!(parse_advertised(" [::1]:5"), Ok(("::1".into(), 5)));
    }
}
