//! The limit that control groups, v1 or v2, put on this process's memory.
//!
//! Whatever cannot be read is taken to set no limit.

use std::fs;
use std::path::Path;

/// The lowest limit of the process's group and those above it. `root` is `/`, except in tests.
pub fn memory_limit_bytes(root: &Path) -> Option<usize> {
    let [groups, mounts] = ["proc/self/cgroup", "proc/self/mountinfo"].map(|f| read(&root.join(f)));
    let groups = groups?;
    mounts?.lines().filter_map(|mount| limit_in_mount(root, mount, &groups)).min()
}

/// `mount` is a line of `mountinfo`.
fn limit_in_mount(root: &Path, mount: &str, groups: &str) -> Option<usize> {
    let (place, file_system) = mount.split_once(" - ")?;
    let (controller, file) = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => ("", "memory.max"),
        ["cgroup", _, options] if lists(options, "memory") => ("memory", "memory.limit_in_bytes"),
        _ => return None,
    };
    let group = groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller).then_some(group)
    })?;
    // A container often has only its own part of the hierarchy mounted.
    let mut paths = place.split(' ').skip(3).map(unescape);
    let (top, mount_point) = (paths.next()?, paths.next()?);
    let mount_point = root.join(mount_point.trim_start_matches('/'));
    let groups = Path::new(group).strip_prefix(top).ok()?.ancestors();
    // Without a limit, v2 says "max" and v1 gives a huge number.
    groups.filter_map(|group| read(&mount_point.join(group).join(file))?.trim().parse().ok()).min()
}

fn lists(list: &str, item: &str) -> bool {
    list.split(',').any(|listed| listed == item)
}

fn unescape(path: &str) -> String {
    path.replace(r"\040", " ").replace(r"\134", r"\")
}

fn read(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    const V2: &str = "30 20 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

    fn limit(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        let proc = [("proc/self/cgroup", groups), ("proc/self/mountinfo", mounts)];
        for (path, text) in proc.iter().chain(files) {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        memory_limit_bytes(root.path())
    }

    #[test]
    fn the_lowest_limit_up_the_hierarchy_counts() {
        let files = [
            ("cg/memory.max", "900\n"),
            ("cg/a/memory.max", "500\n"),
            ("cg/a/b/memory.max", "max\n"),
            ("cg/a/b/c/memory.max", "700\n"),
            ("cg/other/memory.max", "100\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", V2, &files), Some(500));
        assert_eq!(limit("0::/\n", V2, &files), Some(900));
    }

    #[test]
    fn version_1_is_read_beside_version_2_and_where_only_a_part_is_mounted() {
        let mounts = format!(
            "{V2}31 20 0:27 / /cpu rw - cgroup cgroup rw,cpu\n\
             32 20 0:28 /box\\134x2d1 /my\\040memory rw - cgroup cgroup rw,memory\n"
        );
        let files = [
            ("my memory/memory.limit_in_bytes", "300\n"),
            ("my memory/job/memory.limit_in_bytes", "9223372036854771712\n"),
        ];
        assert_eq!(limit("5:cpu:/\n4:memory:/box\\x2d1/job\n0::/\n", &mounts, &files), Some(300));
    }

    #[test]
    fn there_is_no_limit_unless_one_can_be_read() {
        assert_eq!(limit("0::/a\n", V2, &[("cg/a/memory.max", "max\n")]), None);
        assert_eq!(limit("0::/a\n", V2, &[]), None);
        assert_eq!(limit("", "nonsense", &[]), None);
    }
}
