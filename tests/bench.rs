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
