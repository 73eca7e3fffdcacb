//! When `syncfs` may stand in for syncing files one by one.
//!
//! On FUSE it succeeds and syncs nothing, and network and stacked file systems promise little more.
//! So it is used only on the file systems that are known to honour it. Even there it reports the write
//! errors of every program, so its failure says nothing about any file of ours.

use std::io::{self, ErrorKind};

use nix::sys::statfs::{BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, FsType};

/// What [`FileOp::SyncFileSystem`](super::FileOp::SyncFileSystem) fails with when no file has failed,
/// and none is known to be synced.
pub const SYNC_EACH_FILE: ErrorKind = ErrorKind::Unsupported;

/// `nix` lacks it for musl.
const XFS_SUPER_MAGIC: FsType = FsType(0x5846_5342);
const HONOUR_SYNCFS: [FsType; 3] = [EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC];

/// Calls `syncfs` if this type of file system honours it.
pub(super) fn sync(
    kind: Option<FsType>,
    syncfs: impl FnOnce() -> io::Result<()>,
) -> io::Result<()> {
    let is_synced = kind.is_some_and(|kind| HONOUR_SYNCFS.contains(&kind)) && syncfs().is_ok();
    if is_synced { Ok(()) } else { Err(SYNC_EACH_FILE.into()) }
}
