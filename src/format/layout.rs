//! Where files lie in a data directory. No name that a client chose is ever part of a path.

use std::path::{Path, PathBuf};

use crate::base::ids::{Column, FileId, LogFile, LogId};

pub const METADATA: &str = "metadata";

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

    pub fn file(&self, FileId { log, file }: FileId) -> PathBuf {
        self.log(log).join(match file {
            LogFile::Segment(number) => format!("{number:010}.segment"),
            LogFile::Index { partition, column: Column::Offsets } => format!("{partition}.offsets"),
            LogFile::Index { partition, column: Column::Batches } => format!("{partition}.batches"),
            LogFile::Checkpoint { slot } => format!("{slot}.checkpoint"),
        })
    }
}

pub fn parse_journal(name: &str) -> Option<usize> {
    name.strip_suffix(".journal")?.parse().ok()
}

pub fn parse_log(name: &str) -> Option<LogId> {
    name.parse().ok().map(LogId)
}

pub fn parse_log_file(name: &str) -> Option<LogFile> {
    let (number, extension) = name.split_once('.')?;
    let number = number.parse().ok()?;
    Some(match extension {
        "segment" => LogFile::Segment(number),
        "offsets" => LogFile::Index { partition: number, column: Column::Offsets },
        "batches" => LogFile::Index { partition: number, column: Column::Batches },
        "checkpoint" => LogFile::Checkpoint { slot: number.try_into().ok()? },
        _ => return None,
    })
}
