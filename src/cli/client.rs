//! `keelmq client`: who is connected, and how much each does.
//!
//! The broker only counts. The rates come from two looks at its counters.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::broker::BrokerArgs;
use super::endpoint::parse_timeout;
use super::table::Table;
use super::text::report;
use super::{Outcome, json};
use crate::mail::{ClientStats, Traffic};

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
    /// List the connected clients with their rates, the busiest first
    List {
        /// How long to measure for
        #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = parse_timeout)]
        over: Duration,
    },
}

/// The connections with one user, client id and host.
#[derive(Default, Serialize)]
struct Client {
    user: Arc<str>,
    client_id: String,
    host: Option<IpAddr>,
    connections: u32,
    requests_per_s: f64,
    received_bytes_per_s: f64,
    sent_bytes_per_s: f64,
    /// Since each connection was made.
    throttled_ms: u64,
    /// Of the oldest connection, and of the one that was active last.
    age_ms: u64,
    idle_ms: u64,
}

pub fn run(Args { action: Action::List { over }, json: as_json, broker }: Args) -> Outcome {
    let mut cluster = broker.connect()?;
    let mut look = || {
        let all = cluster.clients()?.ok_or("only a keelmq tells who is connected")?;
        Ok::<_, Box<dyn std::error::Error>>((all, Instant::now()))
    };
    let (before, began) = look()?;
    std::thread::sleep(over);
    let (after, ended) = look()?;
    let clients = summarise(&before, after, ended - began);
    report(|out| {
        if as_json {
            return clients.iter().try_for_each(|client| json::write_line(out, client));
        }
        let mut table = Table::new([
            "USER",
            "CLIENT ID",
            "HOST",
            "CONNECTIONS",
            "REQUESTS/S",
            "BYTES IN/S",
            "BYTES OUT/S",
            "THROTTLED MS",
            "IDLE S",
        ]);
        for it in &clients {
            let rate = |per_s: f64| (per_s.round() as i64).into();
            table.push([
                (&*it.user).into(),
                Some(&it.client_id).filter(|id| !id.is_empty()).into(),
                it.host.map(|host| host.to_string()).as_ref().into(),
                i64::from(it.connections).into(),
                rate(it.requests_per_s),
                rate(it.received_bytes_per_s),
                rate(it.sent_bytes_per_s),
                (it.throttled_ms as i64).into(),
                (it.idle_ms as i64 / 1000).into(),
            ]);
        }
        table.write(out)
    })
}

fn summarise(before: &[ClientStats], after: Vec<ClientStats>, time: Duration) -> Vec<Client> {
    let before = BTreeMap::from_iter(before.iter().map(|it| (it.number, it.traffic)));
    let mut clients = BTreeMap::new();
    for ClientStats { number, user, client_id, host, age, idle, throttled, traffic } in after {
        // An older one was on its way between two shards at the first look.
        let unseen = if age > time { traffic } else { Traffic::default() };
        let was = before.get(&number).copied().unwrap_or(unseen);
        let rate = |now: u64, was: u64| now.saturating_sub(was) as f64 / time.as_secs_f64();
        let client = clients
            .entry((Arc::clone(&user), client_id.clone(), host))
            .or_insert(Client { user, client_id, host, idle_ms: u64::MAX, ..Client::default() });
        client.connections += 1;
        client.requests_per_s += rate(traffic.requests, was.requests);
        client.received_bytes_per_s += rate(traffic.received_bytes, was.received_bytes);
        client.sent_bytes_per_s += rate(traffic.sent_bytes, was.sent_bytes);
        client.throttled_ms += throttled.as_millis() as u64;
        client.age_ms = client.age_ms.max(age.as_millis() as u64);
        client.idle_ms = client.idle_ms.min(idle.as_millis() as u64);
    }
    let bytes = |it: &Client| it.received_bytes_per_s + it.sent_bytes_per_s;
    let mut clients = Vec::from_iter(clients.into_values());
    clients.sort_by(|a, b| bytes(b).total_cmp(&bytes(a)));
    clients
}
