//! The flags. One of them, or a directory, says what to do, so that no directory's name is taken
//! for a subcommand.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, value_parser};

use super::mix::Mix;
use super::values::{parse_headroom, parse_link, parse_rate, parse_space, parse_time};
use crate::base::units::{parse_bytes, parse_duration};
use crate::cli::endpoint::{Endpoint, parse_broker};
use crate::cli::security::SecurityArgs;

/// Every node takes its own memory, so a slip of the finger must not start hundreds.
const MOST_NODES: i64 = 15;
const NO_BROKER: [&str; 4] = ["listen", "peer", "compare", "sizing"];
const NO_SIZING: [&str; 5] = ["dir", "broker", "listen", "peer", "compare"];
const USAGE: &str = "keelmq capacity [OPTIONS] <DIR>
       keelmq capacity [OPTIONS] --broker <HOST:PORT>
       keelmq capacity [OPTIONS] --listen <IP:PORT> | --peer <HOST:PORT>
       keelmq capacity [OPTIONS] --compare <REPORT>...
       keelmq capacity [OPTIONS] --sizing <REPORT>... --rate <N> | --check <REPORT>";

#[derive(clap::Args)]
#[command(override_usage = USAGE)]
#[command(group = ArgGroup::new("job").required(true).args(["dir", "broker"]).args(NO_BROKER))]
#[command(group = ArgGroup::new("question").args(["rate", "check"]))]
pub struct Args {
    /// A directory on the disk to be tested; only scratch files of the test's own are touched
    pub dir: Option<PathBuf>,

    /// The most that 99% of acknowledgements may take
    #[arg(long, value_name = "DURATION", default_value = "10ms", help_heading = "Goal")]
    #[arg(value_parser = |text: &str| parse_time(text, "1us"), conflicts_with_all = NO_BROKER)]
    pub p99: Duration,
    /// Exit with status 1 unless the server carries this many messages a second
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Goal")]
    #[arg(conflicts_with_all = NO_BROKER)]
    pub require_rate: Option<u64>,
    /// After the search, hold the required rate or 80% of the highest this long, and plot the drift
    #[arg(long, value_name = "DURATION", help_heading = "Goal")]
    #[arg(value_parser = |text: &str| parse_time(text, "10ms"), conflicts_with_all = NO_BROKER)]
    pub duration: Option<Duration>,

    /// The counts of shards to search with, such as 1,4,8 [default: 1, and half of the CPUs]; with
    /// --broker, how many each node has [default: 8]
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', help_heading = "Load")]
    #[arg(conflicts_with_all = NO_BROKER)]
    pub shards: Vec<usize>,
    /// How long each rate, or each direction of a network, is measured; each probe of the disk takes half of it
    #[arg(long, value_name = "DURATION", default_value = "1.5s", help_heading = "Load")]
    #[arg(value_parser = |text: &str| parse_time(text, "10ms"))]
    #[arg(conflicts_with_all = ["listen", "compare", "sizing"])]
    pub trial: Duration,
    /// The most disk space to use at once, over all replicas [default: 32GiB of messages, at most
    /// half of what is free; with --broker, 8GiB of messages; either beside any backlog and the brokers' own files]
    #[arg(long, value_name = "SIZE", value_parser = parse_bytes, help_heading = "Load")]
    #[arg(conflicts_with_all = NO_BROKER)]
    pub space: Option<u64>,

    #[command(flatten)]
    pub mix: Mix,

    /// Load this running cluster or broker to its limit, in topics of the test's own
    #[arg(short, long, value_name = "HOST:PORT", value_parser = parse_broker)]
    #[arg(help_heading = "Cluster")]
    pub broker: Option<Endpoint>,
    /// Its processes, if all are on this machine, to measure their CPU time
    #[arg(long, value_name = "PID,...", value_delimiter = ',', help_heading = "Cluster")]
    #[arg(conflicts_with = "dir", conflicts_with_all = NO_BROKER)]
    pub broker_pid: Vec<u32>,
    /// Start a cluster of this many nodes on loopback, all on the same CPUs and under DIR
    #[arg(long, value_name = "N", default_value = "1", help_heading = "Cluster")]
    #[arg(value_parser = value_parser!(u16).range(1..=MOST_NODES))]
    #[arg(conflicts_with = "broker", conflicts_with_all = NO_BROKER)]
    pub nodes: u16,
    /// Copies of each message [default: 3, or one on each node if there are fewer]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=MOST_NODES))]
    #[arg(conflicts_with_all = ["listen", "peer", "compare", "check"], help_heading = "Cluster")]
    pub replicas: Option<u16>,
    /// Search again with one node down; with --broker it waits for you to stop one
    #[arg(long, conflicts_with_all = NO_BROKER, help_heading = "Cluster")]
    pub node_down: bool,
    /// How long to wait for a node to be stopped, or to listen
    #[arg(long, value_name = "DURATION", default_value = "10m", help_heading = "Cluster")]
    #[arg(value_parser = |text: &str| parse_time(text, "10ms"))]
    #[arg(conflicts_with_all = ["dir", "peer", "compare", "sizing"])]
    pub wait: Duration,

    /// Serve one test of the network at this address, to anybody who reaches it, and exit
    #[arg(long, value_name = "IP:PORT", help_heading = "Network")]
    #[arg(conflicts_with_all = ["json", "html"])]
    pub listen: Option<SocketAddr>,
    /// Measure bandwidth and round trips to the --listen at this address
    #[arg(long, value_name = "HOST:PORT", help_heading = "Network")]
    pub peer: Option<String>,

    /// Compare reports saved with --json, or directories of them, and name the outliers
    #[arg(long, value_name = "REPORT", num_args = 1.., help_heading = "Saved reports")]
    pub compare: Vec<PathBuf>,
    /// Say how many nodes like those of these reports a load needs; its mix is the first report's,
    /// unless it is given
    #[arg(long, value_name = "REPORT", num_args = 1.., help_heading = "Saved reports")]
    #[arg(requires = "question")]
    pub sizing: Vec<PathBuf>,

    /// The messages a second to size for
    #[arg(long, value_name = "N", value_parser = parse_rate, help_heading = "Sizing")]
    #[arg(conflicts_with_all = NO_SIZING)]
    pub rate: Option<u64>,
    /// How long they are kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = parse_duration)]
    #[arg(conflicts_with = "check", conflicts_with_all = NO_SIZING, help_heading = "Sizing")]
    pub retention: Duration,
    /// The part of each resource to leave unused
    #[arg(long, value_name = "PERCENT", default_value = "30", value_parser = parse_headroom)]
    #[arg(conflicts_with_all = NO_SIZING, help_heading = "Sizing")]
    pub headroom: f64,
    /// Each node's disk space [default: that of the tested file system]
    #[arg(long, value_name = "SIZE", value_parser = parse_space, help_heading = "Sizing")]
    #[arg(conflicts_with = "check", conflicts_with_all = NO_SIZING)]
    pub disk_size: Option<u64>,
    /// Each node's bandwidth each way, such as 10Gbit [default: that in a report of --peer]
    #[arg(long, value_name = "SPEED", value_parser = parse_link, help_heading = "Sizing")]
    #[arg(conflicts_with_all = NO_SIZING)]
    pub network: Option<f64>,
    /// Predict the run in this other report instead, and exit with status 1 unless it bears that out
    #[arg(long, value_name = "REPORT", conflicts_with_all = NO_SIZING, help_heading = "Sizing")]
    pub check: Option<PathBuf>,

    /// Print the report as JSON, with every probe and trial
    #[arg(long, help_heading = "Output")]
    pub json: bool,
    /// Also write the report as a web page, with plots
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,

    #[command(flatten)]
    pub security: SecurityArgs,
}
