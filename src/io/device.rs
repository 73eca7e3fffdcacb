//! What sysfs says about the block device under a directory.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sys::stat::{major, minor};

/// An attribute such as `queue/write_cache`. There is none where the file system has no single device.
pub fn attribute(directory: &Path, name: &str) -> Option<String> {
    let number = directory.metadata().ok()?.dev();
    let block = format!("/sys/dev/block/{}:{}", major(number), minor(number));
    // A partition has most attributes on its parent.
    let text = fs::read_to_string(format!("{block}/{name}"));
    let text = text.or_else(|_| fs::read_to_string(format!("{block}/../{name}")));
    Some(text.ok()?.trim().to_owned())
}

/// Whether the device can make a write durable without a flush: it has FUA, or no volatile cache.
/// `RWF_DSYNC` is durable on any device, so a wrong answer costs only time.
pub fn writes_through(directory: &Path) -> bool {
    let is = |name, value: &str| attribute(directory, name).is_some_and(|it| it == value);
    is("queue/fua", "1") || is("queue/write_cache", "write through")
}
