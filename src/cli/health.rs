//! `keelmq health`: asks every node what is wrong with it.

use super::broker::BrokerArgs;
use super::table::Table;
use super::text::{counted, report};
use super::{Outcome, json};

#[derive(clap::Args)]
pub struct Args {
    /// Report in JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

pub fn run(args: Args) -> Outcome {
    let problems = args.broker.connect()?.problems()?.ok_or("the broker is not a keelmq")?;
    report(|out| {
        if args.json {
            return json::write_line(
                out,
                &serde_json::json!({ "healthy": problems.is_empty(), "problems": problems }),
            );
        } else if problems.is_empty() {
            return writeln!(out, "Healthy.");
        }
        let mut table = Table::new(["NODE", "PROBLEM", "DETAIL"]);
        for it in &problems {
            table.push([it.node.map(i64::from).into(), (&it.kind).into(), (&it.message).into()]);
        }
        table.write(out)
    })?;
    problems
        .is_empty()
        .then_some(())
        .ok_or_else(|| format!("found {}", counted(problems.len() as u64, "problem")).into())
}
