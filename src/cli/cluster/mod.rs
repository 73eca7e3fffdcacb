//! `keelmq cluster`: founds a cluster, runs one on this machine, and reports on one.

mod local;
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
    #[command(name = local::TETHER, hide = true)]
    Tether(local::Tether),
}

pub fn run(Args { action }: Args) -> Outcome {
    match action {
        Action::Init { data_dir } => {
            server::found_cluster(&data_dir)?;
            let next = "start it with `keelmq serve --peer-listen HOST:PORT`";
            text::report(|out| writeln!(out, "{data_dir:?} founds a cluster; {next}"))
        }
        Action::Local(args) => local::run(args),
        Action::Status(args) => status::run(args),
        Action::Tether(tether) => tether.run(),
    }
}
