//! `keelmq trace`: shows the recent spikes of every node, and saves what their flight recorders have.

mod perfetto;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::broker::BrokerArgs;
use super::measuring::{check_writable, parse_threshold, save};
use super::text::{counted, printable, report, warn};
use super::time::parse_time;
use super::{Outcome, json};
use crate::base::numbers::format_micros;
use crate::trace::{Spike, spikes};

#[derive(clap::Args)]
pub struct Args {
    /// Only what has happened since then: RFC 3339, milliseconds since 1970, or a time ago such as -5m
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    since: Option<i64>,
    /// The wait that counts as a spike, from 2ms on [default: 10 times the usual, and at least 10ms]
    #[arg(long, value_name = "DURATION", value_parser = parse_threshold)]
    threshold: Option<Duration>,
    /// Show the latest N spikes
    #[arg(long, value_name = "N", default_value = "20")]
    max: usize,
    /// Also write all events to a file that Perfetto opens
    #[arg(long, value_name = "FILE")]
    perfetto: Option<PathBuf>,
    /// Report in JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

pub fn run(args: Args) -> Outcome {
    args.perfetto.iter().try_for_each(|it| check_writable(it))?;
    let since_unix_us = args.since.unwrap_or(0).saturating_mul(1000);
    let (traces, failures) =
        args.broker.connect()?.traces(since_unix_us)?.ok_or("the broker has no flight recorder")?;
    failures.iter().for_each(|it| warn(it));
    let threshold_us = args.threshold.map(|it| it.as_micros() as u64);
    if let Some(path) = &args.perfetto {
        save(
            path,
            &perfetto::file(&traces, &spikes(&traces, threshold_us, usize::MAX).0).to_string(),
        )?;
    }
    let (spikes, left_out) = spikes(&traces, threshold_us, args.max);
    report(|out| {
        if args.json {
            return json::write_line(
                out,
                &serde_json::json!({ "spikes": spikes, "left_out": left_out }),
            );
        } else if left_out > 0 {
            writeln!(out, "{} left out; raise --max.", counted(left_out as u64, "earlier spike"))?;
        } else if spikes.is_empty() {
            writeln!(out, "No spikes.")?;
        }
        spikes.iter().rev().try_for_each(|it| write_spike(out, it))
    })
}

fn write_spike(out: &mut dyn Write, spike: &Spike) -> io::Result<()> {
    let time = jiff::Timestamp::from_microsecond(spike.unix_us).unwrap_or_default();
    let (length, requests) =
        (format_micros(spike.length_us as f64), counted(spike.requests, "slow request"));
    let node = spike.node.unwrap_or_default();
    writeln!(out, "{time:.3}  {}  {length} on node {node}, {requests}", spike.cause)?;
    spike.evidence.iter().try_for_each(|it| writeln!(out, "    {}", printable(it.as_bytes())))
}
