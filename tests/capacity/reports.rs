//! What is drawn from saved reports. They are made from a real one in the format of release 0.1.0.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::common::temp_dir;
use crate::{finish, json_of, list, start_in};

const OLD: &str = include_str!("report-0.1.0.json");

/// Saves the report as that of an idle machine, after a `change`.
fn save(dir: &Path, name: &str, change: impl FnOnce(&mut Value)) {
    let mut report: Value = serde_json::from_str(OLD).unwrap();
    (report["warnings"], report["verdict"]) = (json!([]), json!("conclusive"));
    change(&mut report);
    let rate = report["max_rate_per_s"].clone();
    report["searches"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["max_rate_per_s"] = rate.clone());
    fs::write(dir.join(format!("{name}.json")), report.to_string()).unwrap();
}

#[test]
fn among_hundreds_the_odd_machine_is_named_and_so_is_every_report_that_does_not_count() {
    let dir = temp_dir();
    for number in 0..300 {
        save(dir.path(), &format!("m{number}"), |it| {
            it["max_rate_per_s"] = json!(100_000 + 20 * number)
        });
    }
    save(dir.path(), "slow", |it| {
        (it["max_rate_per_s"], it["host"]["kernel"]) = (json!(50_000), json!("<b>4.19"));
    });
    save(dir.path(), "small", |it| it["settings"]["size_bytes"] = json!(100));
    save(dir.path(), "stopped", |it| it["error"] = json!("interrupted"));
    fs::write(dir.path().join("torn.json"), &OLD[..OLD.len() / 2]).unwrap();

    let flags = "--compare . missing.json --html page.html";
    let comparison = json_of(start_in(dir.path(), &format!("{flags} --json")));
    assert_eq!(comparison["compared"], 301);
    assert_eq!(comparison["figures"]["max_rate_per_s"]["median"], 102_980.0);
    let odd = list(&comparison["machines"]).iter().filter(|it| it["status"] != "typical");
    let odd = Vec::from_iter(odd.map(|it| json!([it["name"], it["left_out"]["cause"]])));
    let expected = json!([
        ["slow", null],
        ["small", "other_settings"],
        ["stopped", "unfinished"],
        ["torn", "damaged"],
        ["missing", "unreadable"],
    ]);
    assert_eq!(json!(odd), expected);
    let page = fs::read_to_string(dir.path().join("page.html")).unwrap();
    assert!(page.contains("kernel is &lt;b&gt;4.19") && page.contains("m299"));

    let (status, stdout, _) = finish(start_in(dir.path(), flags));
    assert!(status == 0 && stdout.ends_with("1 outlier: slow.\n"), "{stdout}");
    assert_eq!(finish(start_in(dir.path(), "--compare torn.json")).0, 1);
}

#[test]
fn an_old_report_sizes_what_it_has_measured_and_refuses_the_rest() {
    let dir = temp_dir();
    fs::write(dir.path().join("old.json"), OLD).unwrap();
    let flags = "--sizing old.json --rate 10000 --retention 30d";
    let sizing = json_of(start_in(dir.path(), &format!("{flags} --disk-size 10TB --json")));
    // Three copies take 81.2 TB, and a node may fill 7 TB.
    assert!(sizing["all_up"]["nodes"] == 12 && sizing["one_down"]["nodes"] == 13, "{sizing}");
    assert_eq!(sizing["one_down"]["first_limit"], "disk_space");

    for rate in (200_000..500_000).step_by(37_250) {
        let sizing =
            json_of(start_in(dir.path(), &format!("--sizing old.json --rate {rate} --json")));
        assert!(
            sizing["one_down"]["nodes"].as_u64() >= sizing["all_up"]["nodes"].as_u64(),
            "{sizing}"
        );
    }
    let (status, stdout, _) = finish(start_in(dir.path(), flags));
    assert!(status == 0 && stdout.contains("Disk space is not judged"), "{stdout}");
    for (flags, expected_status, cause) in [
        ("--sizing old.json --rate 1 --cold-readers 1", 1, "the disk's reads"),
        ("--sizing old.json --check old.json", 1, "among the reports"),
        ("--sizing old.json", 2, "--rate"),
        ("--compare old.json --consumers 1", 2, "--consumers"),
    ] {
        let (status, _, stderr) = finish(start_in(dir.path(), flags));
        assert!(status == expected_status && stderr.contains(cause), "{stderr}");
    }
}
