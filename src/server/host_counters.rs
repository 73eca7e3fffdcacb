//! A thread that tells the flight recorder what the control group and the hypervisor have taken from a shard.
//!
//! These counters are too slow for a shard to read. The thread reads them once a second while the broker is busy, and
//! after a stall.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;
use std::{fs, io, thread};

use nix::unistd::{SysconfVar, sysconf};

use super::cgroup;
use crate::base::time::Moment;
use crate::io::{moment, process};
use crate::shard::HostQuestion;
use crate::trace::{HostUse, micros};

const MAX_QUESTIONS: usize = 256;
const KEPT_READINGS: usize = 16;
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// A reading of this age still does as the one before a stall.
const FRESH: Duration = Duration::from_millis(900);

struct Reading {
    /// This thread may be throttled in the middle of it.
    taken: Range<Moment>,
    throttled: Duration,
    /// By CPU.
    steal: BTreeMap<usize, Duration>,
}

/// The thread ends with the last sender.
pub fn start() -> io::Result<SyncSender<HostQuestion>> {
    let (sender, questions) = sync_channel(MAX_QUESTIONS);
    thread::Builder::new().name("host-counters".into()).spawn(|| answer(questions))?;
    Ok(sender)
}

fn answer(questions: Receiver<HostQuestion>) {
    process::lower_priority();
    let mut readings = VecDeque::<Reading>::new();
    for question in questions {
        let is_stale = |last: &Reading| match question {
            HostQuestion::Prepare => moment() - last.taken.end > FRESH,
            HostQuestion::Stall { end, .. } => last.taken.start < end,
        };
        if readings.back().is_none_or(is_stale) {
            thread::sleep(
                readings
                    .back()
                    .map_or(Duration::ZERO, |it| it.taken.start + MIN_INTERVAL - moment()),
            );
            readings.drain(..readings.len().saturating_sub(KEPT_READINGS));
            readings.push_back(read("/".as_ref()));
        }
        if let HostQuestion::Stall { start, end, cpu, answer } = question
            && let Some(before) = readings.iter().rfind(|it| it.taken.end <= start)
            && let Some(after) = readings.iter().find(|it| it.taken.start >= end)
        {
            let steal = |it: &Reading| it.steal.get(&cpu).copied().unwrap_or_default();
            let throttled_us = micros(after.throttled.saturating_sub(before.throttled));
            let steal_us = micros(steal(after).saturating_sub(steal(before)));
            _ = answer.send((start, HostUse { throttled_us, steal_us }));
        }
    }
}

fn read(root: &Path) -> Reading {
    let began = moment();
    let stat = fs::read_to_string(root.join("proc/stat")).unwrap_or_default();
    let ticks_per_s = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
    let steal = stat.lines().filter_map(|line| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        let (cpu, ticks) = (fields.next()?.parse().ok()?, fields.nth(7)?.parse().ok()?);
        Some((cpu, Duration::from_secs(ticks) / ticks_per_s as u32))
    });
    Reading { steal: steal.collect(), throttled: cgroup::throttled(root), taken: began..moment() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steal_is_the_eighth_figure_of_each_cpu() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("proc")).unwrap();
        let stat = "cpu  1 2 3 4 5 6 7 999 9 10\ncpu0 1 2 3 4 5 6 7 300 9 10\ncpu3 1 2 3 4 5 6 7 0 9 10\nctxt 5\n";
        fs::write(root.path().join("proc/stat"), stat).unwrap();
        assert_eq!(
            read(root.path()).steal,
            [(0, Duration::from_secs(3)), (3, Duration::ZERO)].into()
        );
    }
}
