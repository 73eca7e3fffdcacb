//! CPU lists, and pinning threads to them.

use std::io;

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

/// Parses a list such as `0,2,4-7`. Order and repeats are kept.
pub fn parse_list(text: &str) -> Result<Vec<usize>, String> {
    let cpu = |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::count());
    let mut cpus = Vec::new();
    for item in text.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (cpu(first), cpu(last)) {
            (Some(first), Some(last)) if first <= last => cpus.extend(first..=last),
            _ => return Err(format!("{item:?} is not a CPU or a range; write a list like 0,2-3")),
        }
    }
    Ok(cpus)
}

/// The CPUs that the calling thread may run on. The kernel keeps the mask within the cgroup's.
pub fn allowed() -> Vec<usize> {
    let Ok(mask) = sched_getaffinity(THIS_THREAD) else { return vec![0] };
    (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)).collect()
}

/// Confines the calling thread, and the threads that it starts from now on, to `cpus`.
pub fn pin_thread(cpus: &[usize]) -> io::Result<()> {
    let mut mask = CpuSet::new();
    for &cpu in cpus {
        mask.set(cpu)?;
    }
    Ok(sched_setaffinity(THIS_THREAD, &mask)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_hold_cpus_and_ranges() {
        assert_eq!(parse_list("3, 0-2,0"), Ok(vec![3, 0, 1, 2, 0]));
        for text in ["", "a", "2-1", "0,", "-1", "0-99999999"] {
            assert!(parse_list(text).is_err(), "{text}");
        }
    }
}
