//! The files of a broker's key index, as its data directory shows them.

use std::fs::DirEntry;
use std::path::{Path, PathBuf};

use super::generator::Micros;
use crate::base::ids::{KeyFileState, LogId};
use crate::format::layout::Layout;

/// Each file's path and length, in order. The broker is running, so any may be gone by now.
pub fn files(data_dir: &Path, file_state: KeyFileState) -> Vec<(PathBuf, u64)> {
    let entries = |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten();
    let layout = Layout::new(data_dir);
    let log = |entry: DirEntry| entry.file_name().to_str()?.parse().ok().map(LogId);
    let files = entries(layout.logs())
        .filter_map(log)
        .flat_map(|log| entries(layout.keys_directory(log, file_state)));
    let mut files: Vec<_> =
        files.filter_map(|it| Some((it.path(), it.metadata().ok()?.len()))).collect();
    files.sort();
    files
}

/// Sorts the ack latency of a run's slices by whether the index was compacted in them.
pub struct CompactionWatch {
    data_dir: PathBuf,
    compacted: Vec<(PathBuf, u64)>,
    pub compacting: Micros,
    pub otherwise: Micros,
}

impl CompactionWatch {
    pub fn new(data_dir: &Path) -> Self {
        let (compacting, otherwise) = Default::default();
        Self { data_dir: data_dir.into(), compacted: Vec::new(), compacting, otherwise }
    }

    /// Ends a slice. Compaction has run in it if a compacted file has come, grown or gone.
    pub fn add(&mut self, ack: &Micros) {
        let before =
            std::mem::replace(&mut self.compacted, files(&self.data_dir, KeyFileState::Compacted));
        if before == self.compacted { &mut self.otherwise } else { &mut self.compacting }.add(ack);
    }
}
