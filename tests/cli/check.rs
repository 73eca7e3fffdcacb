//! `keelmq check`, on directories that a real broker has left and on the format's fixture.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::common::{Broker, Options, Stop, Topic, keelmq, run_to_exit, temp_dir};
use crate::run::{Ran, consume, objects, produce, run, run_command};
use crate::security::SMALL;
use crate::terminal::Terminal;

fn command(directory: &Path, options: &[&str]) -> Command {
    let mut command = keelmq();
    command.arg("check").arg(directory).args(options);
    command
}

fn check(directory: &Path, options: &[&str]) -> Ran {
    run_command(command(directory, options), "")
}

fn files(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| {
        if path.is_dir() { files(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() }
    };
    entries.flat_map(read).collect()
}

/// A running broker with three batches of one message.
fn loaded() -> (Broker, Topic) {
    let broker = Broker::spawn(SMALL);
    let topic = broker.create_topic("orders", 1, &[]);
    ["first\n", "second\n", "third\n"]
        .iter()
        .for_each(|line| _ = produce(&broker, &topic, "", line));
    (broker, topic)
}

#[test]
fn a_directory_is_refused_while_in_use_and_is_sound_and_unchanged_after_a_kill() {
    let (mut broker, _) = loaded();
    let directory = broker.data_dir().to_owned();
    check(&directory, &["--repair"]).fails_with(&["is in use"]);
    broker.stop(Stop::Kill);
    let before = files(&directory);
    for options in [&[][..], &["--repair"]] {
        let said = check(&directory, options).ok();
        assert!(said.starts_with("checked ") && said.ends_with(" in 1 log: no damage\n"), "{said}");
    }
    assert!(files(&directory) == before);
}

#[test]
fn a_damaged_record_is_named_given_up_and_set_aside_and_the_others_are_served() {
    let (mut broker, topic) = loaded();
    broker.stop(Stop::Terminate);
    let directory = broker.data_dir().to_owned();
    let is_segment = |(path, _): &(PathBuf, _)| path.extension().is_some_and(|it| it == "segment");
    let (path, mut bytes) = files(&directory).into_iter().find(is_segment).unwrap();
    let at = bytes.windows(6).position(|it| it == b"second").unwrap();
    bytes[at] ^= 1;
    // Its frame has 98 bytes, and ends with the value and a count of headers.
    let (start, end) = (at + 7 - 98, at + 7);
    fs::write(&path, &bytes).unwrap();
    let (before, name) =
        (files(&directory), path.strip_prefix(&directory).unwrap().to_str().unwrap());

    let ran = check(&directory, &[]);
    assert!(
        ran.stdout
            .starts_with(&format!("lost: {name}, bytes {start} to {}, of topic orders: ", end - 1)),
        "{}",
        ran.stdout
    );
    assert!(ran.stdout.contains("; partition 0, offset 1; "), "{}", ran.stdout);
    ran.fails_with(&["is damaged", "--repair"]);
    let ran = check(&directory, &["--json"]);
    let [finding, summary] = &objects(&ran.stdout)[..] else { panic!("{}", ran.stdout) };
    assert_eq!(
        (ran.status, &finding["grade"], &finding["file"]),
        (1, &json!("lost"), &json!(name))
    );
    assert_eq!(finding["bytes"], json!({"start": start, "end": end}));
    assert_eq!(
        finding["losses"],
        json!([{"partition": 0, "first": 1, "last": 1, "producer": null}])
    );
    assert_eq!((&summary["damage"], &summary["set_aside"]), (&json!(1), &json!(null)));
    assert!(files(&directory) == before);

    let full = fs::OpenOptions::new().write(true).open("/dev/full").unwrap();
    let unseen = command(&directory, &["--repair"]).stdout(full).output().unwrap();
    assert!(String::from_utf8_lossy(&unseen.stderr).contains("nothing was changed"));
    assert!(!unseen.status.success() && files(&directory) == before);

    let said = check(&directory, &["--repair"]).ok();
    let findings = fs::read_to_string(directory.join("damaged/1/findings")).unwrap();
    assert!(said.contains("damaged/1") && said.starts_with(&findings) && findings.contains(name));
    assert_eq!(fs::read(directory.join("damaged/1").join(name.replace('/', "+"))).unwrap(), bytes);
    assert!(check(&directory, &[]).ok().ends_with("no damage\n"));
    broker.resume(SMALL);
    produce(&broker, &topic, "", "fourth\n");
    let read = objects(&consume(&broker, &topic, "--json"));
    let read = Vec::from_iter(read.iter().map(|it| json!([it["offset"], it["value"]])));
    assert_eq!(json!(read), json!([[0, "first"], [2, "third"], [3, "fourth"]]));
}

#[test]
fn what_lies_before_the_cut_in_a_segment_can_be_consumed() {
    let (mut broker, _) = loaded();
    broker.stop(Stop::Terminate);
    let is_segment = |(path, _): &(PathBuf, _)| path.extension().is_some_and(|it| it == "segment");
    let (path, mut bytes) = files(broker.data_dir()).into_iter().find(is_segment).unwrap();
    bytes.truncate(bytes.windows(5).position(|it| it == b"third").unwrap());
    fs::write(&path, &bytes).unwrap();
    broker.resume(SMALL);
    assert_eq!(run(&broker, "consume orders --offset 0 --max 2", "").ok(), "first\nsecond\n");
}

#[test]
fn what_is_no_data_directory_is_refused_and_nothing_is_made() {
    let parent = temp_dir();
    check(&parent.path().join("none"), &["--repair"]).fails_with(&["none", "No such file"]);
    check(parent.path(), &["--repair"]).fails_with(&["is not a data directory"]);
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 0);
    for name in ["logs/app.log", "mending/notes", "repairing"] {
        let path = parent.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, "of another program").unwrap();
    }
    let before = files(parent.path());
    check(parent.path(), &["--repair"]).fails_with(&["is not a data directory"]);
    assert!(files(parent.path()) == before && !parent.path().join("damaged").exists());
    fs::write(parent.path().join("file"), "").unwrap();
    check(&parent.path().join("file"), &[]).fails_with(&["is not a directory"]);
}

/// Copies `data` or `bucket` of the first format's fixture.
fn copy_fixture(part: &str, to: &Path) {
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(part);
    for (path, bytes) in files(&from) {
        let path = to.join(path.strip_prefix(&from).unwrap());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
}

#[test]
fn a_terminal_gets_a_progress_bar_and_damage_beyond_repair_fails_a_repair() {
    let directory = temp_dir();
    copy_fixture("data", directory.path());
    let mut on_terminal = command(directory.path(), &[]);
    on_terminal.env("TERM", "xterm").env_remove("NO_COLOR");
    let (status, shown) = Terminal::start(on_terminal).finish();
    assert!(
        status.success() && shown.contains("checking ") && shown.ends_with("no damage\n"),
        "{shown}"
    );

    ["metadata", "metadata.copy"]
        .iter()
        .for_each(|it| fs::write(directory.path().join(it), "?").unwrap());
    let before = files(directory.path());
    let ran = check(directory.path(), &["--repair"]);
    assert!(ran.stdout.starts_with("beyond repair: metadata"), "{}", ran.stdout);
    ran.fails_with(&["beyond repair"]);
    let (status, log) = run_to_exit(&mut SMALL.command(directory.path(), "127.0.0.1:0"));
    assert!(!status.success() && log.contains("keelmq check"), "{log}");
    assert!(files(directory.path()) == before);
}

/// The simulator reads all of it. This reads what does not expire, with a release's constants.
#[test]
fn the_real_broker_serves_the_fixture() {
    let (mut broker, bucket) = (Broker::spawn(SMALL), temp_dir());
    broker.stop(Stop::Terminate);
    fs::remove_dir_all(broker.data_dir()).unwrap();
    copy_fixture("data", broker.data_dir());
    copy_fixture("bucket", bucket.path());
    let tier = format!("file://{}", bucket.path().display()).leak();
    broker.resume(Options { flags: vec!["--tier", tier].leak(), memory: Some("64MiB"), ..SMALL });
    for (topic, count) in [("plain", 414), ("many", 16_000), ("table", 15), ("remote", 90)] {
        let read = run(&broker, &format!("consume {topic} --exit-at-end --json"), "").ok();
        assert_eq!(read.lines().count(), count, "{topic}");
    }
    broker.stop(Stop::Terminate);
    assert!(!broker.log().contains("ERROR"), "{}", broker.log());
    check(broker.data_dir(), &[]).ok();
}
