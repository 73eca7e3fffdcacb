//! A failed file operation, told so that an operator can act on it.

use std::path::PathBuf;
use std::{fmt, io};

#[derive(Debug)]
pub struct DiskError {
    pub verb: &'static str,
    pub path: PathBuf,
    pub cause: io::Error,
}

impl DiskError {
    pub fn new(verb: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self { verb, path: path.into(), cause }
    }

    pub fn is_not_found(&self) -> bool {
        self.cause.kind() == io::ErrorKind::NotFound
    }

    pub fn is_out_of_space(&self) -> bool {
        is_out_of_space(&self.cause)
    }

    pub fn is_out_of_descriptors(&self) -> bool {
        is_out_of_descriptors(&self.cause)
    }

    /// For an object: whether trying again is of no use.
    pub fn needs_operator(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidInput)
    }

    fn advice(&self) -> Option<&'static str> {
        Some(match self.cause.raw_os_error()? {
            libc::ENOSPC | libc::EDQUOT => "free some disk space",
            libc::EACCES | libc::EPERM | libc::EROFS | libc::ENOTDIR | libc::EEXIST => {
                "choose a --data-dir that this user can write to"
            }
            libc::EMFILE | libc::ENFILE => "raise the limit on open files (ulimit -n)",
            libc::EINVAL => "keep all of the --data-dir on one file system, such as ext4 or XFS",
            libc::EIO => "check the device and the kernel's log, then restart",
            _ => return None,
        })
    }
}

pub fn is_out_of_space(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub fn is_out_of_descriptors(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

impl fmt::Display for DiskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {:?}: {}", self.verb, self.path, self.cause)?;
        self.advice().map_or(Ok(()), |advice| write!(f, "; {advice}"))
    }
}

impl std::error::Error for DiskError {}
