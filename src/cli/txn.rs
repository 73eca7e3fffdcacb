//! `keelmq txn`: list, describe and abort.

use std::io::{self, Write};

use super::broker::BrokerArgs;
use super::confirm::Caution;
use super::table::Table;
use super::text::{age, announce, deed, for_each, parse_group, printable, report};
use super::time::now_ms;
use super::{Outcome, json};
use crate::client::{Cluster, TransactionState};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Report in JSON, one object per line
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open transactions, the oldest first
    List {
        /// Include the ids that have none open
        #[arg(long)]
        all: bool,
    },
    /// Show a transaction's state, its producer and its partitions
    Describe {
        /// Their transactional ids
        #[arg(required = true, value_name = "ID", value_parser = parse_group)]
        ids: Vec<String>,
    },
    /// Abort an open transaction in all of its partitions, as its time-out would
    Abort {
        /// Their transactional ids
        #[arg(required = true, value_name = "ID", value_parser = parse_group)]
        ids: Vec<String>,
        #[command(flatten)]
        caution: Caution,
    },
}

pub fn run(args: Args) -> Outcome {
    let mut cluster = args.broker.connect()?;
    match args.action {
        Action::List { all } => {
            let listed = cluster.transactions(!all)?;
            report(|out| match args.json {
                true => listed.iter().try_for_each(|it| json::write_line(out, it)),
                false => write_table(out, &listed),
            })
        }
        Action::Describe { ids } => {
            for_each(&ids, |id| {
                let found = cluster.transaction(id)?;
                report(|out| {
                    if args.json { json::write_line(out, &found) } else { write_text(out, &found) }
                })
            })
        }
        Action::Abort { ids, caution } => {
            for_each(&ids, |id| abort(&mut cluster, id, caution, args.json))
        }
    }
}

fn abort(cluster: &mut Cluster, id: &str, caution: Caution, as_json: bool) -> Outcome {
    let found = cluster.transaction(id)?;
    if found.state != "Ongoing" {
        return Err(format!("transaction {id} is not open, but {}", found.state).into());
    }
    caution.confirm(&format!(
        "The messages of transaction {id} will never count, and its producer will get an error."
    ))?;
    if !caution.dry_run {
        cluster.abort_transaction(&found)?;
    }
    let object = serde_json::json!({ "transactional_id": id, "aborted": !caution.dry_run, "dry_run": caution.dry_run });
    announce(
        as_json,
        &object,
        &format!("{} transaction {id}.", deed(caution.dry_run, "abort", "Aborted")),
    )
}

fn open_for(it: &TransactionState) -> Option<String> {
    it.began.filter(|_| it.is_open()).map(|began| age(now_ms() - began))
}

/// Such as `orders:0,1 refunds:0`.
fn partitions(it: &TransactionState) -> Option<String> {
    let topics = it.partitions.iter().map(|(topic, all)| {
        format!("{topic}:{}", Vec::from_iter(all.iter().map(i32::to_string)).join(","))
    });
    topics.reduce(|all, topic| all + " " + &topic)
}

fn write_table(out: &mut dyn Write, all: &[TransactionState]) -> io::Result<()> {
    let mut table = Table::new(["ID", "STATE", "PRODUCER", "OPEN", "TIME-OUT", "PARTITIONS"]);
    for it in all {
        table.push([
            (&it.transactional_id).into(),
            (&it.state).into(),
            it.producer_id.into(),
            open_for(it).as_ref().into(),
            (&age(it.timeout_ms.into())).into(),
            partitions(it).as_ref().into(),
        ]);
    }
    table.write(out)
}

fn write_text(out: &mut dyn Write, it: &TransactionState) -> io::Result<()> {
    let shown = |text: Option<String>| printable(text.unwrap_or("-".into()).as_bytes());
    writeln!(out, "Transaction: {}", printable(it.transactional_id.as_bytes()))?;
    writeln!(out, "State:       {}", printable(it.state.as_bytes()))?;
    writeln!(out, "Producer:    {}, epoch {}", it.producer_id, it.producer_epoch)?;
    writeln!(out, "Open for:    {}", shown(open_for(it)))?;
    writeln!(out, "Time-out:    {}", age(it.timeout_ms.into()))?;
    writeln!(out, "Partitions:  {}", shown(partitions(it)))
}
