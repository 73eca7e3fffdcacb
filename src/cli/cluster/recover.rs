//! `keelmq cluster recover`: says what is lost with the nodes that are down, asks, and goes on without them.

use std::error::Error;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::json;

use super::moves::listed;
use crate::cli::broker::BrokerArgs;
use crate::cli::table::Table;
use crate::cli::text::{announce, report};
use crate::cli::{Outcome, json};
use crate::client::Connection;
use crate::format::metadata::is_internal;
use crate::kafka::wire::nodes::Request;
use crate::meta::{Fate, Operation, RecoveryPlan};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "recover")]
pub struct Args {
    /// Say what would be lost, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(long, conflicts_with = "dry_run")]
    yes: bool,
    /// Report in JSON, as one object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerArgs,
}

pub fn run(args: Args) -> Outcome {
    let mut node = args.broker.connect_to_one().map_err(|error| {
 format!("{error}; a node that has users or ACLs, and has been restarted, needs `serve --trust-stored-access`")
})?;
    let plan = ask(&mut node, None)?;
    let object = |is_done: bool| json!({ "done": is_done, "plan": plan });
    if !args.json {
        report(|out| write_plan(out, &plan))?;
    }
    if args.dry_run || !plan.has_work() {
        return report(
            |out| if args.json { json::write_line(out, &object(false)) } else { Ok(()) },
        );
    } else if !args.yes {
        confirm()?;
    }
    let deadline = Instant::now() + args.broker.timeout();
    // Each request takes one step, and returns what there was to do before it.
    while ask(&mut node, Some(&plan))?.has_work() {
        if Instant::now() > deadline {
            return Err("the recovery has not ended in time; run the command again".into());
        }
        std::thread::sleep(POLL);
    }
    announce(
        args.json,
        &object(true),
        "The cluster has recovered. Add nodes to give the partitions their replicas again.",
    )
}

/// Without a plan that has been `agreed` to, it changes nothing.
fn ask(
    node: &mut Connection,
    agreed: Option<&RecoveryPlan>,
) -> Result<RecoveryPlan, Box<dyn Error>> {
    let operation = Some(Operation::Recover(agreed.map(RecoveryPlan::losses).unwrap_or_default()));
    let answer = node.nodes(&Request { operation, is_dry_run: agreed.is_none() })?;
    let (_, planned) = answer.ok_or("only a keelmq cluster can be recovered so")?.1?;
    Ok(planned.recovery.unwrap_or_default())
}

fn confirm() -> Outcome {
    if !io::stdin().is_terminal() {
        return Err("nothing was changed; add --yes to go on without a question".into());
    }
    eprint!("\nThis cannot be undone. Type \"recover\" to go on: ");
    match io::stdin().lines().next().transpose()? {
        Some(line) if line.trim().eq_ignore_ascii_case("recover") => Ok(()),
        _ => Err("nothing was changed".into()),
    }
}

fn write_plan(out: &mut dyn Write, plan: &RecoveryPlan) -> io::Result<()> {
    if !plan.has_work() {
        writeln!(out, "All nodes answer, and there is nothing that a recovery could bring back.")?;
    } else if !plan.lost_nodes.is_empty() {
        let nodes = Vec::from_iter(plan.lost_nodes.iter().map(ToString::to_string)).join(", ");
        writeln!(
            out,
            "These nodes do not answer, and are removed for good: {nodes}. Make sure that they stay off."
        )?;
    }
    match plan.metadata_from {
        Some(node) => writeln!(
            out,
            "The metadata goes on from node {node}. The last changes to topics, users and ACLs may be lost."
        )?,
        None if plan.logs.is_empty() && plan.has_work() => writeln!(
            out,
            "No majority is lost, so `keelmq cluster remove` would do, without disturbing any client."
        )?,
        None => {}
    }
    if plan.has_work() {
        writeln!(
            out,
            "Open transactions are aborted, and one that was being committed may be left in part."
        )?;
    }
    let mut table = Table::new(["TOPIC", "PARTITIONS", "NODE", "WHAT MAY BE LOST"]);
    for log in &plan.logs {
        let (node, loss) = match &log.fate {
            Fate::Continues { node, .. } if is_internal(&log.topic) => {
                (Some(node), "the last changes".into())
            }
            Fate::Continues { node, ends } => {
                let ends = Vec::from_iter(ends.iter().map(|it| it.0.to_string())).join(",");
                (Some(node), format!("the records from offset {ends} on"))
            }
            Fate::StartsEmpty { node } => {
                (Some(node), "everything: no replica is left, and it starts empty".into())
            }
            Fate::StaysOffline => {
                (None, "everything: no sound replica is left, and it stays offline".into())
            }
        };
        let node = node.map(|it| i64::from(it.0)).into();
        table.push([(&log.topic).into(), listed(&log.partitions), node, (&loss).into()]);
    }
    table.write_below(out)
}
