//! The command line. Exit status: 0 done, 1 failed, 2 wrong usage.

mod bench;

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
    Bench(Box<bench::Args>),
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Bench(args) => bench::run(*args),
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("keelmq: {error}");
            ExitCode::FAILURE
        }
    }
}
