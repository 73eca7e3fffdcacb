//! `keelmq cluster drain`, `remove` and `rebalance`. The cluster does the work, and goes on if the command ends.

use std::error::Error;
use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use crate::base::ids::NodeId;
use crate::cli::broker::BrokerArgs;
use crate::cli::table::{Cell, Table};
use crate::cli::text::{announce, counted, report};
use crate::cli::{Outcome, json};
use crate::client::Cluster;
use crate::kafka::wire::nodes::Request;
use crate::meta::{Operation, Overview, Planned};

const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Leaving {
    /// The node's id, as `keelmq cluster status` shows it
    #[arg(value_name = "NODE")]
    node: u16,
    /// Let topics that name no replication factor go on with fewer than three replicas
    #[arg(long)]
    allow_fewer_replicas: bool,
}

#[derive(clap::Args)]
#[group(id = "moves")]
pub struct Args {
    /// List the moves, and make none
    #[arg(long)]
    dry_run: bool,
    /// Return once the cluster has taken the request
    #[arg(long, conflicts_with = "dry_run")]
    no_wait: bool,
    /// Report in JSON, as one object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    broker: BrokerArgs,
}

impl Leaving {
    pub fn drain(&self, removes: bool) -> Operation {
        Operation::Drain {
            node: NodeId(self.node),
            removes,
            allows_fewer: self.allow_fewer_replicas,
        }
    }

    pub fn undrain(&self) -> Operation {
        Operation::Undrain(NodeId(self.node))
    }
}

pub fn run(operation: Operation, args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    let (_, planned) = ask(&mut cluster, Some(operation.clone()), args.dry_run)?;
    let is_waited_for =
        !args.dry_run && !args.no_wait && !matches!(operation, Operation::Undrain(_));
    let object =
        json!({ "done": is_waited_for, "move_count": planned.count, "moves": planned.moves });
    if args.dry_run {
        return report(|out| {
            if args.json { json::write_line(out, &object) } else { write_plan(out, &planned) }
        });
    } else if is_waited_for {
        wait(&mut cluster, &operation)?;
    }
    let sentence = match operation {
        Operation::Undrain(node) => format!("node {node} takes replicas again"),
        _ if !is_waited_for => format!(
            "{} will move; `keelmq cluster status` shows the progress",
            counted(planned.count as u64, "log")
        ),
        Operation::Drain { node, removes: true, .. } => format!("node {node} has been removed"),
        Operation::Drain { node, .. } => format!("node {node} holds no replica"),
        _ => "the replicas are spread evenly".into(),
    };
    announce(args.json, &object, &sentence)
}

fn ask(
    cluster: &mut Cluster,
    operation: Option<Operation>,
    is_dry_run: bool,
) -> Result<(Overview, Planned), Box<dyn Error>> {
    Ok(cluster
        .nodes(&Request { operation, is_dry_run })?
        .ok_or("only a keelmq moves its replicas by itself")?)
}

fn wait(cluster: &mut Cluster, operation: &Operation) -> Outcome {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template(
        "moving {bar:24} {pos} of {len} logs, {eta} left",
    )?);
    while let Some(left) = remaining(cluster, operation)? {
        let total = bar.length().unwrap_or(0).max(left as u64);
        bar.set_length(total);
        bar.set_position(total - left as u64);
        std::thread::sleep(POLL);
    }
    bar.finish_and_clear();
    Ok(())
}

/// How many logs have yet to move. `None` once all is done.
fn remaining(
    cluster: &mut Cluster,
    operation: &Operation,
) -> Result<Option<usize>, Box<dyn Error>> {
    let Operation::Drain { node, removes, .. } = *operation else {
        let (overview, planned) = ask(cluster, Some(Operation::Rebalance), true)?;
        return Ok(Some(overview.moving + planned.count).filter(|&it| it > 0));
    };
    // The node that answers may be behind. A dry run is answered by up-to-date metadata.
    match ask(cluster, None, false)?.0.nodes.remove(&node) {
        Some(it)
            if it.duty.stays()
                && ask(cluster, Some(Operation::Rebalance), true)?
                    .0
                    .nodes
                    .get(&node)
                    .is_some_and(|it| it.duty.stays()) =>
        {
            Err(format!("someone has cancelled the draining of node {node}").into())
        }
        found => Ok(found.map(|it| it.logs).filter(|&logs| logs > 0 || removes)),
    }
}

fn write_plan(out: &mut dyn Write, planned: &Planned) -> io::Result<()> {
    writeln!(
        out,
        "{} would move or get another preferred leader.",
        counted(planned.count as u64, "log")
    )?;
    let mut table = Table::new(["TOPIC", "PARTITIONS", "FROM", "TO"]);
    for it in &planned.moves {
        table.push([(&it.topic).into(), listed(&it.partitions), listed(&it.from), listed(&it.to)]);
    }
    table.write_below(out)
}

pub fn listed(items: &[impl ToString]) -> Cell {
    let text = Vec::from_iter(items.iter().map(ToString::to_string)).join(",");
    Some(&text).filter(|text| !text.is_empty()).into()
}
