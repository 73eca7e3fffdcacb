//! The least that a broker can do for a synced produce: frame it, append it, sync it and answer it.
//!
//! It is the limit that keelmq is measured against. It checks no record, builds no index, serves no
//! consumer, and overwrites one file in a ring. It trusts its clients, so it listens only on loopback.

mod journal;
mod protocol;
mod server;

use std::error::Error;
use std::net::TcpListener;
use std::process::ExitCode;
use std::time::Duration;

use journal::{Commit, Journal};
use server::Server;

const USAGE: &str = "usage: bare-server NEW_FILE [--commit separate|linked|dsync] [--interval-us N]

It prints its address, and serves until it is killed.
  --commit       a write and then a sync (the default), the two linked, or one write with RWF_DSYNC
  --interval-us  the least time between the starts of two commits";

fn run() -> Result<(), Box<dyn Error>> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let (path, options) = arguments.split_first().filter(|it| it.0 != "--help").ok_or(USAGE)?;
    let (mut commit, mut interval) = (Commit::Separate, Duration::ZERO);
    for option in options.chunks(2) {
        match Vec::from_iter(option.iter().map(String::as_str))[..] {
            ["--commit", "separate"] => commit = Commit::Separate,
            ["--commit", "linked"] => commit = Commit::Linked,
            ["--commit", "dsync"] => commit = Commit::Dsync,
            ["--interval-us", us] => interval = Duration::from_micros(us.parse().or(Err(USAGE))?),
            _ => return Err(USAGE.into()),
        }
    }
    let journal =
        Journal::create(path, commit).map_err(|it| format!("cannot make {path}: {it}"))?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    Ok(Server::new(listener, journal, interval)?.run()?)
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("{error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
