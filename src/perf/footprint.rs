//! What a broker takes outside its process: space on disk, and the kernel's page cache.
//!
//! The broker may be running, so a file that goes away during a walk counts for nothing.
//!
//! Space is the blocks allocated in its directory, and the page cache is what `mincore` finds of
//! those files.

use std::collections::BTreeSet;
use std::fs::{DirEntry, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::host;
use crate::io::bench::cached_bytes;

/// The space that the files and directories under `dir` take.
pub fn disk_bytes(dir: &Path) -> u64 {
    let allocated = |entry: &DirEntry| Ok(entry.metadata().map_or(0, |data| data.blocks() * 512));
    sum(dir, &allocated).unwrap_or(0)
}

/// How much of the files under `dir` the kernel holds in memory, unless one of them cannot be asked.
pub fn page_cache_bytes(dir: &Path) -> Option<u64> {
    let cached = |entry: &DirEntry| match entry.file_type()?.is_file() {
        true => cached_bytes(&File::open(entry.path())?),
        false => Ok(0),
    };
    sum(dir, &cached).ok()
}

fn sum(dir: &Path, size: &dyn Fn(&DirEntry) -> io::Result<u64>) -> io::Result<u64> {
    let mut total = 0;
    for entry in dir.read_dir().into_iter().flatten().flatten() {
        total += match size(&entry) {
            Err(error) if error.kind() == ErrorKind::NotFound => 0,
            outcome => outcome?,
        };
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            total += sum(&entry.path(), size)?;
        }
    }
    Ok(total)
}

/// The page cache that the cgroup of some processes is charged with, unless it lacks one of them or
/// holds others than them and this process. `root` is `/`, except in tests.
pub fn cgroup_page_cache_bytes(root: &Path, pids: &[u32]) -> Option<u64> {
    let groups = host::read(root.join(format!("proc/{}/cgroup", pids.first()?)))?;
    // Version 1, then version 2, which has no name for the controller.
    [("memory", "total_cache "), ("", "file ")].into_iter().find_map(|(controller, field)| {
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == controller).then_some(path)
        })?;
        let group = root.join("sys/fs/cgroup").join(controller).join(group);
        let members = host::read(group.join("cgroup.procs"))?;
        let mut members: BTreeSet<u32> = members.lines().flat_map(str::parse).collect();
        let holds_all = pids.iter().all(|pid| members.remove(pid));
        members.remove(&std::process::id());
        (holds_all && members.is_empty()).then_some(())?;
        let stat = host::read(group.join("memory.stat"))?;
        stat.lines().find_map(|line| line.strip_prefix(field)?.parse().ok())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn write(path: &Path, bytes: &[u8]) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    #[test]
    fn written_pages_count_and_holes_do_not() {
        let dir = tempfile::tempdir().unwrap();
        let mut bytes = vec![0; 1 << 20];
        rand::fill(&mut bytes[..]);
        write(&dir.path().join("a/b/written"), &bytes);
        write(&dir.path().join("empty"), &[]);
        File::create(dir.path().join("hole")).unwrap().set_len(3 << 30).unwrap();
        assert_eq!(page_cache_bytes(dir.path()), Some(1 << 20));
        File::open(dir.path().join("a/b/written")).unwrap().sync_all().unwrap();
        assert!((1 << 20..2 << 20).contains(&disk_bytes(dir.path())));
    }

    #[test]
    fn a_cgroup_counts_only_if_nobody_else_is_in_it() {
        let figure = |groups: &str, group: &str, members: &str| {
            let root = tempfile::tempdir().unwrap();
            let group = root.path().join("sys/fs/cgroup").join(group);
            write(&root.path().join("proc/0/cgroup"), groups.as_bytes());
            write(&group.join("cgroup.procs"), members.as_bytes());
            write(&group.join("memory.stat"), b"file_mapped 5\nfile 20\ntotal_cache 10\n");
            cgroup_page_cache_bytes(root.path(), &[0])
        };
        assert_eq!(figure("4:memory:/a\n0::/\n", "memory/a", "0\n"), Some(10));
        assert_eq!(figure("0::/a/b\n", "a/b", &format!("{}\n0\n", std::process::id())), Some(20));
        assert_eq!(figure("0::/a/b\n", "a/b", "0\n4294967295\n"), None);
    }
}
