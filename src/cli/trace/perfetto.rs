//! Traces in the JSON trace event format, which Perfetto opens. A node is a process, and each kind of event has a track for each shard.

use serde_json::{Value, json};

use crate::trace::{Event, Spike, Trace, What};

pub fn file(traces: &[Trace], spikes: &[Spike]) -> Value {
    let mut slices = Slices::default();
    for Trace { node, events, .. } in traces {
        let name = json!({ "name": format!("node {node}") });
        slices.events.push(json!({ "ph": "M", "name": "process_name", "pid": node, "args": name }));
        events.iter().for_each(|it| slices.add_event(*node, it));
    }
    for spike in spikes {
        let (node, end_us) = (
            spike.node.unwrap_or_default(),
            spike.unix_us.saturating_add_unsigned(spike.length_us),
        );
        let cause = (spike.cause.to_string(), spike.unix_us, end_us);
        slices.add(node, "spikes", [spike.unix_us, end_us], json!(spike), vec![cause]);
    }
    json!({ "displayTimeUnit": "ms", "traceEvents": slices.events })
}

#[derive(Default)]
struct Slices {
    events: Vec<Value>,
}

impl Slices {
    fn add_event(&mut self, node: u16, event: &Event) {
        let track = match event.what {
            What::Request(_) => "slow requests",
            What::Stall(_) => "stalls",
            What::Load(_) => "heavy load",
            What::Paced => "paced commits",
            What::Commit { .. } => "slow commits",
            What::Memory(_) => "waits for memory",
            What::Throttled(_) => "throttled clients",
            What::Send(_) => "slow sends",
            What::Election { .. } => "elections",
            What::Checkpoint => "checkpoints",
            What::Maintenance => "maintenance",
        };
        let mut reached = event.start_us;
        let stages = event
            .request()
            .iter()
            .flat_map(|it| &it.path)
            .map(|&(stage, us)| {
                let start = reached;
                reached = start.saturating_add(us.into()).min(event.end_us());
                (stage.name(), start, reached)
            })
            .collect();
        let details = json!({ "count": event.count, "details": event.what });
        self.add(
            node,
            &format!("shard {}: {track}", event.shard),
            [event.start_us, event.end_us()],
            details,
            stages,
        );
    }

    /// Slices of one track may overlap, so they are asynchronous ones. Those that share an id are nested.
    fn add(
        &mut self,
        node: u16,
        track: &str,
        [start_us, end_us]: [i64; 2],
        details: Value,
        parts: Vec<(String, i64, i64)>,
    ) {
        let id = self.events.len().to_string();
        let edge = |phase: &str, name: &str, us: i64| json!({ "ph": phase, "cat": "keelmq", "name": name, "pid": node, "tid": node, "id2": { "local": id }, "ts": us });
        let mut begin = edge("b", track, start_us);
        begin["args"] = details;
        self.events.push(begin);
        self.events.extend(
            parts
                .iter()
                .flat_map(|(name, start, end)| [edge("b", name, *start), edge("e", name, *end)]),
        );
        self.events.push(edge("e", track, end_us));
    }
}
