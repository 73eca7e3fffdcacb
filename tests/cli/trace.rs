//! A broker that stands still is named by `keelmq bench`, `keelmq trace` and `/v1/spikes`.

use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::common::{Broker, temp_dir, wait_for};
use crate::http::request;
use crate::http_figures::Metrics;
use crate::run::{command, object, run};
use crate::security::SMALL;

const PAUSE: Duration = Duration::from_secs(1);

#[track_caller]
fn pause_among(spikes: &Value) -> &Value {
    let is_pause = |it: &&Value| it["cause"] == "paused" && it["worst_us"].as_u64() > Some(900_000);
    spikes.as_array().unwrap().iter().find(is_pause).unwrap_or_else(|| panic!("{spikes:#}"))
}

#[test]
fn a_pause_of_the_process_is_a_spike_with_that_cause_in_every_report() {
    let (broker, dir) = (Broker::spawn(SMALL), temp_dir());
    assert_eq!(run(&broker, "trace --threshold 1h", "").ok(), "No spikes.\n");
    let (page, file) = (dir.path().join("run.html"), dir.path().join("trace.json"));
    let flags = "bench fixed-rate --rate 100 --connections 4 --warmup 0s --duration 6s --spike-threshold 500ms --json --html";
    let bench = command(&broker, &format!("{flags} {}", page.display()))
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    wait_for("the load", || {
        (Metrics::of(&broker).sum("produced_messages_total", "") > 20).then_some(())
    });
    broker.signal(Signal::SIGSTOP);
    std::thread::sleep(PAUSE);
    broker.signal(Signal::SIGCONT);
    let output = bench.wait_with_output().unwrap();
    assert!(output.status.success());

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let spike = pause_among(&report["spikes"]);
    assert!(spike["requests"].as_u64() > Some(10) && spike["time_s"].is_f64(), "{spike}");
    let page = std::fs::read_to_string(page).unwrap();
    assert!(page.contains("<rect class=\"mark") && page.contains("did not run for"));

    let traced = object(&broker, &format!("trace --threshold 500ms --perfetto {}", file.display()));
    let served = request(&broker, "GET /v1/spikes?threshold_ms=500").body;
    for other in [pause_among(&traced["spikes"]), pause_among(&served["spikes"])] {
        let [start, other_start] = [spike, other].map(|it| it["unix_us"].as_i64().unwrap());
        assert!(start.abs_diff(other_start) < PAUSE.as_micros() as u64, "{spike} and {other}");
    }
    assert!(run(&broker, "trace --threshold 500ms", "").ok().contains("  paused  "));
    assert_eq!(
        run(&broker, "trace --since 2999-01-01T00:00:00Z --threshold 1h", "").ok(),
        "No spikes.\n"
    );

    let file: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let edges = |phase: &str, name: &str| {
        let all = file["traceEvents"].as_array().unwrap().iter();
        all.filter(|it| it["ph"] == phase && it["name"].as_str().unwrap().ends_with(name)).count()
    };
    assert!(edges("b", "stalls") > 0 && edges("b", "paused") > 0);
    assert_eq!(edges("b", ""), edges("e", ""));
}
