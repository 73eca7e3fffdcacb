//! `keelmq cluster`: founds a cluster, runs one on this machine, reports on one, and moves its replicas.

mod local;
mod moves;
mod recover;
mod status;

use std::path::PathBuf;

use super::{Outcome, text};
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Mark a stopped data directory, new or a single node's, as the founder of a cluster
    Init {
        /// The data directory; it is created if need be
        #[arg(long, value_name = "DIR", default_value = "./keelmq-data")]
        data_dir: PathBuf,
    },
    /// Run a cluster on loopback, to try things; Ctrl-C stops it
    Local(local::Args),
    /// Show the nodes, and the partitions that lack a leader or in-sync replicas
    Status(status::Args),
    /// Move a node's replicas to the others, and give it no more
    Drain {
        #[command(flatten)]
        node: moves::Leaving,
        /// Let the node have replicas again
        #[arg(long, conflicts_with = "allow_fewer_replicas")]
        cancel: bool,
        #[command(flatten)]
        options: moves::Args,
    },
    /// Drain a node, and then take it out of the cluster for good
    Remove {
        #[command(flatten)]
        node: moves::Leaving,
        #[command(flatten)]
        options: moves::Args,
    },
    /// Wait until the replicas are spread evenly, and move those that clients have placed too
    Rebalance(moves::Args),
    /// Go on without the nodes that are down, after a majority is lost for good; it says what is lost, and asks
    Recover(recover::Args),
    #[command(name = local::TETHER, hide = true)]
    Tether(local::Tether),
}

pub fn run(Args { action }: Args) -> Outcome {
    match action {
        Action::Init { data_dir } => {
            server::found_cluster(&data_dir)?;
            let next = "start it with `keelmq serve --peer-listen HOST:PORT`, and any settings that it has had";
            text::report(|out| writeln!(out, "{data_dir:?} founds a cluster; {next}"))
        }
        Action::Local(args) => local::run(args),
        Action::Status(args) => status::run(args),
        Action::Drain { node, cancel: true, options } => moves::run(node.undrain(), options),
        Action::Drain { node, options, .. } => moves::run(node.drain(false), options),
        Action::Remove { node, options } => moves::run(node.drain(true), options),
        Action::Rebalance(options) => moves::run(crate::meta::Operation::Rebalance, options),
        Action::Recover(args) => recover::run(args),
        Action::Tether(tether) => tether.run(),
    }
}
