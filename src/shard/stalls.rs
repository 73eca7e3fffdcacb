//! Watches a shard's loop for the flight recorder: when it did not come round, and what the thread did instead.
//!
//! A request that arrives while the process stands still waits in its socket, where no clock of the broker's sees it. So
//! while requests come, the shard sleeps for at most a [`TICK`], and notices if it wakes late.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel};
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};

use super::stats::thread_cpu;
use crate::base::time::Moment;
use crate::trace::{Event, FLOOR, HostUse, Owner, Profile, Ring, ThreadUse, What, micros};

const TICK: Duration = Duration::from_millis(5);
/// It ticks for so long after the last request or commit.
const LINGER: Duration = Duration::from_secs(1);
/// Ticks of heavy load are joined up to this length.
const MAX_LOAD: Duration = Duration::from_millis(50);

/// What a shard asks of the thread that reads the kernel's slower counters.
pub enum HostQuestion {
    /// It may soon ask about a stall.
    Prepare,
    /// What was counted during a stall? The answer repeats its start.
    Stall { start: Moment, end: Moment, cpu: usize, answer: Sender<(Moment, HostUse)> },
}

/// The thread's counters at one time.
#[derive(Clone, Copy, Default)]
struct Reading {
    at: Moment,
    cpu: Duration,
    run_queue: Duration,
    faults: [i64; 2],
}

impl Reading {
    fn since(self, earlier: Self) -> ThreadUse {
        let [minor_faults, major_faults] =
            [0, 1].map(|it| (self.faults[it] - earlier.faults[it]) as u32);
        let cpu_us = micros(self.cpu.saturating_sub(earlier.cpu));
        let run_queue_us = micros(self.run_queue.saturating_sub(earlier.run_queue));
        ThreadUse { cpu_us, run_queue_us, minor_faults, major_faults, ..ThreadUse::default() }
    }
}

/// Since the last tick.
#[derive(Clone, Copy, Default)]
struct Window {
    reading: Reading,
    in_turns: Duration,
}

pub struct StallWatch {
    host: SyncSender<HostQuestion>,
    answer: Sender<(Moment, HostUse)>,
    answers: Receiver<(Moment, HostUse)>,
    /// `None` if the kernel does not count the time in the run queue.
    schedstat: Option<File>,
    /// The time that it spends polling is no load.
    polls: bool,
    window: Window,
    progress: u64,
    active_until: Moment,
    prepare_at: Moment,
    /// When the next turn is due at the latest, while requests come.
    due: Option<Moment>,
    /// Ticks of heavy load that are not yet in the ring: where they began, and whose they were.
    load: Option<Reading>,
    owners: Profile<Owner>,
    stalls: Ring<128>,
    loads: Ring,
}

impl StallWatch {
    /// Call it on the shard's thread.
    pub fn new(host: SyncSender<HostQuestion>, polls: bool, now: Moment) -> Self {
        let ((answer, answers), (window, owners, stalls, loads)) = (channel(), Default::default());
        let mut watch = Self {
            host,
            answer,
            answers,
            schedstat: File::open("/proc/thread-self/schedstat").ok(),
            polls,
            window,
            progress: 0,
            active_until: now,
            prepare_at: now,
            due: None,
            load: None,
            owners,
            stalls,
            loads,
        };
        watch.window.reading = watch.read(now);
        watch
    }

    #[inline]
    pub fn deadline(&self, now: Moment) -> Option<Moment> {
        // A timer that is due before the scheduler's next tick has to be programmed into the hardware, and in a virtual
        // machine that takes microseconds. So this one is always a whole tick away.
        (now < self.active_until).then_some(now + TICK)
    }

    /// The shard goes to sleep `now`, and wants its next turn at `deadline`.
    #[inline]
    pub fn expect_turn(&mut self, now: Moment, deadline: Option<Moment>) {
        self.due = deadline.filter(|_| now < self.active_until).map(|it| it.max(now));
    }

    /// `progress` changes while the shard has requests or commits. `take_owners` gives those whose work has been sampled.
    #[inline]
    pub fn on_turn(
        &mut self,
        began: Moment,
        now: Moment,
        progress: u64,
        take_owners: impl FnOnce(&mut Profile<Owner>),
    ) {
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.active_until = now + LINGER;
        }
        let late_since = self.due.filter(|&due| began - due >= FLOOR);
        let stalled_since = late_since.or((now - began >= FLOOR).then_some(began));
        if stalled_since.is_none() {
            self.window.in_turns += now - began;
        }
        if stalled_since.is_some() || self.window.reading.at + TICK <= now {
            self.tick(stalled_since, now, take_owners);
        }
    }

    #[cold]
    fn tick(
        &mut self,
        stalled_since: Option<Moment>,
        now: Moment,
        take_owners: impl FnOnce(&mut Profile<Owner>),
    ) {
        let reading = self.read(now);
        let window =
            std::mem::replace(&mut self.window, Window { reading, in_turns: Duration::ZERO });
        let is_loaded = stalled_since.is_none() && self.is_loaded(&window, reading);
        if self.load.is_some_and(|it| !is_loaded || window.reading.at - it.at >= MAX_LOAD) {
            self.end_load(window.reading);
        }
        take_owners(&mut self.owners);
        match stalled_since {
            Some(since) => self.note_stall(since, &window, reading),
            None if is_loaded => _ = self.load.get_or_insert(window.reading),
            None => self.owners.drain().for_each(drop),
        }
        if (self.prepare_at..self.active_until).contains(&now) {
            self.prepare_at = now + LINGER;
            _ = self.host.try_send(HostQuestion::Prepare);
        }
        self.take_answers();
    }

    fn take_answers(&mut self) {
        for (start, host) in self.answers.try_iter() {
            if let Some(Event { what: What::Stall(thread), .. }) = self.stalls.recent_mut(start) {
                thread.host = Some(host);
            }
        }
    }

    fn is_loaded(&self, window: &Window, reading: Reading) -> bool {
        let (used, length_us) =
            (reading.since(window.reading), micros(reading.at - window.reading.at));
        let busy_us = if self.polls {
            micros(window.in_turns)
        } else {
            used.cpu_us.saturating_add(used.run_queue_us)
        };
        busy_us >= length_us / 8 * 7 || (!self.polls && used.run_queue_us >= length_us / 2)
    }

    fn end_load(&mut self, end: Reading) {
        let Some(start) = self.load.take() else { return };
        let used = ThreadUse { owner: self.take_owner(), ..end.since(start) };
        self.loads.push(Event::new(start.at, end.at, What::Load(used.into())));
    }

    fn note_stall(&mut self, start: Moment, window: &Window, reading: Reading) {
        let (used, length_us) = (reading.since(window.reading), micros(reading.at - start));
        let cpu_us = used.cpu_us.saturating_sub(micros(window.in_turns)).min(length_us);
        if length_us - cpu_us >= micros(TICK) {
            let (cpu, answer) = (nix::sched::sched_getcpu().unwrap_or(0), self.answer.clone());
            _ = self.host.try_send(HostQuestion::Stall { start, end: reading.at, cpu, answer });
        }
        let used = ThreadUse {
            cpu_us,
            run_queue_us: used.run_queue_us.min(length_us),
            owner: self.take_owner(),
            ..used
        };
        self.stalls.push(Event::new(start, reading.at, What::Stall(used.into())));
    }

    /// The client or else the part that had at least half of the sampled time. A client's time is also that of a part.
    fn take_owner(&mut self) -> Option<Owner> {
        let shares = Vec::from_iter(self.owners.drain());
        let is_client = |it: &Owner| matches!(it, Owner::Client(_));
        let total: Duration = shares.iter().filter(|it| !is_client(&it.0)).map(|it| it.1).sum();
        let time_of = |owner: &Owner| -> Duration {
            let is_same = |it: &&(Owner, Duration)| match (&it.0, owner) {
                (Owner::Client(a), Owner::Client(b)) => a.is_same(b),
                (other, _) => other == owner,
            };
            shares.iter().filter(is_same).map(|it| it.1).sum()
        };
        let major = shares.iter().filter(|it| 2 * time_of(&it.0) >= total);
        major.max_by_key(|it| (is_client(&it.0), it.1)).map(|it| it.0.clone())
    }

    fn read(&self, at: Moment) -> Reading {
        // The file has the nanoseconds on a CPU, those in the run queue, and a count. Reading it never blocks.
        let mut text = [0; 64];
        let run_queue = self.schedstat.as_ref().and_then(|file| {
            let bytes = file.read_at(&mut text, 0).ok()?;
            str::from_utf8(&text[..bytes]).ok()?.split(' ').nth(1)?.parse().ok()
        });
        let faults = getrusage(UsageWho::RUSAGE_THREAD)
            .map(|it| [it.minor_page_faults(), it.major_page_faults()]);
        Reading {
            at,
            cpu: thread_cpu(),
            run_queue: Duration::from_nanos(run_queue.unwrap_or(0)),
            faults: faults.unwrap_or_default(),
        }
    }

    pub fn copy_events(&mut self, since_us: i64, out: &mut Vec<Event>) {
        self.end_load(self.window.reading);
        self.take_answers();
        self.stalls.copy_to(since_us, out);
        self.loads.copy_to(since_us, out);
    }

    pub fn memory_bytes(&self) -> usize {
        self.stalls.memory_bytes() + self.loads.memory_bytes()
    }
}
