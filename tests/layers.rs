//! The source keeps its shape: imports point up the table of layers, and only `io` is unsafe.

use std::fs;
use std::path::{Path, PathBuf};

/// A module may use those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["io"],
    &["format"],
    &["cache"],
    &["partition"],
    &["storage"],
    &["replica"],
    &["engine", "job"],
    &["tier"],
    &["maintenance", "lookup"],
    &["auth"],
    &["meta"],
    &["mail"],
    &["coordinator", "net"],
    &["shard"],
    &["check", "store", "kafka", "http"],
    &["server"],
    &["client", "perf", "cli"],
    &["internals", "fuzzing", "simulation"],
];

/// The only uses within a row.
const SIDEWAYS: &[(&str, &str)] = &[("perf", "client"), ("cli", "client"), ("cli", "perf")];

fn row(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

/// Every Rust file, by its path within `src/`, with its text.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut unread, mut sources) = (vec![root.clone()], Vec::new());
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            sources.push((path.strip_prefix(&root).unwrap().into(), text));
        }
    }
    sources
}

/// Words and single marks, apart from those on lines that hold only a comment.
fn tokens(text: &str) -> Vec<&str> {
    let is_mark = |c: char| !c.is_alphanumeric() && c != '_';
    let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let pieces = lines.flat_map(|line| line.split_inclusive(is_mark));
    let tokens = pieces
        .flat_map(|piece| <[&str; 2]>::from(piece.split_at(piece.trim_end_matches(is_mark).len())));
    tokens.filter(|token| !token.trim().is_empty()).collect()
}

/// The first name of the path that `tokens` start with, or of each path in a `{…}` group.
fn heads<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    let (mut heads, mut depth) = (Vec::new(), 0);
    for pair in tokens.windows(2) {
        depth += i32::from(pair[0] == "{") - i32::from(pair[0] == "}");
        match (depth, pair) {
            (0, _) => break,
            (1, ["{" | ",", head]) if *head != "}" => heads.push(*head),
            _ => {}
        }
    }
    heads.extend(tokens.first().filter(|first| **first != "{"));
    heads
}

/// What a file reaches at the crate's root, by `crate::` or by enough of `super::`.
fn imports<'a>(path: &Path, text: &'a str) -> Vec<&'a str> {
    let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
    let (tokens, to_root) = (tokens(text), ["super", ":", ":"].repeat(depth));
    let mut imports = Vec::new();
    for rest in (0..tokens.len()).map(|at| &tokens[at..]) {
        if let Some(rest) = rest.strip_prefix(&["crate", ":", ":"]) {
            imports.extend(heads(rest));
        } else if let Some(rest) = rest.strip_prefix(&to_root[..]) {
            // From an inline module this falls short of the root, and names something else.
            imports.extend(heads(rest).into_iter().filter(|head| row(head).is_some()));
        }
    }
    imports
}

/// The modules that the file uses and may not.
fn violations<'a>(path: &Path, text: &'a str) -> Vec<&'a str> {
    let module = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
    let own_row = row(module).unwrap_or_else(|| panic!("{module} is not in the table of layers"));
    let is_allowed = |used: &str| {
        used == module
            || row(used).is_some_and(|row| row < own_row)
            || SIDEWAYS.contains(&(module, used))
    };
    imports(path, text).into_iter().filter(|used| !is_allowed(used)).collect()
}

#[test]
fn imports_point_up_the_table_of_layers() {
    let mut wrong = Vec::new();
    for (path, text) in sources() {
        if path != Path::new("lib.rs") && path != Path::new("main.rs") {
            wrong.extend(violations(&path, &text).iter().map(|used| format!("{path:?}: {used}")));
        }
    }
    assert!(wrong.is_empty(), "these imports point the wrong way: {wrong:#?}");
}

#[test]
fn an_import_that_points_the_wrong_way_is_caught_however_it_is_written() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("storage/tail.rs", "use crate::shard::Task;", &["shard"]),
        ("storage/tail.rs", "fn f() { crate::kafka::g(crate::base::h()) }", &["kafka"]),
        (
            "storage/tail.rs",
            "use crate::{\n io::{Io, Op},\n meta::{a, b},\n cli,\n};",
            &["meta", "cli"],
        ),
        ("storage/tail.rs", "use crate::*;", &["*"]),
        ("storage/tail.rs", "use super::super::server::Config;", &["server"]),
        ("storage/mod.rs", "use super::server::Config;", &["server"]),
        ("client/mod.rs", "use crate::cli::Args;", &["cli"]),
        ("kafka/mod.rs", "use crate::http::Page;", &["http"]),
        ("cli/mod.rs", "use crate::{client, server};", &[]),
        ("storage/tail.rs", "/// See [`crate::shard`].\npub(crate) use crate::storage::Log;", &[]),
    ];
    for (path, text, expected) in cases {
        assert_eq!(violations(Path::new(path), text), *expected, "{path}: {text}");
    }
}

#[test]
fn unsafe_code_is_denied_everywhere_but_in_io() {
    assert!(include_str!("../Cargo.toml").lines().any(|line| line == r#"unsafe_code = "deny""#));
    // Any mention counts, since `expect`, `warn` and `cfg_attr` can lift the lint too.
    let lifted = sources().into_iter().filter(|(_, text)| tokens(text).contains(&"unsafe_code"));
    let paths: Vec<_> = lifted.map(|(path, _)| path).collect();
    assert!(!paths.is_empty() && paths.iter().all(|path| path.starts_with("io")), "{paths:?}");
}
