//! `keelmq acl`: add, list and remove.
//!
//! `remove` with the flags of an `add` undoes it. Each prints the ACLs that it is about.

mod rules;

use serde::Serialize;

use self::rules::{Resources, Rights, parse_principal};
use super::broker::BrokerArgs;
use super::table::Table;
use super::text::{counted, report};
use super::{Outcome, json, wrong_usage};
use crate::auth::{Kind, Operation, Pattern, Permission};
use crate::client::Acl;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,

    /// Report in JSON, one ACL per line
    #[arg(long, global = true)]
    json: bool,

    #[command(flatten)]
    broker: BrokerArgs,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Allow or deny a user some operations on some resources
    Add(Change),
    /// List the ACLs, or those that bear on a user or on some resources
    List {
        /// Only this user's, and those for every user
        #[arg(value_name = "USER", value_parser = parse_principal)]
        principal: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Remove the ACLs that `add` makes of the same flags
    Remove {
        /// Remove all of the user's ACLs, or all of those on the given resources
        #[arg(long, conflicts_with_all = ["operation", "producer", "consumer", "deny", "host"])]
        all: bool,
        #[command(flatten)]
        change: Change,
    },
}

#[derive(clap::Args)]
struct Change {
    /// Whose ACLs; '*' stands for every user
    #[arg(value_name = "USER", value_parser = parse_principal)]
    principal: String,
    /// Show the ACLs, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    rights: Rights,
}

impl Change {
    fn acls(&self) -> Vec<Acl> {
        let acls = self.rights.acls(&self.principal, &self.resources);
        acls.unwrap_or_else(|problem| wrong_usage(&problem))
    }

    fn sentence(&self, verb: &str, past: &str, acls: &[Acl]) -> String {
        let count = counted(acls.len() as u64, "ACL");
        match self.dry_run {
            true => format!("Nothing was changed. This would {verb} {count}."),
            false => format!("{past} {count}."),
        }
    }
}

pub fn run(args: Args) -> Outcome {
    let (acls, sentence) = match &args.action {
        Action::Add(change) => {
            let acls = change.acls();
            if !change.dry_run {
                let mut cluster = args.broker.connect()?;
                cluster.create_acls(&acls)?;
                super::user::warn_if_unknown(&mut cluster, change.principal.strip_prefix("User:"));
            }
            let sentence = change.sentence("add", "Added", &acls);
            (acls, Some(sentence))
        }
        Action::List { principal, resources } => {
            let mut acls = args.broker.connect()?.acls()?;
            let is_theirs = |acl: &Acl| principal.as_ref().is_none_or(|it| rules::binds(acl, it));
            acls.retain(|acl| is_theirs(acl) && resources.are_affected_by(acl));
            (acls, None)
        }
        Action::Remove { all, change } => {
            let acls = remove(&args.broker, change, *all)?;
            let sentence = change.sentence("remove", "Removed", &acls);
            (acls, Some(sentence))
        }
    };
    show(&acls, sentence, args.json)
}

/// Finding nothing is a failure, so that a misspelt name does not pass for a right taken away.
fn remove(
    broker: &BrokerArgs,
    change: &Change,
    all: bool,
) -> Result<Vec<Acl>, Box<dyn std::error::Error>> {
    let wanted = (!all).then(|| change.acls());
    let mut cluster = broker.connect()?;
    let mut acls = cluster.acls()?;
    acls.retain(|acl| match &wanted {
        Some(wanted) => wanted.iter().any(|it| rules::is_same(acl, it)),
        None => acl.principal == change.principal && change.resources.are_named_by(acl),
    });
    if acls.is_empty() {
        return Err("no such ACL exists; `keelmq acl list` shows those that do".into());
    }
    if !change.dry_run {
        cluster.delete_acls(&acls)?;
    }
    Ok(acls)
}

#[derive(Serialize)]
struct Row<'a> {
    principal: &'a str,
    permission: String,
    operation: String,
    resource: String,
    pattern: String,
    name: &'a str,
    host: &'a str,
}

impl<'a> Row<'a> {
    fn new(acl: &'a Acl) -> Self {
        fn word<T: ToString>(code: i8, from_code: fn(i8) -> Option<T>) -> String {
            from_code(code).map_or(format!("code-{code}"), |it| it.to_string())
        }
        Self {
            principal: &acl.principal,
            permission: word(acl.permission, Permission::from_code),
            operation: word(acl.operation, Operation::from_code),
            resource: word(acl.kind, Kind::from_code),
            pattern: word(acl.pattern, Pattern::from_code),
            name: &acl.name,
            host: &acl.host,
        }
    }
}

fn show(acls: &[Acl], sentence: Option<String>, as_json: bool) -> Outcome {
    let mut rows = acls.iter().map(Row::new);
    report(|out| {
        if as_json {
            return rows.try_for_each(|row| json::write_line(out, &row));
        }
        let mut table = Table::new([
            "PRINCIPAL",
            "PERMISSION",
            "OPERATION",
            "RESOURCE",
            "PATTERN",
            "NAME",
            "HOST",
        ]);
        for Row { principal, permission, operation, resource, pattern, name, host } in rows {
            let cells = [principal, &permission, &operation, &resource, &pattern, name, host];
            table.push(cells.map(Into::into));
        }
        let Some(sentence) = sentence else { return table.write(out) };
        writeln!(out, "{sentence}")?;
        table.write_below(out)
    })
}
