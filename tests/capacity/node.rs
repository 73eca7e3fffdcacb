//! The test of one server.

use std::fs;
use std::path::Path;
use std::process::{Child, Command};

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::Value;

use crate::common::filter::{Without, without};
use crate::common::{keelmq, temp_dir, wait_for};
use crate::{entries, finish, json_of, list, start, start_in};

const QUICK: &str = "--shards 1 --space 320MiB";

/// Waits for the broker that a test starts, and gives its process.
fn broker_of(test: &Child) -> Pid {
    wait_for("the broker to start", || {
        entries(Path::new("/proc")).iter().find_map(|process| {
            let status = fs::read_to_string(process.join("status")).ok()?;
            status.contains(&format!("\nPPid:\t{}\n", test.id())).then_some(())?;
            Some(Pid::from_raw(process.file_name()?.to_str()?.parse().ok()?))
        })
    })
}

#[test]
fn a_whole_test_reports_what_it_measured_and_leaves_only_what_was_there() {
    let (dir, out) = (temp_dir(), temp_dir());
    fs::write(dir.path().join("probe"), "mine").unwrap();
    let (mut command, page) = (keelmq(), out.path().join("page.html"));
    command.current_dir(out.path());
    let flags =
        "--trial 50ms --p99 1m --require-rate 1600 --duration 300ms --json --html page.html";
    let (status, stdout, stderr) = finish(start(command, dir.path(), &format!("{QUICK} {flags}")));
    let report: Value = serde_json::from_str(&stdout).expect(&stderr);

    assert_eq!(report["error"], Value::Null);
    assert_eq!(report["acceptance"]["passed"], status == 0, "{stderr}");
    let probes = report["disk"].as_array().unwrap();
    assert_eq!(probes.len(), 9);
    for probe in probes {
        assert!(probe["bytes_per_s"].as_f64() > Some(0.0), "{probe}");
        assert!(probe["commit"]["max_us"].as_u64() >= probe["sync"]["max_us"].as_u64(), "{probe}");
    }
    let (rate, trials) = (&report["max_rate_per_s"], report["searches"][0]["trials"].as_array());
    let passes = trials.unwrap().iter().filter(|t| t["rate_per_s"] == *rate && t["passed"] == true);
    assert_eq!(passes.count(), if rate.is_null() { 0 } else { 2 });
    assert_eq!(report["sustained"]["rate_per_s"].as_u64(), rate.as_u64().map(|_| 1600));
    assert!((1..=320 << 20).contains(&report["peak_space_bytes"].as_u64().unwrap()));

    assert!(fs::read_to_string(page).unwrap().contains("<svg"));
    assert_eq!(entries(dir.path()), [dir.path().join("probe")]);
    assert_eq!(fs::read_to_string(dir.path().join("probe")).unwrap(), "mine");
}

#[test]
fn readers_of_a_mix_file_run_in_every_trial_and_the_report_can_be_read_back() {
    let (dir, out) = (temp_dir(), temp_dir());
    let mix =
        "\u{feff}size = '64KiB'\r\n\r\nconsumers = 2\r\ncold_readers = 2\r\nbacklog = '8MiB'\r\n";
    fs::write(out.path().join("mix.toml"), mix).unwrap();
    let mut command = keelmq();
    command.current_dir(out.path());
    let flags = "--shards 1 --space 400MiB --trial 100ms --p99 1m --mix mix.toml --json";
    let report = json_of(start(command, dir.path(), flags));

    assert!(report["settings"]["consumers"] == 2 && report["settings"]["size_bytes"] == 65_536);
    let patterns = list(&report["disk_reads"]).iter().map(|probe| {
        assert!(probe["bytes_per_s"].as_f64() > Some(0.0), "{probe}");
        probe["pattern"].as_str().unwrap()
    });
    assert_eq!(Vec::from_iter(patterns), ["sequential", "sequential", "random", "random"]);
    let trials = list(&report["searches"][0]["trials"]);
    for trial in trials {
        let rates = [trial, &trial["consumers"], &trial["cold_readers"]]
            .map(|it| it["achieved_per_s"].as_f64().unwrap());
        let least_per_s = 0.97 * trial["rate_per_s"].as_f64().unwrap();
        assert_eq!(trial["passed"], rates.iter().all(|&rate| rate >= least_per_s), "{trial}");
    }
    assert!(trials.iter().any(|trial| trial["consumers"]["end_to_end_p99_us"].is_u64()));
    assert!(trials.iter().any(|trial| trial["cold_readers"]["fetch_p99_us"].is_u64()));
    assert_eq!(report["verdict"] == "inconclusive", report["inconclusive"].is_object());
    assert!((1..=400 << 20).contains(&report["peak_space_bytes"].as_u64().unwrap()));
    assert!(entries(dir.path()).is_empty());

    fs::write(out.path().join("mine.json"), report.to_string()).unwrap();
    let (_, stdout, stderr) = finish(start_in(out.path(), "--compare mine.json --json"));
    let comparison: Value = serde_json::from_str(&stdout).expect(&stderr);
    assert!(comparison["machines"][0]["figures"]["random_reads_per_s"].is_f64(), "{stdout}");
}

#[test]
fn a_requirement_that_no_server_meets_fails_and_names_a_bottleneck() {
    let dir = temp_dir();
    let flags = format!("{QUICK} --trial 10ms --p99 1us --require-rate 1000");
    let (status, stdout, stderr) = finish(start(keelmq(), dir.path(), &flags));
    assert_eq!(status, 1);
    assert!(stderr.contains("no rate had a p99 within 1 µs"), "{stderr}");
    assert!(stdout.contains("Bottleneck on 1 shard: ") && stdout.contains("Failed: "), "{stdout}");
    assert!(entries(dir.path()).is_empty());
}

#[test]
fn without_io_uring_and_o_direct_it_measures_what_a_broker_falls_back_to_and_says_so() {
    let dir = temp_dir();
    let run = |driver| {
        let mut command = keelmq();
        command.env("KEELMQ_IO", driver);
        let flags = format!("{QUICK} --trial 10ms --p99 1us --json");
        let test = || start(command, dir.path(), &flags);
        let (_, stdout, stderr) = finish(without(&[Without::IoUring, Without::DirectIo], test));
        serde_json::from_str::<Value>(&stdout).expect(&stderr)
    };
    let report = run("auto");
    assert!(report["driver"] == "epoll" && report["file_io"] == "buffered", "{report}");
    assert!(report["error"].is_null() && report["searches"][0]["trials"][0].is_object());
    let warnings = report["warnings"].as_array().unwrap();
    for code in ["io_uring_blocked", "no_direct_io"] {
        assert!(warnings.iter().any(|warning| warning["code"] == code), "{code}: {report}");
    }
    assert!(run("uring")["error"].as_str().unwrap().contains("cannot use io_uring, because"));
}

#[test]
fn ctrl_c_reports_what_was_measured_and_leaves_no_broker_and_no_files() {
    let dir = temp_dir();
    let flags = format!("{QUICK} --trial 50ms --p99 1m --duration 20s --json");
    let test = start(keelmq(), dir.path(), &flags);
    let broker = broker_of(&test);
    killpg(Pid::from_raw(test.id() as i32), Signal::SIGINT).unwrap();
    let (status, stdout, stderr) = finish(test);
    assert_eq!((status, stderr.as_str()), (1, "keelmq: interrupted\n"));
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(report["disk"].as_array().unwrap().len(), 9);
    assert!(!Path::new(&format!("/proc/{broker}")).exists());
    assert!(entries(dir.path()).is_empty());
}

#[test]
fn a_broker_that_dies_fails_the_test_and_leaves_no_files() {
    let dir = temp_dir();
    let test =
        start(keelmq(), dir.path(), &format!("{QUICK} --trial 50ms --p99 1m --duration 20s"));
    kill(broker_of(&test), Signal::SIGKILL).unwrap();
    let (status, stdout, stderr) = finish(test);
    assert_eq!(status, 1);
    assert!(stderr.contains("broker") && stdout.contains("Stopped early"), "{stderr}{stdout}");
    assert!(entries(dir.path()).is_empty());
}

#[test]
fn a_server_that_cannot_run_a_broker_is_still_described() {
    let (dir, mut shell) = (temp_dir(), Command::new("sh"));
    shell
        .args(["-c", r#"ulimit -f 1; ulimit -n 512; exec "$@""#, "sh"])
        .arg(keelmq().get_program());
    let (status, stdout, stderr) = finish(start(shell, dir.path(), "--shards 1 --json"));
    assert_eq!(status, 1);
    assert!(stderr.contains("ulimit -f unlimited"), "{stderr}");
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let warnings = report["warnings"].as_array().unwrap();
    for code in ["file_size_limit", "open_file_limit"] {
        assert!(warnings.iter().any(|warning| warning["code"] == code), "{code}: {stdout}");
    }
    assert!(report["host"]["kernel"].is_string() && report["max_rate_per_s"].is_null());
    assert!(entries(dir.path()).is_empty());
}

#[test]
fn a_test_that_cannot_begin_says_why_and_writes_nothing() {
    let dir = temp_dir();
    for (place, flags, expected_status, cause) in [
        ("missing", "--shards 1", 1, "missing"),
        (".", "--space 1000000TiB", 1, "free, and the test needs"),
        (".", "--space 1MiB", 1, "--space must be at least"),
        (".", "--html missing/page.html", 1, "cannot write"),
        (".", "--shards 100000", 2, "--shards"),
    ] {
        let (status, stdout, stderr) = finish(start(keelmq(), &dir.path().join(place), flags));
        assert_eq!((status, stdout.as_str()), (expected_status, ""), "{stderr}");
        assert!(stderr.contains(cause), "{stderr}");
        assert!(entries(dir.path()).is_empty());
    }
}
