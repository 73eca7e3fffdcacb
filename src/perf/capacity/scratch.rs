//! The one directory that a test writes in, and how much it may hold. Dropping it removes it.

use std::fs::File;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use tempfile::TempDir;

use super::Error;
use super::layout::LEAST_MESSAGE_BYTES;
use crate::perf::context::RESERVE_BYTES;
use crate::perf::{footprint, host};

const DEFAULT_MESSAGE_BYTES: u64 = 32 << 30;
/// A device that completes no discard for this long has none left.
const QUIET: Duration = Duration::from_millis(40);

pub struct Scratch {
    dir: TempDir,
    pub space_bytes: u64,
    peak_bytes: AtomicU64,
}

impl Scratch {
    /// Checks that the disk of `parent` has room for `least_bytes`, and makes the directory.
    pub fn create(
        parent: &Path,
        asked_bytes: Option<u64>,
        least_bytes: u64,
    ) -> Result<Self, Error> {
        let unusable = |source| Error::Directory { dir: parent.into(), source };
        let free_bytes = host::free_bytes(parent).map_err(unusable)?;
        let space_bytes = choose_space(parent, free_bytes, asked_bytes, least_bytes)?;
        let dir = tempfile::Builder::new().prefix("keelmq-capacity-").tempdir_in(parent);
        // The library's own error would name a path that the user never gave.
        let dir = dir.map_err(|error| unusable(error.kind().into()))?;
        Ok(Self { dir, space_bytes, peak_bytes: 0.into() })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// The space that its files take now.
    pub fn used_bytes(&self) -> u64 {
        let bytes = footprint::disk_bytes(self.path());
        self.peak_bytes.fetch_max(bytes, Ordering::Relaxed);
        bytes
    }

    /// The most that [`Self::used_bytes`] has seen.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(Ordering::Relaxed)
    }

    /// Waits, for about `max_wait` at most, until the device has discarded what was deleted. A file
    /// system does that in the background, where it would slow the next measurement.
    pub fn settle(&self, max_wait: Duration) -> Result<(), Error> {
        let synced = File::open(self.path()).and_then(|dir| dir.sync_all());
        synced.map_err(Error::disk("sync", self.path()))?;
        let (since, mut discards) = (Instant::now(), Some(0));
        while since.elapsed() < max_wait {
            let now = host::discards(self.path());
            if now.is_none() || now == std::mem::replace(&mut discards, now) {
                break;
            }
            std::thread::sleep(QUIET.min(max_wait));
        }
        Ok(())
    }

    pub fn remove(self) -> Result<(), Error> {
        let failed = Error::disk("remove", self.path().to_owned());
        self.dir.close().map_err(failed)
    }
}

/// Unless told otherwise, takes at most half of what is free.
fn choose_space(
    dir: &Path,
    free_bytes: u64,
    asked_bytes: Option<u64>,
    least_bytes: u64,
) -> Result<u64, Error> {
    let usual_bytes = least_bytes.saturating_add(DEFAULT_MESSAGE_BYTES - LEAST_MESSAGE_BYTES);
    let half_bytes = free_bytes.saturating_sub(RESERVE_BYTES) / 2;
    let space_bytes = asked_bytes.unwrap_or(half_bytes.clamp(least_bytes, usual_bytes));
    let needed_bytes = space_bytes.saturating_add(RESERVE_BYTES);
    if space_bytes < least_bytes {
        Err(Error::SpaceTooSmall { least_bytes })
    } else if free_bytes < needed_bytes {
        Err(Error::NoSpace { dir: dir.into(), free_bytes, needed_bytes })
    } else {
        Ok(space_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn space_mib(free_mib: u64, asked_mib: Option<u64>) -> Result<u64, String> {
        choose_space(Path::new("d"), free_mib << 20, asked_mib.map(|mib| mib << 20), 512 << 20)
            .map(|bytes| bytes >> 20)
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_default_space_is_bounded_and_leaves_half_of_the_disk() {
        assert_eq!(space_mib(1 << 30, None), Ok(32 * 1024 + 384));
        assert_eq!(space_mib(4608, None), Ok(2048));
        assert_eq!(space_mib(1024, None), Ok(512));
    }

    #[test]
    fn space_that_is_not_there_or_would_not_do_is_refused() {
        assert!(
            space_mib(1000, None).unwrap_err().contains("1000 MiB free, and the test needs 1 GiB")
        );
        assert!(space_mib(4096, Some(4096)).unwrap_err().contains("needs 4.5 GiB"));
        assert!(space_mib(4096, Some(100)).unwrap_err().contains("at least 512 MiB"));
    }
}
