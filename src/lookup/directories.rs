//! A log's index directories, one for each state. They are the only record of which files there are.

use std::sync::Arc;

use super::catalog::IndexFile;
use crate::base::ids::{KeyFileState, LogFile, Serial};
use crate::base::limits::BLOCK_BYTES;
use crate::format::envelope::FormatError;
use crate::format::keys::{Header, Identity, MAX_HEADER_BYTES, Shape};
use crate::format::layout::parse_serial;
use crate::io::{DirectBuffer, FileOp, PathOp};
use crate::job::Files;
use crate::storage::Failure;

/// Makes a file valid: the header is written only once all else is durable.
pub async fn finish(files: &Files, file: LogFile, header: &[u8]) -> Result<(), Failure> {
    files.perform(file, FileOp::Sync).await?;
    files
        .perform(file, FileOp::Write { at: 0, from: vec![DirectBuffer::padded(header).whole()] })
        .await?;
    Ok(())
}

/// Finishes a compacted file so that the files that it replaces may go.
pub async fn finish_durably(files: &Files, file: &IndexFile) -> Result<(), Failure> {
    let mut header = file.identity().encode_header(&file.header);
    // A file without items ends here.
    header.resize(file.header.body_at() as usize * BLOCK_BYTES, 0);
    finish(files, file.id().file, &header).await?;
    files.perform(file.id().file, FileOp::Sync).await?;
    files.on_path(files.keys_directory(file.file_state), PathOp::SyncDirectory).await?;
    files.sync_directory().await
}

/// Returns the finished files from before the start that `own` is of, and removes the others.
pub async fn load(files: &Files, own: Serial) -> Result<Vec<IndexFile>, Failure> {
    let mut found = Vec::new();
    for file_state in KeyFileState::ALL {
        let entries = match files.list(files.keys_directory(file_state)).await {
            Err(Failure::Disk(error)) if error.is_not_found() => continue,
            entries => entries?,
        };
        for entry in entries {
            let Some(serial) =
                parse_serial(&entry.name).filter(|it| (it.epoch, it.node) != (own.epoch, own.node))
            else {
                continue;
            };
            let file = LogFile::Keys(file_state, serial);
            let whole = |header| {
                let file =
                    IndexFile { log: files.log, file_state, serial, header, pin: Arc::default() };
                let is_whole = entry.bytes >= file.source_blocks(0) * BLOCK_BYTES as u64;
                if is_whole { Ok(file) } else { Err(Some(FormatError::Truncated)) }
            };
            match read_header(files, file, serial).await?.and_then(whole) {
                Ok(file) => found.push(file),
                Err(cause) => {
                    if let Some(cause) = cause {
                        tracing::warn!(
                            "{:?} is made again from the log, because {cause}",
                            files.path(file)
                        );
                    }
                    files.remove(file).await?;
                }
            }
        }
    }
    Ok(found)
}

/// The inner error has no cause if the file was never finished.
pub async fn read_header(
    files: &Files,
    file: LogFile,
    serial: Serial,
) -> Result<Result<Header, Option<FormatError>>, Failure> {
    let mut bytes = files.read(file, 0, BLOCK_BYTES).await?;
    if bytes.iter().all(|&byte| byte == 0) {
        return Ok(Err(None));
    }
    let header_bytes = Identity::header_bytes(&bytes).unwrap_or(0);
    if (BLOCK_BYTES + 1..MAX_HEADER_BYTES).contains(&header_bytes) {
        bytes = files.read(file, 0, header_bytes.next_multiple_of(BLOCK_BYTES)).await?;
    }
    let check = |header: Header| {
        let is_writing = matches!(file, LogFile::Keys(KeyFileState::Writing, _));
        if is_writing == matches!(header.shape, Shape::Chained(_)) {
            Ok(header)
        } else {
            Err(FormatError::Contents)
        }
    };
    Ok(Identity { log: files.log, serial }.decode_header(&bytes).and_then(check).map_err(Some))
}
