//! What sysfs says about the block device under a directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};
use nix::sys::statfs::{FUSE_SUPER_MAGIC, statfs};

/// An attribute such as `queue/write_cache`. There is none where the file system has no single device.
pub fn attribute(directory: &Path, name: &str) -> Option<String> {
    let number = directory.metadata().ok()?.dev();
    let block = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    // A partition has most attributes on its parent.
    let text = fs::read_to_string(format!("{block}/{name}"));
    let text = text.or_else(|_| fs::read_to_string(format!("{block}/../{name}")));
    Some(text.ok()?.trim().to_owned())
}

/// Whether the directory is in one of the kernel's own file systems, on one block device. FUSE may leave
/// `RWF_DSYNC` to a server that ignores it, also where it has a device, as for NTFS.
pub fn is_local(directory: &Path) -> bool {
    attribute(directory, "queue/write_cache").is_some()
        && statfs(directory).is_ok_and(|it| it.filesystem_type() != FUSE_SUPER_MAGIC)
}
