//! The names of the files in a data directory and of the objects in a bucket, and how they are parsed.

use std::fmt::Display;
use std::ops::Range;
use std::str::FromStr;

use crate::base::ids::{
    Column, Epoch, KeyFileState, LeaderEpoch, LogFile, LogId, NodeId, Serial, Uploader,
};

pub const METADATA: &str = "metadata";
/// The metadata, until a restore has made all the logs.
pub const RESTORING: &str = "restoring";
/// It is there while a repair puts its files in place.
pub const REPAIRING: &str = "repairing";
/// The owners that this directory may have written to its bucket.
pub const CLAIMS: &str = "claims";
pub const MANIFEST: &str = "manifest";
pub const LIVE_SET: &str = "roster";
pub const LIVE_SET_COPY: &str = "roster.copy";

/// Few enough to be listed at once. A start lists only the directories.
const FOOTERS_PER_GROUP: u32 = if cfg!(test) { 16 } else { 4096 };

/// The directory that has an object's footer.
pub fn footer_group(number: u32) -> LogFile {
    LogFile::FooterGroup(number / FOOTERS_PER_GROUP)
}

/// The objects whose footers a directory has.
pub fn numbers_in_group(group: u32) -> Range<u32> {
    let [start, end] = [0, 1].map(|it| group.saturating_add(it).saturating_mul(FOOTERS_PER_GROUP));
    start..end
}

pub fn file_name(file: LogFile) -> String {
    let keys = |Serial { epoch, number, node }| match node {
        None => format!("{}-{number}.keys", epoch.0),
        Some(node) => format!("{}-{number}-{node}.keys", epoch.0),
    };
    match file {
        LogFile::Segment(number) => format!("{number:010}.segment"),
        LogFile::Pack(number) => format!("{number:010}.pack"),
        LogFile::Object { number, owner } => match (owner.epoch.0, owner.leader_epoch.0) {
            (0, 0) => format!("{number:010}.object"),
            (epoch, 0) => format!("{number:010}-{epoch}.object"),
            (epoch, leader_epoch) => format!("{number:010}-{epoch}-{leader_epoch}.object"),
        },
        LogFile::Footer(number) => format!("{number:010}.footer"),
        LogFile::ChainFooter(number) => {
            format!("{}/{number:010}.footer", file_name(footer_group(number)))
        }
        LogFile::FooterGroup(group) => format!("{group}.footers"),
        LogFile::Index { partition, column, chunk } => match column {
            Column::Offsets => format!("{partition}-{chunk}.offsets"),
            Column::Batches => format!("{partition}-{chunk}.batches"),
            Column::Aborts => format!("{partition}-{chunk}.aborts"),
        },
        LogFile::Keys(file_state, serial) => {
            format!("{}/{}", keys_directory_name(file_state), keys(serial))
        }
        LogFile::KeysObject(serial) => keys(serial),
        LogFile::Scratch(number) => format!("{number}.scratch"),
        LogFile::Manifest => MANIFEST.into(),
        LogFile::LiveSet => LIVE_SET.into(),
        LogFile::LiveSetCopy => LIVE_SET_COPY.into(),
        LogFile::Checkpoint { slot } => format!("{slot}.checkpoint"),
    }
}

pub(super) fn keys_directory_name(file_state: KeyFileState) -> &'static str {
    match file_state {
        KeyFileState::Writing => "writing",
        KeyFileState::Compacted => "compacted",
        KeyFileState::Uploaded => "uploaded",
    }
}

/// A number as [`file_name`] writes it, with at least so many digits. Under any other spelling, such
/// as `1.segment`, a file is someone else's, and must not be taken for the broker's own.
fn number<T: FromStr + Display>(text: &str, digits: usize) -> Option<T> {
    text.parse().ok().filter(|number| format!("{number:0digits$}") == text)
}

/// Takes the name of a file on a directory of the key index.
pub fn parse_serial(name: &str) -> Option<Serial> {
    let mut parts = name.strip_suffix(".keys")?.splitn(3, '-');
    let (epoch, count) = (Epoch(number(parts.next()?, 1)?), number(parts.next()?, 1)?);
    let node = match parts.next() {
        Some(node) => Some(NodeId(number(node, 1)?)),
        None => None,
    };
    Some(Serial { epoch, number: count, node })
}

/// Returns its number and its owner.
pub fn parse_object(name: &str) -> Option<(u32, Uploader)> {
    let mut parts = name.strip_suffix(".object")?.splitn(3, '-');
    let stem = number(parts.next()?, 10)?;
    let mut next = || parts.next().map_or(Some(0), |it| number(it, 1).filter(|&it| it > 0));
    Some((stem, Uploader { epoch: Epoch(next()?), leader_epoch: LeaderEpoch(next()?) }))
}

pub fn parse_journal(name: &str) -> Option<usize> {
    number(name.strip_suffix(".journal")?, 1)
}

pub fn parse_log(name: &str) -> Option<LogId> {
    name.parse().ok().map(LogId).filter(|log| log.to_string() == name)
}

/// Takes a path within the log's directory.
pub fn parse_log_file(name: &str) -> Option<LogFile> {
    if let Some((_, footer)) = name.split_once('/') {
        let file = LogFile::ChainFooter(number(footer.strip_suffix(".footer")?, 10)?);
        return (file_name(file) == name).then_some(file);
    }
    let Some((stem, extension)) = name.split_once('.') else {
        return (name == MANIFEST).then_some(LogFile::Manifest);
    };
    let index = |column| {
        let (partition, chunk) = stem.split_once('-')?;
        Some(LogFile::Index { partition: number(partition, 1)?, column, chunk: number(chunk, 1)? })
    };
    match extension {
        "segment" => number(stem, 10).map(LogFile::Segment),
        "pack" => number(stem, 10).map(LogFile::Pack),
        "footer" => number(stem, 10).map(LogFile::Footer),
        "footers" => number(stem, 1).map(LogFile::FooterGroup),
        "offsets" => index(Column::Offsets),
        "batches" => index(Column::Batches),
        "aborts" => index(Column::Aborts),
        "scratch" => number(stem, 1).map(LogFile::Scratch),
        "checkpoint" => number(stem, 1).map(|slot| LogFile::Checkpoint { slot }),
        _ => None,
    }
}
