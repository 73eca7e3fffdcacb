//! `keelmq cluster`: founds a cluster.

use std::path::PathBuf;

use super::{Outcome, text};
use crate::server;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Mark a stopped data directory, new or a single node's, as the founder of a cluster
    Init {
        /// The data directory; it is created if need be
        #[arg(long, value_name = "DIR", default_value = "./keelmq-data")]
        data_dir: PathBuf,
    },
}

pub fn run(Args { command: Command::Init { data_dir } }: Args) -> Outcome {
    server::found_cluster(&data_dir)?;
    text::report(|out| {
        writeln!(
            out,
            "{data_dir:?} founds a cluster; start it with `keelmq serve --peer-listen HOST:PORT`"
        )
    })
}
