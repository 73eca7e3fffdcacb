//! Where files lie in a data directory. No name that a client chose is ever part of a path.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::{Owner, object_key};
use super::names::keys_directory_name;
use crate::base::ids::{FileId, KeyFileState, LogId};

pub use super::names::{
    CLAIMS, METADATA, REPAIRING, RESTORING, file_name, footer_group, numbers_in_group,
    parse_journal, parse_log, parse_log_file, parse_object, parse_serial,
};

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
    /// This start of the broker. Its counts are those in the bucket, and are not kept here.
    pub owner: Owner,
    /// The owner is a cluster, and the same on all of its nodes and at every start.
    pub is_shared: bool,
    /// The bucket stays another broker's, and is only read.
    pub is_drill: bool,
}

impl Layout {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into(), tier: None }
    }

    pub fn with_tier(self, tier: Option<Tier>) -> Self {
        Self { tier: tier.map(Arc::new), ..self }
    }

    pub fn may_upload(&self) -> bool {
        self.tier().is_some_and(|tier| !tier.is_drill)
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

    /// Where copies of logs arrive from other nodes.
    pub fn incoming(&self) -> PathBuf {
        self.root.join("incoming")
    }

    /// A copy that is whole. It takes the log's place, at the latest at the next start.
    pub fn replacement(&self, log: LogId) -> PathBuf {
        self.incoming().join(log.to_string())
    }

    /// A copy that is still arriving.
    pub fn partial_replacement(&self, log: LogId) -> PathBuf {
        self.incoming().join(format!("{log}.part"))
    }

    pub fn keys_directory(&self, log: LogId, file_state: KeyFileState) -> PathBuf {
        self.log(log).join(keys_directory_name(file_state))
    }

    /// A file's path, or what a message calls an object.
    pub fn file(&self, id: FileId) -> PathBuf {
        match id.file.is_remote() {
            true => self.object(&object_key(id)),
            false => self.log(id.log).join(file_name(id.file)),
        }
    }
}
