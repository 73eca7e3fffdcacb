//! `keelmq cluster local`: a cluster of child processes on loopback, for trying things.
//!
//! No child outlives this process. One that dies stays down until SIGUSR1 starts it again.

mod home;
mod node;
mod nodes;
mod port;
mod tether;

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use signal_hook::consts::SIGUSR1;

use self::home::Home;
use self::node::Node;
use self::nodes::Nodes;
use self::port::Port;
pub use self::tether::{TETHER, Tether};
use crate::base::cpus;
use crate::cli::table::Table;
use crate::cli::text::{counted, printable, report};
use crate::cli::{Outcome, interrupt};

/// Where a single broker listens by default, and the client commands look for one.
const KAFKA_PORT: u16 = 9092;
const HTTP_PORT: u16 = 9644;
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes to run [default: 3, or as many as --data-dir has]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9))]
    nodes: Option<u8>,

    /// Keep the nodes' data and logs here, for a later run to reopen [default: a temporary
    /// directory, removed at the end]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// The first node's Kafka port, which the others' follow; 0 takes any free ones [default: the
    /// free ones from 9092]
    #[arg(long, value_name = "PORT")]
    port: Option<u16>,
}

pub fn run(args: Args) -> Outcome {
    let interrupt = interrupt::catch()?;
    let revival = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGUSR1, Arc::clone(&revival))?;

    // The nodes are dropped first, and so have gone before their directory does.
    let home = Home::open(args.data_dir)?;
    let peer_ports = home.peer_ports(args.nodes.map(usize::from))?;
    let mut nodes = lay_out(&home, peer_ports, args.port)?;
    nodes.start(&interrupt)?;
    if !interrupt.load(Ordering::Relaxed) {
        report(|out| introduce(out, &home, &nodes.0))?;
    }
    while !interrupt.load(Ordering::Relaxed) {
        std::thread::sleep(WATCH_INTERVAL);
        let is_revival_due = revival.swap(false, Ordering::Relaxed);
        let mut news = nodes.take_exits();
        if is_revival_due {
            news.extend(nodes.start_again());
        }
        for line in news {
            // The cluster is of use even if nobody reads this any more.
            let _ = writeln!(io::stdout(), "{}", printable(line.as_bytes()));
        }
    }
    Ok(nodes.stop()?)
}

fn lay_out(home: &Home, peer_ports: Vec<Port>, first_port: Option<u16>) -> Result<Nodes, String> {
    let count = peer_ports.len();
    let any_free = || (0..count).map(|_| Port::reserve(0)).collect::<Result<Vec<_>, _>>();
    let (kafka_ports, http_ports) = match first_port {
        None => (Port::reserve_free(KAFKA_PORT, count)?, Port::reserve_free(HTTP_PORT, count)?),
        Some(0) => (any_free()?, any_free()?),
        Some(first) => (consecutive_ports(first, count)?, any_free()?),
    };
    let ports = kafka_ports.into_iter().zip(http_ports).zip(peer_ports);
    let cpus = cpus::allowed();
    let node = |(place, ((kafka, http), peer))| {
        let (data_dir, cpu) = (home.data_dir(place), cpus[place % cpus.len()]);
        Node { id: None, data_dir, kafka, http, peer, cpu, child: None }
    };
    Ok(Nodes(ports.enumerate().map(node).collect()))
}

fn consecutive_ports(first: u16, count: usize) -> Result<Vec<Port>, String> {
    let reserve = |step| match u16::try_from(usize::from(first) + step) {
        Ok(number) => Port::reserve(number),
        Err(_) => Err(format!("there are not {count} ports from {first} on")),
    };
    let ports: Result<_, _> = (0..count).map(reserve).collect();
    ports.map_err(|error| format!("{error}; choose another --port"))
}

fn introduce(out: &mut dyn Write, home: &Home, nodes: &[Node]) -> io::Result<()> {
    let path = printable(home.path.as_os_str().as_encoded_bytes());
    let count = counted(nodes.len() as u64, "node");
    writeln!(out, "A cluster of {count} is running, with its data and logs in {path}\n")?;

    let mut table = Table::new(["NODE", "ADDRESS", "PROCESS", "WEB PAGE"]);
    for node in nodes {
        table.push([
            node.id.map(i64::from).into(),
            (&node.kafka.address()).into(),
            node.pid().map(i64::from).into(),
            (&format!("http://{}", node.http.address())).into(),
        ]);
    }
    table.write(out)?;

    let all = Vec::from_iter(nodes.iter().map(|node| node.kafka.address())).join(",");
    let (victim, pid) = (nodes[0].name(), nodes[0].pid().unwrap_or_default());
    writeln!(out, "\nTry these in another terminal:\n")?;
    writeln!(out, "  seq 10 | kcat -b {all} -P -t demo")?;
    writeln!(out, "  kill -9 {pid}    # crashes {victim}")?;
    writeln!(out, "  kcat -b {all} -C -t demo -e")?;
    writeln!(out, "  keelmq cluster status -b {all}")?;
    writeln!(out, "  kill -USR1 {}    # starts the nodes that are down", std::process::id())?;
    let fate = if home.is_temporary() { "removes" } else { "keeps" };
    writeln!(out, "\nCtrl-C stops the cluster, and {fate} its data.")
}
