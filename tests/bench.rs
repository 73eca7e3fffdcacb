//! `keelmq bench` against a real broker of its own.

pub mod common;

use common::{keelmq, temp_dir};
use serde_json::Value;

fn bench(args: &str) -> Value {
    let dir = temp_dir();
    let mut command = keelmq();
    command.args(["bench", "--json", "--dir"]).arg(dir.path()).args(args.split(' '));
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(dir.path().read_dir().unwrap().count(), 0, "it leaves no files");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_run_verifies_every_message_and_times_its_stages_in_the_broker() {
    let report = bench("end-to-end --rate 200 --warmup 0s --duration 2s --broker-memory 64MiB");
    assert_eq!(report["consume"]["verified_messages"], 400);
    for stage in ["queue", "write", "sync", "reply"] {
        let count = report["stages"][stage]["count"].as_u64().unwrap();
        assert!((1..=400).contains(&count), "{count} in {stage}");
    }
}

#[test]
fn a_backlog_is_read_back_from_the_disk_after_a_kill() {
    for flags in ["", " --batch 1 --fetch-size 50MiB --broker-shards 1 --broker-memory 32MiB"] {
        let report = bench(&format!("backlog --messages 5000{flags}"));
        let broker = &report["broker"];
        let (shards, memory_mib) = if flags.is_empty() { (2, 64) } else { (1, 32) };
        assert_eq!(broker["cpus"].as_array().unwrap().len(), shards);
        assert_eq!(broker["memory_limit_bytes"], memory_mib << 20);
        assert_eq!(report["produce"]["messages"], 5000);
        assert_eq!(report["consume"]["verified_messages"], 5000);
        assert!(report["restart"]["time_s"].as_f64() > Some(0.0));
        assert!(broker["disk_bytes"].as_u64() > Some(5000 * 1024), "{broker}");
        assert!(broker["peak_rss_bytes"].is_u64() && broker["page_cache_bytes"].is_u64());
    }
}

#[test]
fn one_partition_of_many_is_read_alone() {
    let consume = &bench("one-of-200 --messages 6400")["consume"];
    assert_eq!(consume["verified_messages"], 32);
    assert!((32 << 10..34 << 10).contains(&consume["fetched_bytes"].as_u64().unwrap()));
}

#[test]
fn many_topics_are_read_back_and_their_size_on_disk_is_known() {
    let report = bench("ten-thousand-topics --topics 40 --messages 80");
    assert_eq!(report["consume"]["verified_messages"], 80);
    assert!(report["broker"]["disk_bytes_per_topic"].as_u64() > Some(0));
}

#[test]
fn a_scan_runs_beside_producers() {
    let report = bench("scan --preload 1MiB --connections 4 --rate 200 --warmup 0s --duration 2s");
    assert_eq!(report["produce"]["ack_latency"]["count"], 400);
    assert!(report["consume"]["fetched_bytes"].is_u64());
    let timeline = report["timeline"].as_array().unwrap();
    assert!(timeline.iter().any(|sample| sample["disk_bytes"].as_u64() > Some(1 << 20)));
}
