//! Where files lie in a data directory. No name that a client chose is ever part of a path.

use std::path::{Path, PathBuf};

use crate::base::ids::{Column, Epoch, FileId, LogFile, LogId, Serial, Shelf};

pub const METADATA: &str = "metadata";
pub const MANIFEST: &str = "manifest";

#[derive(Clone, Debug)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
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

    pub fn file(&self, FileId { log, file }: FileId) -> PathBuf {
        self.log(log).join(match file {
            LogFile::Segment(number) => format!("{number:010}.segment"),
            LogFile::Pack(number) => format!("{number:010}.pack"),
            LogFile::Index { partition, column, chunk } => match column {
                Column::Offsets => format!("{partition}-{chunk}.offsets"),
                Column::Batches => format!("{partition}-{chunk}.batches"),
            },
            LogFile::Keys(shelf, Serial { epoch, number }) => {
                format!("{}/{}-{number}.keys", shelf_name(shelf), epoch.0)
            }
            LogFile::Scratch(number) => format!("{number}.scratch"),
            LogFile::Manifest => MANIFEST.into(),
            LogFile::Checkpoint { slot } => format!("{slot}.checkpoint"),
        })
    }
}

fn shelf_name(shelf: Shelf) -> &'static str {
    match shelf {
        Shelf::Writing => "writing",
        Shelf::Compacted => "compacted",
    }
}

/// Takes the name of a file on a shelf.
pub fn parse_serial(name: &str) -> Option<Serial> {
    let (epoch, number) = name.strip_suffix(".keys")?.split_once('-')?;
    Some(Serial { epoch: Epoch(epoch.parse().ok()?), number: number.parse().ok()? })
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
        "offsets" => index(Column::Offsets),
        "batches" => index(Column::Batches),
        "scratch" => stem.parse().ok().map(LogFile::Scratch),
        "checkpoint" => stem.parse().ok().map(|slot| LogFile::Checkpoint { slot }),
        _ => None,
    }
}
