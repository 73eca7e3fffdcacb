//! The source keeps its shape: imports point up the table of layers, the files of a folder import each other
//! one way, and only `io` is unsafe.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

/// A module may use those in earlier rows.
const LAYERS: &[&[&str]] = &[
    &["base"],
    &["io", "trace"],
    &["format"],
    &["cache"],
    &["partition"],
    &["storage"],
    &["consensus"],
    &["replica"],
    &["engine", "job"],
    &["tier"],
    &["maintenance", "lookup"],
    &["quota"],
    &["auth"],
    &["meta"],
    &["mail"],
    &["cluster", "coordinator", "net", "queue"],
    &["backup", "health"],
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

/// A module or an item, by its names from the crate's root.
type Name<'a> = Vec<&'a str>;

fn module_of(path: &Path) -> Name<'_> {
    let names = path.iter().map(|name| name.to_str().unwrap().trim_end_matches(".rs"));
    names.filter(|&name| name != "mod").collect()
}

/// Adds each path in the use tree that `tokens` start with, and returns the tokens after the tree.
fn expand<'a, 't>(
    mut tokens: &'t [&'a str],
    mut name: Name<'a>,
    names: &mut Vec<Name<'a>>,
) -> &'t [&'a str] {
    if tokens[0] == "{" {
        while tokens[0] != "}" && tokens[1] != "}" {
            tokens = expand(&tokens[1..], name.clone(), names);
        }
        return &tokens[1 + usize::from(tokens[0] == ",")..];
    }
    match tokens[0] {
        "crate" => name.clear(),
        "super" => _ = name.pop(),
        "self" => {}
        next => name.push(next),
    }
    if let [":", ":", rest @ ..] = &tokens[1..] {
        return expand(rest, name, names);
    }
    names.push(name);
    &tokens[if tokens.get(1) == Some(&"as") { 3 } else { 1 }..]
}

/// What a file names within the crate, apart from what only its tests do.
fn names_in<'a>(module: &Name<'a>, text: &'a str) -> Vec<Name<'a>> {
    let tokens = tokens(text.split("\nmod tests {").next().unwrap());
    let (mut rest, mut names) = (&tokens[..], Vec::new());
    while !rest.is_empty() {
        rest = match rest {
            ["crate" | "super" | "self", ":", ":", ..] => expand(rest, module.clone(), &mut names),
            _ => &rest[1..],
        };
    }
    names
}

/// The imports between a folder's files, or its folders, that are part of a circle. An item that the
/// folder's `mod.rs` exports again counts for the file that defines it.
fn circles(sources: &[(PathBuf, String)]) -> Vec<String> {
    let modules = BTreeMap::from_iter(sources.iter().map(|(path, text)| {
        let module = module_of(path);
        let names = names_in(&module, text);
        (module, names)
    }));
    let mut edges = BTreeSet::new();
    for (module, names) in &modules {
        for name in names {
            let depth = module.iter().zip(name).take_while(|(own, used)| own == used).count();
            let Some(exports) = modules.get(&module[..depth]) else { continue };
            let (Some(own), Some(used)) = (module.get(..=depth), name.get(..=depth)) else {
                continue;
            };
            let export =
                exports.iter().find(|it| it.last() == used.last() && it.len() > used.len());
            let used = export.map_or(used, |it| &it[..=depth]);
            if used != own && used[..depth] == own[..depth] && modules.contains_key(used) {
                edges.insert((own, used));
            }
        }
    }
    loop {
        let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().copied().unzip();
        if edges.extract_if(.., |(from, to)| !used.contains(from) || !users.contains(to)).count()
            == 0
        {
            let show = |(from, to): (&[&str], &[&str])| [from.join("/"), to.join("/")].join(" -> ");
            return edges.into_iter().map(show).collect();
        }
    }
}

#[test]
fn the_files_of_a_folder_import_each_other_one_way() {
    let circles = circles(&sources());
    assert!(circles.is_empty(), "these imports go in a circle: {circles:#?}");
}

#[test]
fn a_circle_is_caught_however_it_is_written() {
    let circles_with = |text: &str| {
        let exports = "mod a; mod b; pub use self::a::{A, f}; pub struct Own;";
        let files = [("x/mod.rs", exports), ("x/a.rs", "use super::b::B;"), ("x/b.rs", text)];
        circles(&files.map(|(path, text)| (path.into(), text.into())))
    };
    for text in ["use super::a::A;", "use super::{Own, A as C,};", "fn g() { crate::x::f() }"] {
        assert_eq!(circles_with(text), ["x/a -> x/b", "x/b -> x/a"], "{text}");
    }
    for text in ["use super::Own;", "#[cfg(test)]\nmod tests { use crate::x::A; }"] {
        assert_eq!(circles_with(text), [""; 0], "{text}");
    }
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
