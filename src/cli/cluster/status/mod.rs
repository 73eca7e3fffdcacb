//! `keelmq cluster status`: the nodes and the ailing partitions, as one node sees them.

mod view;

use std::error::Error;
use std::io::{self, Write};
use std::sync::mpsc;
use std::time::Duration;

use self::view::View;
use super::moves::listed;
use crate::cli::endpoint::{BROKER_VARIABLE, Endpoint, KAFKA_ADDRESS, parse_broker, parse_timeout};
use crate::cli::security::SecurityArgs;
use crate::cli::table::Table;
use crate::cli::text::{printable, report};
use crate::cli::{Outcome, json, variable};
use crate::client::{ClientError, Security};

/// How long a silent node holds up the question to the next.
const HEAD_START: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// Report in JSON, as one object
    #[arg(long)]
    json: bool,

    /// List at most this many partitions
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    max: usize,

    /// Nodes of the cluster; the first that answers with a quorum is believed
    #[arg(short, long, value_name = "HOST:PORT,...", default_value = KAFKA_ADDRESS)]
    #[arg(value_delimiter = ',', value_parser = parse_listed_broker, help_heading = "Broker")]
    #[arg(env = variable(BROKER_VARIABLE), hide_env_values = true)]
    broker: Vec<Endpoint>,

    /// How long to wait for an answer
    #[arg(long, value_name = "DURATION", default_value = "30s", help_heading = "Broker")]
    #[arg(value_parser = parse_timeout)]
    timeout: Duration,

    #[command(flatten)]
    security: SecurityArgs,
}

fn parse_listed_broker(text: &str) -> Result<Endpoint, String> {
    parse_broker(text.trim())
}

pub fn run(args: Args) -> Outcome {
    let mut view = ask(&args)?;
    view.ailing_partitions.truncate(args.max);
    report(|out| if args.json { json::write_line(out, &view) } else { write_text(out, &view) })
}

/// The first view with a quorum, or else one without: a node that is cut off still answers.
fn ask(args: &Args) -> Result<View, Box<dyn Error>> {
    // The password is asked for once.
    let login = args.security.resolve(&args.broker[0])?.login;
    let (sender, answers) = mpsc::channel();
    let mut heard = Answers::default();
    for endpoint in &args.broker {
        let security = Security { tls: args.security.load_tls(endpoint)?, login: login.clone() };
        let (sender, address, timeout) = (sender.clone(), endpoint.address.clone(), args.timeout);
        std::thread::Builder::new()
            .spawn(move || drop(sender.send(View::fetch(&address, &security, timeout))))?;
        if let Some(view) = answers.recv_timeout(HEAD_START).ok().and_then(|it| heard.take(it)) {
            return Ok(view);
        }
    }
    drop(sender);
    loop {
        // Once there is something to report, a silent node is not worth the whole time-out.
        let answer = match heard.without_quorum {
            Some(_) => answers.recv_timeout(HEAD_START).ok(),
            None => answers.recv().ok(),
        };
        let Some(answer) = answer else { return Ok(heard.best()?) };
        if let Some(view) = heard.take(answer) {
            return Ok(view);
        }
    }
}

#[derive(Default)]
struct Answers {
    without_quorum: Option<View>,
    errors: Vec<ClientError>,
}

impl Answers {
    /// Returns a view that has a quorum, and keeps any other answer.
    fn take(&mut self, answer: Result<View, ClientError>) -> Option<View> {
        match answer {
            Ok(view) if view.metadata_leader.is_some() => return Some(view),
            Ok(view) => _ = self.without_quorum.get_or_insert(view),
            Err(error) => self.errors.push(error),
        }
        None
    }

    fn best(self) -> Result<View, String> {
        // What a living node objects to says more than that another is dead.
        let is_dead = |error: &&ClientError| matches!(error, ClientError::Unreachable { .. });
        self.without_quorum.ok_or_else(|| {
            match (self.errors.iter().min_by_key(is_dead), self.errors.len()) {
                (Some(error), 1) => error.to_string(),
                (Some(error), count) => format!("none of the {count} nodes gave a status: {error}"),
                (None, _) => "no node gave a status".into(),
            }
        })
    }
}

fn write_text(out: &mut dyn Write, view: &View) -> io::Result<()> {
    let leader = view.metadata_leader.map(|id| format!("node {id}"));
    let no_quorum = "none; there is no quorum until most of the voting nodes reach each other";
    writeln!(out, "Cluster:         {}", printable(view.cluster.as_bytes()))?;
    writeln!(out, "As seen by:      {}", printable(view.seen_by.as_bytes()))?;
    writeln!(out, "Metadata leader: {}", leader.as_deref().unwrap_or(no_quorum))?;
    let View { partition_count, leaderless_count, under_replicated_count, .. } = view;
    write!(
        out,
        "Partitions:      {partition_count} in all, {leaderless_count} without a leader, "
    )?;
    writeln!(out, "{under_replicated_count} more short of in-sync replicas")?;

    if let (Some(moving), Some(level)) = (view.moving_log_count, view.feature_level) {
        writeln!(out, "Logs that move:  {moving}")?;
        writeln!(out, "Feature level:   {level}")?;
    }

    let mut nodes =
        Table::new(["NODE", "ADDRESS", "RACK", "STATE", "LEADS", "HOLDS", "DUTY", "SAFE TO STOP"]);
    for node in &view.nodes {
        nodes.push([
            i64::from(node.id).into(),
            node.address.as_ref().into(),
            node.rack.as_ref().into(),
            if node.is_up { "up" } else { "down" }.into(),
            (node.leads as i64).into(),
            (node.holds as i64).into(),
            node.duty
                .map(|it| {
                    format!("{it:?}").to_lowercase()
                        + if node.is_short_of_space == Some(true) { ", short of space" } else { "" }
                })
                .as_ref()
                .into(),
            node.may_stop.map(|it| if it { "yes" } else { "no" }.to_string()).as_ref().into(),
        ]);
    }
    nodes.write_below(out)?;

    let mut partitions = Table::new(["TOPIC", "PARTITION", "LEADER", "REPLICAS", "IN SYNC"]);
    for it in &view.ailing_partitions {
        partitions.push([
            (&it.topic).into(),
            i64::from(it.partition).into(),
            it.leader.map(i64::from).into(),
            listed(&it.replicas),
            listed(&it.in_sync),
        ]);
    }
    partitions.write_below(out)?;
    match leaderless_count + under_replicated_count - view.ailing_partitions.len() {
        0 => Ok(()),
        left_out => writeln!(out, "\n{left_out} more would be listed with a higher --max."),
    }
}
