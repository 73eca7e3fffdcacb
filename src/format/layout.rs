//! Where files lie in a data directory. No name that a client chose is ever part of a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::{Owner, object_key};
use super::twins::ROSTER_TWINS;
use crate::base::ids::{Column, Epoch, FileId, LogFile, LogId, Serial, Shelf};

pub const METADATA: &str = "metadata";
/// The metadata, until a restore has made all the logs.
pub const RESTORING: &str = "restoring";
/// It is there while a repair puts its files in place.
pub const REPAIRING: &str = "repairing";
pub const MANIFEST: &str = "manifest";
pub const ROSTER: &str = "roster";

#[derive(Clone, Debug)]
pub struct Layout {
    root: PathBuf,
    tier: Option<Arc<Tier>>,
}

/// The bucket that old data goes to.
#[derive(Debug)]
pub struct Tier {
    /// For messages to the operator.
    pub url: String,
    /// This broker.
    pub owner: Owner,
}

impl Layout {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), tier: None }
    }

    pub fn with_tier(self, tier: Option<Tier>) -> Self {
        Self { tier: tier.map(Arc::new), ..self }
    }

    pub fn tier(&self) -> Option<&Tier> {
        self.tier.as_deref()
    }

    /// What a message calls an object.
    pub fn object(&self, key: &str) -> PathBuf {
        Path::new(self.tier().map_or("", |tier| &tier.url)).join(key)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn metadata(&self) -> PathBuf {
        self.root.join(METADATA)
    }

    pub fn journals(&self) -> PathBuf {
        self.root.join("journals")
    }

    pub fn journal(&self, number: usize) -> PathBuf {
        self.journals().join(format!("{number}.journal"))
    }

    pub fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub fn log(&self, log: LogId) -> PathBuf {
        self.logs().join(log.to_string())
    }

    pub fn shelf(&self, log: LogId, shelf: Shelf) -> PathBuf {
        self.log(log).join(shelf_name(shelf))
    }

    /// A file's path, or what a message calls an object.
    pub fn file(&self, id: FileId) -> PathBuf {
        match id.file.is_remote() {
            true => self.object(&object_key(id)),
            false => self.log(id.log).join(file_name(id.file)),
        }
    }
}

pub(super) fn file_name(file: LogFile) -> String {
    let keys = |Serial { epoch, number }| format!("{}-{number}.keys", epoch.0);
    match file {
        LogFile::Segment(number) => format!("{number:010}.segment"),
        LogFile::Pack(number) => format!("{number:010}.pack"),
        LogFile::Object(number) => format!("{number:010}.object"),
        LogFile::Footer(number) => format!("{number:010}.footer"),
        LogFile::Index { partition, column, chunk } => match column {
            Column::Offsets => format!("{partition}-{chunk}.offsets"),
            Column::Batches => format!("{partition}-{chunk}.batches"),
            Column::Aborts => format!("{partition}-{chunk}.aborts"),
        },
        LogFile::Keys(shelf, serial) => format!("{}/{}", shelf_name(shelf), keys(serial)),
        LogFile::KeysObject(serial) => keys(serial),
        LogFile::Scratch(number) => format!("{number}.scratch"),
        LogFile::Manifest => MANIFEST.into(),
        LogFile::Roster => ROSTER.into(),
        LogFile::RosterCopy => ROSTER_TWINS[1].into(),
        LogFile::Checkpoint { slot } => format!("{slot}.checkpoint"),
    }
}

fn shelf_name(shelf: Shelf) -> &'static str {
    match shelf {
        Shelf::Writing => "writing",
        Shelf::Compacted => "compacted",
        Shelf::Uploaded => "uploaded",
    }
}

/// Takes the name of a file on a shelf.
pub fn parse_serial(name: &str) -> Option<Serial> {
    let (epoch, number) = name.strip_suffix(".keys")?.split_once('-')?;
    Some(Serial { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? })
}

pub fn parse_object(name: &str) -> Option<u32> {
    name.strip_suffix(".object")?.parse().ok()
}

pub fn parse_journal(name: &str) -> Option<usize> {
    name.strip_suffix(".journal")?.parse().ok()
}

pub fn parse_log(name: &str) -> Option<LogId> {
    name.parse().ok().map(LogId)
}

pub fn parse_log_file(name: &str) -> Option<LogFile> {
    let Some((stem, extension)) = name.split_once('.') else {
        return (name == MANIFEST).then_some(LogFile::Manifest);
    };
    let index = |column| {
        let (partition, chunk) = stem.split_once('-')?;
        Some(LogFile::Index {
            partition: partition.parse().ok()?,
            column,
            chunk: chunk.parse().ok()?,
        })
    };
    match extension {
        "segment" => stem.parse().ok().map(LogFile::Segment),
        "pack" => stem.parse().ok().map(LogFile::Pack),
        "footer" => stem.parse().ok().map(LogFile::Footer),
        "offsets" => index(Column::Offsets),
        "batches" => index(Column::Batches),
        "aborts" => index(Column::Aborts),
        "scratch" => stem.parse().ok().map(LogFile::Scratch),
        "checkpoint" => stem.parse().ok().map(|slot| LogFile::Checkpoint { slot }),
        _ => None,
    }
}
