//! Checks that `docs/settings.md` agrees with the code.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::sources;
use crate::meta::{SETTINGS, SHARE_SETTINGS};

const PAGE: &str = include_str!("../../../docs/settings.md");

/// The modules that decide what a client or an operator is refused.
const GUARDS: &[&str] = &[
    "auth",
    "base/limits.rs",
    "base/text_file.rs",
    "coordinator",
    "format/batch",
    "http",
    "kafka",
    "lookup/find.rs",
    "meta",
    "net/connection.rs",
    "net/handshake",
    "net/outgoing.rs",
    "quota",
    "server/config.rs",
];

/// The bounds in those modules that no user meets.
const INTERNAL: &[&str] = &[
    "coordinator:MAX_ENTRIES",
    "coordinator:MAX_NAME_BYTES",
    "http:MAX_LISTINGS",
    "kafka:MAX_STRING_BYTES",
    "kafka:MAX_WHOLE_BYTES",
    "kafka:MAX_WHOLE_PARTITIONS",
    "lookup:MAX_CANDIDATES",
    "meta:MAX_QUOTED_BYTES",
    "net:MAX_SPARES",
];

/// What is in backticks in the first cell of each row under a heading, up to a space or `=`.
fn names_under(heading: &str) -> BTreeSet<&'static str> {
    let section = PAGE.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let quoted = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
    quoted.filter_map(|text| text.split([' ', '=']).next()).collect()
}

fn constants(path: &Path) -> Vec<String> {
    if path.is_dir() {
        return fs::read_dir(path).unwrap().flat_map(|it| constants(&it.unwrap().path())).collect();
    } else if path.extension().is_none_or(|it| it != "rs") {
        return Vec::new();
    }
    let text = fs::read_to_string(path).unwrap();
    let names = text.split(" const MAX_").skip(1).chain(text.split("\nconst MAX_").skip(1));
    names.filter_map(|rest| Some(format!("MAX_{}", rest.split_once(':')?.0))).collect()
}

#[test]
fn the_page_has_every_setting_and_no_other() {
    let command = sources::augment(clap::Command::new("serve"));
    let flags =
        Vec::from_iter(command.get_arguments().map(|it| format!("--{}", it.get_long().unwrap())));
    assert_eq!(names_under("Broker settings"), flags.iter().map(String::as_str).collect());
    assert_eq!(names_under("Topic settings"), SETTINGS.iter().map(|it| it.0).collect());
    assert_eq!(names_under("Share groups"), SHARE_SETTINGS.iter().map(|it| it.0).collect());
}

/// A row of the page's limits names its constants in a comment, as `module:NAME`.
#[test]
fn the_page_has_every_limit_and_no_other() {
    let comments = PAGE.split("<!--").skip(1).filter_map(|rest| rest.split_once("-->"));
    let listed = comments
        .flat_map(|(comment, _)| comment.split_whitespace())
        .chain(INTERNAL.iter().copied());
    let found = GUARDS.iter().flat_map(|guard| {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(guard);
        let module = guard.split('/').next().unwrap();
        constants(&path).into_iter().map(move |name| format!("{module}:{name}"))
    });
    let [listed, found]: [BTreeSet<_>; 2] = [listed.map(String::from).collect(), found.collect()];
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&found)), [""; 0]);
}
