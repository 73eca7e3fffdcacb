//! Finds a workload by name or path, and reads its TOML.

use std::collections::BTreeMap;
use std::io;

use toml::{Spanned, Value};

use super::{SETTINGS, TOPIC_CONFIG, Workload};
use crate::base::text_file;

macro_rules! built_in {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("../../../bench/", $name, ".toml")))),*]
    };
}

/// The name and text of each file in `bench/`.
const BUILT_IN: &[(&str, &str)] = built_in![
    "one-producer",
    "many-producers",
    "fixed-rate",
    "pipelined",
    "batches",
    "async-batches",
    "idempotent-producers",
    "idempotent-batches",
    "lz4-producers",
    "lz4-batches",
    "tls-producers",
    "tls-batches",
    "consume",
    "light-producer",
    "beside-bulk",
    "beside-gzip",
    "beside-metadata",
    "beside-new-topics",
    "beside-idle-topics",
    "end-to-end",
    "one-partition",
    "many-connections",
    "many-topics",
    "backlog",
    "ten-thousand-topics",
    "ten-thousand-connections",
    "cold-read",
    "one-of-200",
    "scan",
    "retention",
    "compaction",
    "find",
    "work-queue",
    "long-queue",
    "delayed-queue",
    "keyed-producers",
    "keyed-batches",
    "keyed-rate",
    "tier",
    "tier-rate",
];

/// Why a workload could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0:?} is neither a file nor a built-in workload; `keelmq bench --list` names those")]
    Unknown(String),
    #[error("cannot read the workload {path:?}: {source}")]
    Read { path: String, source: io::Error },
    #[error("workload {path:?}, line {line}: {problem}")]
    Line { path: String, line: usize, problem: String },
}

impl Workload {
    /// The names of the workloads that are built into the binary.
    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|(name, _)| *name)
    }

    /// Loads the built-in workload of that name, or else the file at that path.
    pub fn load(name_or_path: &str) -> Result<Self, LoadError> {
        match BUILT_IN.iter().find(|(name, _)| name.eq_ignore_ascii_case(name_or_path)) {
            Some((name, text)) => parse(name, text),
            None => match text_file::read_toml(name_or_path.as_ref()) {
                Ok(text) => parse(name_or_path, &text),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    Err(LoadError::Unknown(name_or_path.to_owned()))
                }
                Err(source) => Err(LoadError::Read { path: name_or_path.to_owned(), source }),
            },
        }
    }
}

fn parse(path: &str, text: &str) -> Result<Workload, LoadError> {
    let error_at = |offset: usize, problem: String| LoadError::Line {
        path: path.to_owned(),
        line: text_file::line_at(text, offset),
        problem,
    };
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let problem = error.message().replace(char::is_control, " ");
        error_at(error.span().map_or(0, |span| span.start), problem)
    })?;

    if table.is_empty() {
        return Err(error_at(0, "the file has no settings".to_owned()));
    }

    let stem = std::path::Path::new(path).file_stem().unwrap_or_default();
    let mut workload =
        Workload { name: stem.to_string_lossy().into_owned(), ..Workload::default() };
    let mut seen = Vec::new();
    for (key, value) in &table {
        let name = normalized(key.get_ref());
        let outcome = match seen.contains(&name) {
            true => Err(format!("{name} is set twice")),
            false => set(&mut workload, &name, value),
        };
        outcome.map_err(|problem| error_at(key.span().start, problem))?;
        seen.push(name);
    }
    Ok(workload)
}

fn normalized(key: &str) -> String {
    key.to_ascii_lowercase().replace('_', "-")
}

fn set(workload: &mut Workload, name: &str, value: &Value) -> Result<(), String> {
    match (name, value) {
        ("description", _) => scalar(name, value).map(|text| workload.description = text),
        (TOPIC_CONFIG, Value::Table(table)) => set_topic_config(workload, "", table),
        _ => {
            let Some(setting) = SETTINGS.iter().find(|setting| setting.name == name) else {
                let names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
                return Err(format!("no setting is named {name:?}; use {}", names.join(", ")));
            };
            let text = scalar(name, value)?;
            (setting.apply)(workload, &text)
                .map_err(|problem| format!("{name} = {text:?}: {problem}"))
        }
    }
}

/// TOML reads an unquoted `flush.mode` as a nested table, so nesting is joined with dots again.
fn set_topic_config(
    workload: &mut Workload,
    prefix: &str,
    table: &toml::Table,
) -> Result<(), String> {
    for (key, value) in table {
        let name = format!("{prefix}{key}");
        match value {
            Value::Table(table) => set_topic_config(workload, &format!("{name}."), table)?,
            // A line added at the end of a file lands in its last table.
            _ if SETTINGS.iter().any(|setting| setting.name == normalized(&name)) => {
                return Err(format!("{name} is not a topic setting; move it above this table"));
            }
            _ => workload.set_topic_config(&name, &scalar(&name, value)?),
        }
    }
    Ok(())
}

fn scalar(name: &str, value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.trim().to_owned()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err(format!("{name:?} takes a number or a string, not this {}", value.type_str())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::batch::Codec;

    #[test]
    fn every_file_in_the_bench_directory_is_built_in_and_valid() {
        let directory = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/bench")).unwrap();
        let mut files = 0;
        for path in directory.map(|entry| entry.unwrap().path()) {
            if path.extension().is_some_and(|extension| extension == "toml") {
                let from_file = Workload::load(path.to_str().unwrap()).unwrap();
                assert_eq!(Workload::load(&from_file.name).unwrap(), from_file);
                assert_eq!(from_file.check(), Ok(()));
                files += 1;
            }
        }
        assert_eq!(files, BUILT_IN.len());
    }

    #[test]
    fn a_variant_differs_from_its_plain_workload_only_in_what_it_is_named_for() {
        for (shape, plain) in [("producers", "many-producers"), ("batches", "batches")] {
            let plain = Workload::load(plain).unwrap();
            assert!(plain.depth <= 5, "Kafka remembers five batches of an idempotent producer");
            for (kind, expected) in [
                ("idempotent", Workload { idempotent: true, ..plain.clone() }),
                ("lz4", Workload { compressible: true, compression: Codec::Lz4, ..plain.clone() }),
                ("tls", Workload { tls: true, ..plain.clone() }),
            ] {
                let variant = Workload::load(&format!("{kind}-{shape}")).unwrap();
                let Workload { name, description, .. } = variant.clone();
                assert_eq!(variant, Workload { name, description, ..expected });
            }
        }
    }

    #[test]
    fn a_file_as_windows_saves_it_reads_like_a_clean_one() {
        let clean = "size = '2KiB'\nacks = 'all'\n[topic-config]\n'flush.ms' = '5'\n";
        let saved = "\u{feff}\r\nSize\u{a0}= 2048\r\nACKS = 'All'\r\n\r\n[Topic_Config]\r\nflush.ms = 5\r\n";
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("mine.toml");
        for bytes in [saved.as_bytes(), &utf16] {
            std::fs::write(&path, bytes).unwrap();
            let workload = Workload::load(path.to_str().unwrap()).unwrap();
            assert_eq!(workload, parse("mine", clean).unwrap());
        }
    }

    #[test]
    fn an_empty_file_is_not_taken_for_the_defaults() {
        assert!(parse("w.toml", "\n").unwrap_err().to_string().contains("no settings"));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_cause() {
        for (mistake, cause) in [
            ("conections = 4", "no setting is named \"conections\""),
            ("connections = 0", "from 1 to"),
            ("connections = 1.000", "whole number"),
            ("connections = [1]", "not this array"),
            ("acks = 2", "0, 1 or all"),
            ("size = 1KiB", "quoted"),
            ("depth = 3", "set twice"),
            ("[topic-config]\nrate = 5", "move it above"),
        ] {
            let error = parse("w.toml", &format!("DEPTH = 2\n\n{mistake}\n")).unwrap_err();
            let message = error.to_string();
            assert!(message.contains("line 3") && message.contains(cause), "{message}");
        }
    }
}
