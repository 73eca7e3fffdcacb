//! Claims a data directory for one process.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;
use std::{io, thread};

use super::DiskError;
use crate::base::units::MIB;

/// Creates the directory if need be, and locks it for as long as the result is open. `None` if
/// another has it.
pub fn lock_directory(path: &Path) -> Result<Option<File>, DiskError> {
    let directory =
        create_directory(path).map_err(|cause| DiskError::new("create", path, cause))?;
    match retry_while_held(
        Duration::from_secs(2),
        || directory.try_lock(),
        |error| matches!(error, TryLockError::WouldBlock),
    ) {
        Ok(()) => Ok(Some(directory)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(DiskError::new("lock", path, cause)),
    }
}

fn create_directory(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
    for parent in path.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    File::open(path)
}

/// A twentieth of the file system that holds `directory`, up to a gibibyte.
pub fn default_reserve_bytes(directory: &File) -> u64 {
    let size = nix::sys::statvfs::fstatvfs(directory).map(|it| it.blocks() * it.fragment_size());
    (size.unwrap_or(u64::MAX) / 20 / MIB as u64).clamp(1, 1024) * MIB as u64
}

/// The kernel winds up a killed process's rings after it has gone, and they hold its files.
pub fn retry_while_held<T, E>(
    timeout: Duration,
    attempt: impl Fn() -> Result<T, E>,
    is_taken: impl Fn(&E) -> bool,
) -> Result<T, E> {
    const PAUSE: Duration = Duration::from_millis(5);
    for _ in 0..timeout.as_millis() / PAUSE.as_millis() {
        match attempt() {
            Err(error) if is_taken(&error) => thread::sleep(PAUSE),
            result => return result,
        }
    }
    attempt()
}
