//! `keelmq bench` and `keelmq bench-clients` against a real broker of their own.

pub mod common;

use std::process::{Command, Stdio};

use common::{keelmq, temp_dir, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

fn bench(args: &str) -> Value {
    report("bench", args)
}

fn report(subcommand: &str, args: &str) -> Value {
    let dir = temp_dir();
    let mut command = keelmq();
    command.args([subcommand, "--json", "--dir"]).arg(dir.path()).args(args.split(' '));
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
fn a_sweep_makes_a_run_for_each_rate_in_rising_order() {
    let sweep =
        bench("one-producer --sweep 40,20 --warmup 0s --duration 500ms --broker-memory 64MiB");
    let rates = sweep["runs"].as_array().unwrap().iter().map(|it| &it["workload"]["rate_per_s"]);
    assert_eq!(Vec::from_iter(rates), [20, 40]);
    assert!(sweep["knee_per_s"].is_null() || sweep["knee_per_s"] == 20);
}

#[test]
fn a_broker_that_a_run_starts_takes_none_of_the_users_settings() {
    let dir = temp_dir();
    let mut command = keelmq();
    command
        .args(
            "bench one-producer --messages 3 --broker-memory 32MiB --broker-shards 1 --json --dir"
                .split(' '),
        )
        .arg(dir.path());
    // Each would stop the broker or the client, or hide the line that has the address.
    command.envs([
        ("KEELMQ_CONFIG", "missing.toml"),
        ("KEELMQ_LOG_FORMAT", "json"),
        ("KEELMQ_MEMORY", "1"),
        ("KEELMQ_BROKER", "127.0.0.1:0"),
        ("KEELMQ_CA_FILE", "missing.pem"),
        ("KEELMQ_USER", "ann"),
    ]);
    let output = command.output().unwrap();
    let note = "keelmq: starting a broker; to load $KEELMQ_BROKER, give it as --broker\n";
    assert_eq!(String::from_utf8_lossy(&output.stderr), note);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["produce"]["messages"], 3);

    let output = command.args(["--user", "bob"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2), "a flag that would do nothing is wrong usage");
}

#[test]
fn a_run_under_nohup_outlives_a_hang_up() {
    let dir = temp_dir();
    let flags =
        "bench one-producer --rate 10 --warmup 0s --duration 2s --broker-memory 64MiB --dir";
    let mut command = Command::new("nohup");
    command.arg(keelmq().get_program()).args(flags.split(' ')).arg(dir.path());
    let mut run = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    wait_for("its scratch directory", || dir.path().read_dir().unwrap().next().map(drop));
    kill(Pid::from_raw(run.id() as i32), Signal::SIGHUP).unwrap();
    assert!(run.wait().unwrap().success());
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
fn each_variant_of_a_workload_is_accepted_and_read_back() {
    for kind in ["idempotent", "lz4", "tls"] {
        for shape in ["producers", "batches"] {
            let flags = "--messages 1280 --connections 2 --partitions 2 --consumers 1";
            let report = bench(&format!("{kind}-{shape} {flags} --broker-memory 64MiB"));
            assert_eq!(report["consume"]["verified_messages"], 1280);
            assert_eq!(report["broker"]["security"] == "ssl", kind == "tls");
            assert_eq!(report["compression_ratio"].as_f64() > Some(1.0), kind == "lz4");
        }
    }
}

#[test]
fn a_broker_keeps_its_certificate_over_a_restart() {
    let report = bench("backlog --tls --messages 1000");
    assert_eq!(report["broker"]["security"], "ssl");
    assert_eq!(report["consume"]["verified_messages"], 1000);
}

#[test]
fn a_cluster_is_started_and_every_message_is_read_back_from_its_leaders() {
    let load = "--messages 480 --connections 6 --partitions 24 --consumers 3 --broker-shards 1";
    for (flags, nodes, replicas) in
        [("--nodes 3", 3, 3), ("--nodes 2 --tls", 2, 2), ("--nodes 3 --replication-factor 1", 3, 1)]
    {
        let report = bench(&format!("idempotent-producers {load} --broker-memory 64MiB {flags}"));
        let broker = &report["broker"];
        assert_eq!(report["consume"]["verified_messages"], 480);
        assert_eq!((&broker["nodes"], &broker["replicas"]), (&nodes.into(), &replicas.into()));
        assert_eq!(broker["cpu_cores_by_process"].as_array().unwrap().len(), nodes);
        assert!(broker["leading_nodes"].as_u64() > Some(1), "{broker}");
        assert!(report["stages"]["reply"]["count"].as_u64() >= Some(240), "{}", report["stages"]);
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
fn keys_are_looked_up_before_and_after_the_index_settles() {
    // More than the cache holds.
    let report = bench("find --messages 4000 --size 16KiB --lookups 20 --duration 2m");
    let lookups = &report["lookups"];
    for (round, kind) in
        ["fresh", "settled"].map(|it| ["hit", "recent_hit", "miss"].map(|kind| (it, kind))).concat()
    {
        assert_eq!(lookups[round][kind]["latency"]["count"], 20, "{round} {kind}");
    }
    assert_eq!(lookups["settled"]["uncompacted_files"], 0);
    assert!(lookups["settled"]["hit"]["disk_reads_mean"].as_f64() > Some(0.0), "{lookups}");
    let [written, stored] =
        ["written_bytes_per_key", "stored_bytes_per_key"].map(|it| lookups[it].as_f64());
    assert!(written >= stored && stored > Some(8.0), "{lookups}");
    assert_eq!(report["consume"]["verified_messages"], 4000);
}

#[test]
fn workers_accept_every_message_after_a_restart_and_none_before_its_time() {
    let plain = bench("long-queue --messages 4000");
    assert_eq!(
        (&plain["queue"]["messages"], &plain["queue"]["lateness"]),
        (&4000.into(), &Value::Null)
    );
    let delayed = bench("delayed-queue --messages 4000 --delay 1s");
    assert_eq!(delayed["queue"]["lateness"]["count"], 4000);
    assert!(delayed["restart"]["time_s"].is_f64());
}

#[test]
fn every_ack_of_keyed_producers_counts_as_beside_a_compaction_or_not() {
    let report = bench(
        "keyed-rate --connections 4 --size 16 --batch 100 --rate 20000 --warmup 0s --duration 2s",
    );
    let indexing = &report["indexing"];
    let acks = ["ack_latency_compacting", "ack_latency_otherwise"]
        .map(|it| indexing[it]["count"].as_u64().unwrap_or(0));
    assert_eq!(report["produce"]["ack_latency"]["count"], acks[0] + acks[1]);
    assert!(indexing["written_bytes_per_key"].as_f64() > Some(0.0), "{indexing}");
}

#[test]
fn a_scan_runs_beside_producers() {
    let report = bench("scan --preload 1MiB --connections 4 --rate 200 --warmup 0s --duration 2s");
    assert_eq!(report["produce"]["ack_latency"]["count"], 400);
    assert!(report["consume"]["fetched_bytes"].is_u64());
    let timeline = report["timeline"].as_array().unwrap();
    assert!(timeline.iter().any(|sample| sample["disk_bytes"].as_u64() > Some(1 << 20)));
}

#[test]
fn groups_commit_no_faster_than_their_schedule_and_find_their_offsets_after_a_kill() {
    let figures = &report("bench-clients", "commits --groups 20 --duration 2s")["commits"];
    let rate = figures["commits_per_s"].as_f64().unwrap();
    // Those that were due in the warm-up may be answered after it.
    assert!(rate > 0.0 && rate <= 2.0 * 200.0, "{figures}");
    for name in ["disk_q4_bytes", "peak_rss_bytes", "restart_s"] {
        assert!(figures[name].as_f64() > Some(0.0), "{name} in {figures}");
    }
}

#[test]
fn a_group_becomes_stable_after_each_change_in_both_protocols() {
    let figures = report("bench-clients", "members --members 5 --partitions 23");
    for protocol in ["classic", "consumer"] {
        for change in ["start_s", "leave_s", "join_s"] {
            assert!(figures[protocol][change].as_f64() > Some(0.0), "{figures}");
        }
    }
}

#[test]
fn a_session_leaves_idle_partitions_out_of_requests_and_replies() {
    let figures = report("bench-clients", "idle --partitions 1000 --active 2 --duration 1s");
    for name in ["request_bytes", "reply_bytes"] {
        let [with, without] =
            ["session", "no_session"].map(|it| figures[it][name].as_f64().unwrap());
        assert!(with * 10.0 < without, "{figures}");
    }
    assert!(figures["session"]["messages_per_s"].as_f64() > Some(0.0));
    assert!(figures["no_consumer"]["fetches_per_s"].is_null());
}

#[test]
fn transactions_are_committed_and_counted_beside_plain_produces() {
    let figures = report("bench-clients", "transactions --producers 4 --duration 1s");
    for run in ["plain", "one", "many"] {
        assert!(figures[run]["commits_per_s"].as_f64() > Some(0.0), "{figures}");
    }
}
