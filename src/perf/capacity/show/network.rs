//! A network's report in words and rows.

use super::super::network::{Direction, Report};
use super::super::report::Percentiles;
use super::page::Page;
use super::{Table, latency, percent};
use crate::perf::report::significant;

pub fn network(report: &Report) -> Page {
    let network = &report.network;
    let row = |name: &str, load: Option<&Direction>, times: Percentiles| {
        let of_load = |cell: fn(&Direction) -> String| load.map_or("-".into(), cell);
        [
            name.into(),
            of_load(|it| significant(it.bytes_per_s / 1e6)),
            latency(Some(times.p50_us)),
            latency(Some(times.p99_us)),
            latency(Some(times.max_us)),
            of_load(|it| percent(it.cpu)),
            of_load(|it| percent(it.peer_cpu)),
        ]
    };
    let rows = [
        row("idle", None, network.idle_round_trip),
        row("sending", Some(&network.send), network.send.round_trip),
        row("receiving", Some(&network.receive), network.receive.round_trip),
    ];
    let headings = ["", "MB/s", "round trip p50", "p99", "max", "CPU", "peer's CPU"];
    let title = format!("Network to {}, over {} connections", network.peer, network.streams);
    let bandwidth = |it: &Direction| {
        let bound = if it.inconclusive { "at least " } else { "" };
        format!("{bound}{} Gbit/s", significant(it.bytes_per_s * 8.0 / 1e9))
    };
    let answer = format!(
        "Network: {} to the peer, and {} from it. A round trip takes {} when idle, and {} at p99 \
         under load.",
        bandwidth(&network.send),
        bandwidth(&network.receive),
        latency(Some(network.idle_round_trip.p50_us)),
        latency(Some(network.loaded_p99_us())),
    );
    let doubt = report.inconclusive.as_ref().map(|it| format!("Inconclusive: {}.", it.reason));
    Page {
        subject: format!("the network to {}", network.peer),
        summary: [answer].into_iter().chain(doubt).collect(),
        tables: Vec::from_iter(Table::new(title, headings, rows.into_iter())),
        ..Page::default()
    }
}
