//! The command line. Exit status: 0 done, 1 failed, 2 wrong usage.

mod bench;
mod bench_clients;
mod broker;
mod capacity;
mod consume;
mod find;
mod group;
mod json;
mod produce;
mod serve;
mod start;
mod table;
mod text;
mod time;
mod topic;

use std::process::ExitCode;

use clap::Parser;

/// What a command returns. An error is printed as one line, and the exit status is 1.
type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Parser)]
#[command(name = "keelmq", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Run the broker
    Serve(serve::Args),
    /// Create, list, describe, alter and delete topics
    Topic(topic::Args),
    /// Send each line of a file or of standard input as a message
    Produce(produce::Args),
    /// Print a topic's messages
    Consume(consume::Args),
    /// Find messages by key, ID or header
    Find(find::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Measure the throughput and latency of keelmq or any Kafka-protocol broker
    Bench(Box<bench::Args>),
    /// Measure what commits, rebalances, idle partitions and transactions cost a keelmq
    BenchClients(bench_clients::Args),
    /// Qualify a server: measure its disk, and the highest message rate within a latency target
    Capacity(capacity::Args),
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Topic(args) => topic::run(args),
            Self::Produce(args) => produce::run(args),
            Self::Consume(args) => consume::run(args),
            Self::Find(args) => find::run(args),
            Self::Group(args) => group::run(args),
            Self::Bench(args) => bench::run(*args),
            Self::BenchClients(args) => bench_clients::run(args),
            Self::Capacity(args) => capacity::run(args),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            text::warn(&error.to_string());
            ExitCode::FAILURE
        }
    }
}
