//! One thread's event loop: it wakes its connections, keeps the schedule and cuts the slices.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

use super::delays::Delays;
use super::{Assignment, Consumer, Phase, Plan, Producer, Slice, Tally};
use crate::perf::Error;
use crate::perf::host::thread_cpu;

const EVENTS: usize = 256;
/// The thread sleeps for at most this long, so that it notices when it has stood still.
const MAX_SLEEP_NS: u64 = 5_000_000;
/// Producers' tokens come first, then consumers'. This one is neither.
const TIMER_TOKEN: u64 = u64::MAX;

pub struct Worker<'a> {
    plan: &'a Plan<'a>,
    producers: Vec<Producer>,
    consumers: Vec<Consumer>,
    producers_finished: bool,
    epoll: Epoll,
    /// epoll's own time-out counts milliseconds, which is too coarse for a schedule.
    timer: TimerFd,
    timer_ns: u64,
    /// When to wake each producer that has room for a request which is not due yet. One without
    /// room is woken by a reply, so an overloaded broker costs no timer.
    alarms: BinaryHeap<Reverse<(u64, usize)>>,
    has_alarm: Vec<bool>,
    /// Every request is put together here, so the memory stays in the CPU's cache.
    out: Vec<u8>,
    meter: Meter,
}

impl<'a> Worker<'a> {
    pub fn new(
        assignment: Assignment<'a>,
        report: Sender<Result<Slice, Error>>,
    ) -> Result<Self, Error> {
        let Assignment { plan, thread_number, producers, consumers, is_background } = assignment;
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC);
        let epoll = epoll.map_err(Error::system("create an epoll set"))?;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_CLOEXEC);
        let timer = timer.map_err(Error::system("create a timer"))?;
        let expiry = EpollEvent::new(EpollFlags::EPOLLIN, TIMER_TOKEN);
        epoll.add(&timer, expiry).map_err(Error::system("watch a timer"))?;
        let links = producers.iter().map(|p| &p.link).chain(consumers.iter().map(|c| &c.link));
        for (token, link) in (0..).zip(links) {
            link.register(&epoll, token)?;
        }
        Ok(Self {
            plan,
            alarms: BinaryHeap::with_capacity(producers.len()),
            has_alarm: vec![false; producers.len()],
            producers,
            consumers,
            producers_finished: false,
            epoll,
            timer,
            timer_ns: 0,
            out: Vec::new(),
            meter: Meter::new(plan, thread_number, is_background, report),
        })
    }

    pub fn run(mut self) -> Result<(), Error> {
        let mut events = [EpollEvent::empty(); EVENTS];
        while !self.plan.abandoned.load(Ordering::Relaxed) {
            let now_ns = self.keep_schedule()?;
            if self.is_done(now_ns)? {
                self.meter.end_ns = now_ns + 1;
                self.meter.cut(self.plan);
                break;
            }
            let ready = self.wait(now_ns, &mut events)?;
            for event in &events[..ready] {
                self.serve(event.data(), event.events())?;
            }
            if std::mem::take(&mut self.meter.has_ticked) {
                let (plan, now_ns) = (self.plan, self.meter.now_ns(self.plan));
                self.producers.iter().try_for_each(|p| p.check_liveness(plan, now_ns))?;
                self.consumers.iter_mut().try_for_each(|c| c.check_liveness(plan, now_ns))?;
            }
        }
        Ok(())
    }

    /// Sleeps until a socket is ready, a request is due or the slice ends.
    fn wait(&mut self, now_ns: u64, events: &mut [EpollEvent]) -> Result<usize, Error> {
        let due_ns = self.alarms.peek().map_or(u64::MAX, |&Reverse((due_ns, _))| due_ns);
        let wake_ns =
            due_ns.min(self.meter.end_ns).min((now_ns + 1).next_multiple_of(MAX_SLEEP_NS));
        self.meter.due_ns = wake_ns.max(now_ns);
        let timeout = if wake_ns <= now_ns { EpollTimeout::ZERO } else { EpollTimeout::NONE };
        // Setting the timer also clears its last expiry, so it is never read.
        if wake_ns > now_ns && std::mem::replace(&mut self.timer_ns, wake_ns) != wake_ns {
            let delay = Expiration::OneShot(Duration::from_nanos(wake_ns - now_ns).into());
            self.timer
                .set(delay, TimerSetTimeFlags::empty())
                .map_err(Error::system("set a timer"))?;
        }
        match self.epoll.wait(events, timeout) {
            Err(Errno::EINTR) => Ok(0),
            outcome => outcome.map_err(Error::system("wait for sockets")),
        }
    }

    fn serve(&mut self, token: u64, ready: EpollFlags) -> Result<(), Error> {
        let (index, producers) = (token as usize, self.producers.len());
        if let Some(producer) = self.producers.get_mut(index) {
            producer.link.transfer(ready)?;
            let now_ns = self.meter.now_ns(self.plan);
            self.advance_producer(index, now_ns)?;
        } else if let Some(consumer) = self.consumers.get_mut(index - producers) {
            consumer.link.transfer(ready)?;
            let now_ns = self.meter.now_ns(self.plan);
            consumer.advance(self.plan, now_ns, &mut self.meter.tally, &mut self.out)?;
            consumer.link.watch(&self.epoll, token, false)?;
        }
        Ok(())
    }

    fn advance_producer(&mut self, index: usize, now_ns: u64) -> Result<(), Error> {
        let producer = &mut self.producers[index];
        producer.advance(self.plan, now_ns, &mut self.meter.tally, &mut self.out)?;
        let due_ns = producer.next_send_ns(self.plan, now_ns);
        if let Some(due_ns) = due_ns.filter(|&due_ns| due_ns > now_ns && !self.has_alarm[index]) {
            self.alarms.push(Reverse((due_ns, index)));
            self.has_alarm[index] = true;
        }
        producer.link.watch(
            &self.epoll,
            index as u64,
            due_ns.is_some_and(|due_ns| due_ns <= now_ns),
        )
    }

    /// Wakes each producer whose next request has come due, and returns the time.
    fn keep_schedule(&mut self) -> Result<u64, Error> {
        let start_ns = self.meter.now_ns(self.plan);
        let mut now_ns = start_ns;
        while let Some(&Reverse((due_ns, index))) = self.alarms.peek()
            && due_ns <= start_ns
        {
            self.alarms.pop();
            self.has_alarm[index] = false;
            self.advance_producer(index, now_ns)?;
            now_ns = self.meter.now_ns(self.plan);
        }
        Ok(now_ns)
    }

    fn is_done(&mut self, now_ns: u64) -> Result<bool, Error> {
        if matches!(self.meter.phase, Phase::Warmup | Phase::Measure) {
            return Ok(false);
        }
        if !self.producers_finished {
            if !self.producers.iter().all(|producer| producer.is_done(self.plan, now_ns)) {
                return Ok(false);
            }
            for producer in &self.producers {
                producer.finish(self.plan, now_ns, &mut self.meter.tally);
            }
            self.producers_finished = true;
        }
        self.consumers
            .iter()
            .try_fold(true, |all, consumer| Ok(all && consumer.is_done(self.plan)?))
    }
}

/// The slice under way. The thread reads the clock only through it, so whatever is recorded at a
/// time falls into that time's slice.
struct Meter {
    thread_number: usize,
    phase: Phase,
    start_ns: u64,
    end_ns: u64,
    start_cpu: Duration,
    /// When it has last read the clock, and when it should do so again at the latest.
    read_ns: u64,
    due_ns: u64,
    tally: Tally,
    has_ticked: bool,
    report: Sender<Result<Slice, Error>>,
}

impl Meter {
    fn new(
        plan: &Plan,
        thread_number: usize,
        is_background: bool,
        report: Sender<Result<Slice, Error>>,
    ) -> Self {
        let (phase, end_ns) = plan.slice_from(0);
        // A thread that runs only when its CPU is idle is always late.
        let given_ns = if is_background {
            Some(u64::MAX)
        } else {
            plan.spike_threshold.map(|it| it.as_nanos() as u64)
        };
        let (start_cpu, tally) =
            (thread_cpu(), Tally { delays: Delays::new(given_ns), ..Tally::default() });
        Self {
            thread_number,
            phase,
            start_ns: 0,
            end_ns,
            start_cpu,
            read_ns: 0,
            due_ns: 0,
            tally,
            has_ticked: false,
            report,
        }
    }

    fn now_ns(&mut self, plan: &Plan) -> u64 {
        let now_ns = plan.clock.now_ns();
        self.tally.delays.note_lateness(self.read_ns, self.due_ns, now_ns);
        (self.read_ns, self.due_ns) = (now_ns, now_ns);
        while now_ns >= self.end_ns {
            self.cut(plan);
        }
        now_ns
    }

    /// Reports the slice and begins the next.
    #[cold]
    fn cut(&mut self, plan: &Plan) {
        let (cpu, mut delays) = (thread_cpu(), std::mem::take(&mut self.tally.delays));
        let (slow, refused) =
            delays.cut(self.tally.ack.median().or_else(|| self.tally.fetch.median()));
        let slice = Slice {
            phase: self.phase,
            start: Duration::from_nanos(self.start_ns),
            end: Duration::from_nanos(self.end_ns),
            tally: std::mem::replace(&mut self.tally, Tally { delays, ..Tally::default() }),
            slow,
            refused: Vec::from_iter(refused),
            cpu: vec![(self.thread_number, cpu.saturating_sub(self.start_cpu))],
        };
        // Nobody listens once the run is abandoned.
        let _ = self.report.send(Ok(slice));
        (self.start_ns, self.start_cpu, self.has_ticked) = (self.end_ns, cpu, true);
        (self.phase, self.end_ns) = plan.slice_from(self.start_ns);
    }
}
