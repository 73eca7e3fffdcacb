//! The mix of producers and readers, from flags and from a TOML file whose keys are the flags' names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Spanned, Value};

use super::values::{parse_count, parse_size, parse_space};
use crate::base::text_file;

const KEYS: &str = "size, batch, producers, partitions, consumers, cold-readers or backlog";

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Mix")]
#[group(conflicts_with_all = ["compare", "listen", "peer", "check"])]
pub struct Mix {
    /// A TOML file with any of the flags below as keys; a flag overrides its key
    #[arg(long, value_name = "FILE")]
    mix: Option<PathBuf>,
    /// Bytes in each message's value [default: 1KiB]
    #[arg(long, value_parser = parse_size)]
    pub size: Option<u32>,
    /// Messages in each request [default: as many as make 16KiB]
    #[arg(long, value_name = "N", value_parser = parse_batch)]
    pub batch: Option<u32>,
    /// Connections that produce [default: 16 for each shard]
    #[arg(long, value_name = "N", value_parser = parse_width, conflicts_with = "sizing")]
    pub producers: Option<u32>,
    /// Partitions in all [default: 8 for each shard]
    #[arg(long, value_name = "N", value_parser = parse_width, conflicts_with = "sizing")]
    pub partitions: Option<u32>,
    /// Consumers that each read every message as it arrives [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_readers)]
    pub consumers: Option<u32>,
    /// Consumers that each read old messages from the disk, as fast as new ones arrive [default: 0]
    #[arg(long, value_name = "N", value_parser = parse_readers)]
    pub cold_readers: Option<u32>,
    /// How much to write for the cold readers first [default: 512MiB on each shard]
    #[arg(long, value_name = "SIZE", value_parser = parse_space, conflicts_with = "sizing")]
    pub backlog: Option<u64>,
}

fn parse_batch(text: &str) -> Result<u32, String> {
    parse_count(text, 1..=1_000_000)
}

fn parse_width(text: &str) -> Result<u32, String> {
    parse_count(text, 1..=10_000)
}

fn parse_readers(text: &str) -> Result<u32, String> {
    parse_count(text, 0..=100)
}

impl Mix {
    /// The flags, with the file's values for those that are not given.
    pub fn resolve(&self) -> Result<Self, String> {
        let file = self.mix.as_deref().map(read).transpose()?.unwrap_or_default();
        Ok(Self {
            mix: None,
            size: self.size.or(file.size),
            batch: self.batch.or(file.batch),
            producers: self.producers.or(file.producers),
            partitions: self.partitions.or(file.partitions),
            consumers: self.consumers.or(file.consumers),
            cold_readers: self.cold_readers.or(file.cold_readers),
            backlog: self.backlog.or(file.backlog),
        })
    }

    fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        fn fill<T>(field: &mut Option<T>, value: Result<T, String>) -> Result<(), String> {
            field.replace(value?).map_or(Ok(()), |_| Err("it is set twice".into()))
        }
        let text = match value {
            Value::String(text) => Ok(text.trim().to_owned()),
            Value::Integer(number) => Ok(number.to_string()),
            _ => Err(format!("expected a whole number or a string, not this {}", value.type_str())),
        };
        let outcome = match key.to_ascii_lowercase().replace('_', "-").as_str() {
            "size" => fill(&mut self.size, text.and_then(|it| parse_size(&it))),
            "batch" => fill(&mut self.batch, text.and_then(|it| parse_batch(&it))),
            "producers" => fill(&mut self.producers, text.and_then(|it| parse_width(&it))),
            "partitions" => fill(&mut self.partitions, text.and_then(|it| parse_width(&it))),
            "consumers" => fill(&mut self.consumers, text.and_then(|it| parse_readers(&it))),
            "cold-readers" => fill(&mut self.cold_readers, text.and_then(|it| parse_readers(&it))),
            "backlog" => fill(&mut self.backlog, text.and_then(|it| parse_space(&it))),
            _ => return Err(format!("no key is named {key:?}; use {KEYS}")),
        };
        outcome.map_err(|problem| format!("{key}: {problem}"))
    }
}

fn read(path: &Path) -> Result<Mix, String> {
    let text = text_file::read_toml(path);
    let text = text.map_err(|error| format!("cannot read the mix {path:?}: {error}"))?;
    parse(&text).map_err(|(offset, problem)| {
        format!("mix {path:?}, line {}: {problem}", text_file::line_at(&text, offset))
    })
}

/// An error comes with its offset in `text`.
fn parse(text: &str) -> Result<Mix, (usize, String)> {
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        (error.span().map_or(0, |span| span.start), error.message().replace(char::is_control, " "))
    })?;
    if table.is_empty() {
        return Err((0, format!("the file has no keys; use {KEYS}")));
    }
    let mut mix = Mix::default();
    for (key, value) in &table {
        mix.set(key.get_ref(), value).map_err(|problem| (key.span().start, problem))?;
    }
    Ok(mix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str, flags: Mix) -> Result<Mix, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Mix { mix: Some(file.path().into()), ..flags }.resolve()
    }

    #[test]
    fn a_file_as_windows_saves_it_is_read_and_a_flag_overrides_it() {
        let text =
            "\u{feff}\r\nSize = '2KiB'\r\n\r\ncold_readers = 1 # a replay\r\nconsumers = 2\r\n";
        let flags = Mix { consumers: Some(0), ..Mix::default() };
        let expected = Mix { size: Some(2048), cold_readers: Some(1), ..flags.clone() };
        assert_eq!(resolved(text, flags), Ok(expected));
    }

    #[test]
    fn a_mistake_is_reported_with_its_line_and_cause() {
        for (mistake, cause) in [
            ("readers = 4", "no key is named \"readers\""),
            ("[mix]", "no key is named \"mix\""),
            ("consumers = -1", "consumers: expected a whole number from 0 to 100"),
            ("consumers = 1.5", "not this float"),
            ("size = 1KiB", "quoted"),
            ("backlog = 4", "at least 1MB"),
            ("batch = 3", "set twice"),
        ] {
            let error = resolved(&format!("BATCH = 2\n\n{mistake}\n"), Mix::default()).unwrap_err();
            assert!(error.contains("line 3") && error.contains(cause), "{error}");
        }
        assert!(resolved("\n", Mix::default()).unwrap_err().contains("no keys"));
    }
}
