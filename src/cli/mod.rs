//! The command line. Exit status: 0 done, 1 failed, 2 wrong usage.

mod acl;
mod backup;
mod bench;
mod bench_clients;
mod broker;
mod capacity;
mod check;
mod client;
mod cluster;
mod config;
mod confirm;
mod consume;
mod endpoint;
mod find;
mod group;
mod health;
mod held_back;
mod interrupt;
mod json;
mod measuring;
mod outcome;
mod password;
mod produce;
mod queue;
mod quota;
mod security;
mod serve;
mod setting;
mod start;
mod table;
mod tail;
mod text;
mod time;
mod topic;
mod trace;
mod txn;
mod usage;
mod user;
mod variables;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use self::outcome::Outcome;
use self::usage::{exit, variable, wrong_usage};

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
    /// Found a cluster, run one on this machine, or show its state
    Cluster(cluster::Args),
    /// Say what is wrong with a broker or a cluster; exit with 1 if anything is
    Health(health::Args),
    /// Show the recent latency spikes of a broker or a cluster, each with its cause
    Trace(trace::Args),
    /// Show and change the settings and log levels of running brokers
    Config(config::Args),
    /// Verify the data directory of a stopped broker or store, and repair it
    Check(check::Args),
    /// Show how far the bucket is behind, verify it, or try a restore
    Backup(backup::Args),
    /// Create, list, describe, alter, trim and delete topics
    Topic(topic::Args),
    /// Send each line of a file or of standard input as a message
    Produce(produce::Args),
    /// Print a topic's messages
    Consume(consume::Args),
    /// Find messages by key, ID or header
    Find(find::Args),
    /// List, describe, reset and delete consumer groups
    Group(group::Args),
    /// Show and set up work queues, and send their dead letters back
    Queue(queue::Args),
    /// List, describe and abort transactions
    Txn(txn::Args),
    /// Add, list and delete users, and set their passwords
    User(user::Args),
    /// Add, list and remove the ACLs that say what users may do
    Acl(acl::Args),
    /// Set, list and remove the quotas of users, client ids and addresses
    Quota(quota::Args),
    /// List who is connected, with rates and time throttled
    Client(client::Args),
    /// Measure the throughput and latency of keelmq or any Kafka-protocol broker
    Bench(Box<bench::Args>),
    /// Measure what commits, rebalances, idle partitions and transactions cost a keelmq
    BenchClients(bench_clients::Args),
    /// Qualify a server, a cluster or a network; compare the reports, and size a cluster from them
    Capacity(Box<capacity::Args>),
    /// Print a script that completes keelmq's commands in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Serve(args) => serve::run(args),
            Self::Cluster(args) => cluster::run(args),
            Self::Config(args) => config::run(args),
            Self::Check(args) => check::run(args),
            Self::Backup(args) => backup::run(args),
            Self::Topic(args) => topic::run(args),
            Self::Produce(args) => produce::run(args),
            Self::Consume(args) => consume::run(args),
            Self::Find(args) => find::run(args),
            Self::Group(args) => group::run(args),
            Self::Queue(args) => queue::run(args),
            Self::Txn(args) => txn::run(args),
            Self::Health(args) => health::run(args),
            Self::Trace(args) => trace::run(args),
            Self::User(args) => user::run(args),
            Self::Acl(args) => acl::run(args),
            Self::Quota(args) => quota::run(args),
            Self::Client(args) => client::run(args),
            Self::Bench(args) => bench::run(*args),
            Self::BenchClients(args) => bench_clients::run(args),
            Self::Capacity(args) => capacity::run(*args),
            Self::Completions { shell } => completions(shell),
        }
    }
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    // The generator panics if a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "keelmq", &mut script);
    text::report(|out| out.write_all(&script))
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::try_parse().unwrap_or_else(|error| exit(error)).command;
    variables::warn_of_mistakes(Cli::command, matches!(command, Command::Serve(_)));
    match command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            text::warn(&error.to_string());
            ExitCode::FAILURE
        }
    }
}
