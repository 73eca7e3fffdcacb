//! Moves a log's compacted files to the bucket, in step with the data that they cover.
//!
//! A file is *sent* once some of that data has been, so that a restore finds both. When none of the
//! data is local any more, a *stub* takes the file's place: its header, filter and directory. So
//! a query asks the bucket only for the one block that has its key. The maintenance worker runs all this.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::catalog::IndexFile;
use super::directories;
use super::work::{Listing, Outcome};
use crate::base::ids::{KeyFileState, LeaderEpoch, LogFile, Serial};
use crate::base::limits::{BLOCK_BYTES, Limits};
use crate::base::position::Offset;
use crate::base::units::KIB;
use crate::format::bucket::{index_key, object_key};
use crate::format::keys::{Coverage, Header};
use crate::format::layout::parse_serial;
use crate::format::manifest::Manifest;
use crate::io::{DirectBuffer, PathOp};
use crate::job::{Files, Upload};
use crate::storage::{Failure, LogSpec};
use crate::tier::{Ownership, publish};

const COPY_BYTES: usize = 512 * KIB;

pub enum Transfer {
    /// For a replicated log it has the files that the index knows, and reads the headers of the others.
    List(Option<BTreeSet<Serial>>),
    Send(Arc<IndexFile>),
    MakeStub(Arc<IndexFile>),
    /// Makes the stub of a file that another leader has sent.
    Adopt(Serial, Header),
    Delete(Vec<Serial>, LeaderEpoch),
}

impl Transfer {
    /// The local file that it writes.
    pub fn output(&self) -> Option<LogFile> {
        match self {
            Self::MakeStub(file) => Some(LogFile::Keys(KeyFileState::Uploaded, file.serial)),
            Self::Adopt(serial, _) => Some(LogFile::Keys(KeyFileState::Uploaded, *serial)),
            _ => None,
        }
    }

    pub fn memory_bytes(&self, limits: &Limits) -> usize {
        let Self::Send(file) = self else { return COPY_BYTES };
        let file_bytes = file.header.file_blocks() as usize * BLOCK_BYTES;
        COPY_BYTES + file_bytes.min(Upload::memory_bytes(limits.upload_parts))
    }

    pub async fn run(self, files: &Files, limits: &Limits) -> Result<Outcome, Failure> {
        if matches!(self, Self::Send(_) | Self::Delete(..)) {
            Ownership(&files.bucket).claim().await?;
        }
        Ok(match self {
            Self::List(None) => {
                Outcome::Listed(Listing { serials: list(files).await?, others: None })
            }
            Self::List(Some(known)) => Outcome::Listed(list_with_others(files, &known).await?),
            Self::Adopt(serial, header) => Outcome::StubMade(
                make_stub(files, LogFile::KeysObject(serial), serial, header).await?,
            ),
            Self::Send(file) => {
                send(files, &file, limits.upload_parts).await?;
                Outcome::Sent(file.serial)
            }
            Self::MakeStub(file) => Outcome::StubMade(
                make_stub(files, file.id().file, file.serial, file.header.clone()).await?,
            ),
            Self::Delete(serials, leader_epoch) => {
                let is_deposed =
                    files.bucket.is_shared() && publish::is_deposed(files, leader_epoch).await?;
                for &serial in serials.iter().filter(|_| !is_deposed) {
                    files.bucket.delete(&key(files, serial)).await?;
                }
                Outcome::Deleted(serials)
            }
        })
    }
}

/// Makes a stub for every file that the bucket has for a log that is being restored. One that cannot be read
/// leaves a gap, which is backfilled like any other.
pub async fn restore(files: &Files, spec: &LogSpec, manifest: &Manifest) -> Result<(), Failure> {
    for serial in list(files).await? {
        let object = LogFile::KeysObject(serial);
        let Ok(mut header) = directories::read_header(files, object, serial).await? else {
            continue;
        };
        let cuts =
            spec.partitions.iter().zip(&manifest.partitions).flat_map(|(&number, partition)| {
                let later = partition.cuts.iter().filter(|cut| cut.epoch > serial.epoch);
                later.map(move |cut| (number, cut.end..Offset(i64::MAX)))
            });
        header.covers = header.covers.without(&Coverage::from_iter(cuts));
        match make_stub(files, object, serial, header).await {
            Ok(_) | Err(Failure::Damaged { .. }) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}

fn key(files: &Files, serial: Serial) -> String {
    object_key(files.log.file(LogFile::KeysObject(serial)))
}

/// The files of a later epoch are a successor's, unless they are a cluster's own.
async fn list(files: &Files) -> Result<BTreeSet<Serial>, Failure> {
    let entries = files.bucket.list(&index_key(files.log)).await?;
    let serials = entries.iter().filter_map(|entry| parse_serial(&entry.name));
    Ok(serials
        .filter(|it| {
            it.epoch <= files.bucket.owner().epoch
                || (it.node.is_some() && files.bucket.is_shared())
        })
        .collect())
}

async fn list_with_others(files: &Files, known: &BTreeSet<Serial>) -> Result<Listing, Failure> {
    let (serials, mut others) = (list(files).await?, BTreeMap::new());
    for &serial in serials.difference(known) {
        match directories::read_header(files, LogFile::KeysObject(serial), serial).await {
            Ok(header) => others.extend(header.ok().map(|it| (serial, it))),
            Err(Failure::Disk(error)) if error.is_not_found() => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok(Listing { serials, others: Some(others) })
}

async fn send(files: &Files, file: &IndexFile, window: usize) -> Result<(), Failure> {
    let mut upload = files.bucket.upload(key(files, file.serial), window);
    let bytes = file.header.file_blocks() * BLOCK_BYTES as u64;
    for at in (0..bytes).step_by(COPY_BYTES) {
        upload.append(&read(files, file.id().file, at..bytes).await?).await?;
    }
    upload.finish().await
}

async fn make_stub(
    files: &Files,
    source: LogFile,
    serial: Serial,
    header: Header,
) -> Result<IndexFile, Failure> {
    let file = IndexFile {
        log: files.log,
        file_state: KeyFileState::Uploaded,
        serial,
        header,
        pin: Arc::default(),
    };
    files.on_path(files.keys_directory(KeyFileState::Uploaded), PathOp::MakeDirectory).await?;
    files.create(file.id().file).await?;
    let [start, end] =
        [file.header.body_at(), file.source_blocks(0)].map(|it| it * BLOCK_BYTES as u64);
    for at in (start..end).step_by(COPY_BYTES) {
        files.write(file.id().file, at, &mut read(files, source, at..end).await?).await?;
    }
    directories::finish_durably(files, &file).await?;
    Ok(file)
}

/// The first piece of a range.
async fn read(files: &Files, source: LogFile, range: Range<u64>) -> Result<DirectBuffer, Failure> {
    let bytes = COPY_BYTES.min((range.end - range.start) as usize);
    let damage = || Failure::Damaged { file: files.log.file(source), at: range.start };
    match files.read(source, range.start, bytes).await {
        Ok(blocks) if blocks.len() == bytes => Ok(blocks),
        Ok(_) => Err(damage()),
        Err(Failure::Disk(error)) if error.is_not_found() => Err(damage()),
        Err(failure) => Err(failure),
    }
}
