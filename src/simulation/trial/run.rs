//! One trial: clients under faults, then calm, then the audit, and last the rivals for its bucket.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use keelmq_history::{Event, Loss};

use super::clients::Clients;
use super::context::TrialContext;
use super::fault::Fault;
use super::nemesis::Nemesis;
use super::records::MAX_BATCH_BYTES;
use super::scenario::{CATCHING_UP, MAX_SHARDS};
use super::{audit, operator, restores, rivals};
use crate::base::budget::Usage;
use crate::io::sim::{Crash, Health, IoFault};
use crate::simulation::broker::{Broker, copy_of, tiny_limits};
use crate::storage::recovery::{Finding, RecoveryError};

/// How long, without faults, any phase or a stop may take. A failed rewrite alone waits 5 minutes.
const PATIENCE: Duration = Duration::from_secs(600);
/// And how many events of the machine, in case it spins without time passing.
const MAX_TICKS: u64 = 200_000;
const TICKS_BETWEEN_GAUGES: u64 = 20;

/// A failure that has been noted, after which the trial cannot go on.
pub struct Halt;

pub struct Trial {
    pub context: Rc<TrialContext>,
    pub nemesis: Nemesis,
    broker: Option<Broker>,
    clients: Clients,
    /// How often each fault had been injected when this broker was started.
    injected_before: BTreeMap<IoFault, u64>,
    is_stopping: bool,
    /// For each budget, the usage that went furthest.
    peaks: BTreeMap<&'static str, Usage>,
    pub recovery_cuts: u64,
    /// What has come of each of the rivals.
    pub rivals: Vec<&'static str>,
}

impl Trial {
    pub fn run(seed: u64) -> Self {
        Self::run_ending_with(seed, None)
    }

    /// `last_fault` begins just before the faults end, and would last longer than any phase may.
    pub fn run_ending_with(seed: u64, last_fault: Option<Fault>) -> Self {
        let context = Rc::new(TrialContext::new(seed));
        let mut trial = Self {
            clients: Clients::new(&context),
            context,
            nemesis: Nemesis::default(),
            broker: None,

            injected_before: BTreeMap::new(),
            is_stopping: false,
            peaks: BTreeMap::new(),
            recovery_cuts: 0,
            rivals: Vec::new(),
        };
        _ = trial.run_phases(last_fault);
        for (what, Usage { used_bytes, limit_bytes }) in std::mem::take(&mut trial.peaks) {
            // Work is let in while its budget is not spent, so one item may lie beyond it.
            let (used, limit) = (used_bytes as u64, (limit_bytes + MAX_BATCH_BYTES) as u64);
            trial.context.note(Event::Usage { what: what.into(), used, limit });
        }
        trial
    }

    fn run_phases(&mut self, last_fault: Option<Fault>) -> Result<(), Halt> {
        let context = Rc::clone(&self.context);
        self.start()?;
        self.clients.spawn("the set-up", 1, operator::prepare);
        self.finish()?;

        let scenario = &context.scenario;
        self.clients.spawn_workload();
        let (copied_at, mut copies) = (context.within(0..scenario.ticks), Vec::new());
        let mut lost = None;
        while self.nemesis.ticks < scenario.ticks {
            if scenario.has_tier && self.nemesis.ticks == copied_at {
                copies.push(copy_of(&context.world));
                lost = Some(restores::lose_all_disks(&context));
            }
            self.tick()?;
            match self.nemesis.tick(&context, self.broker.as_mut().unwrap()) {
                Some(Fault::PowerCut) => self.restart(Crash::PowerCut)?,
                Some(Fault::Kill) => self.restart(Crash::Kill)?,
                Some(Fault::Stop) => self.stop(),
                _ => {}
            }
        }

        if let Some(fault) = last_fault {
            self.nemesis.inflict(fault, 2 * PATIENCE, &context, self.broker.as_mut().unwrap());
        }
        self.nemesis.end_all_faults(&context);
        self.broker.as_mut().unwrap().asleep_until.fill(context.now());
        context.is_calm.set(true);
        // An I/O error is the one fault that needs an operator.
        if self.has_injected(|it| it != IoFault::NoDescriptors) {
            self.stop();
        }
        context.note(Event::Calm);
        self.finish()?;
        self.clients.spawn("the last writer", 1, audit::write);
        self.finish()?;
        if context.one_in(3) {
            self.restart(Crash::PowerCut)?;
            self.clients.spawn("the last writer", 1, audit::write);
            self.finish()?;
        }
        self.clients.spawn("the audit", 1, audit::read);
        self.finish()?;
        if scenario.has_tier {
            assert!(self.broker.as_mut().unwrap().idle(CATCHING_UP));
            restores::check_both(&context, lost).or_else(|what| self.halt(what))?;
            copies.push(copy_of(&context.world));
            let outcomes = rivals::run(&context, self.broker.as_mut().unwrap(), copies);
            self.rivals = outcomes.or_else(|what| self.halt(what).map(|()| Vec::new()))?;
        }
        Ok(())
    }

    /// Runs until every client is done.
    fn finish(&mut self) -> Result<(), Halt> {
        let (until, mut ticks) = (self.context.now() + PATIENCE, 0..MAX_TICKS);
        while self.clients.unfinished().is_some() || self.is_stopping {
            if self.context.now() > until || ticks.next().is_none() {
                let waiting =
                    self.clients.unfinished().filter(|_| !self.is_stopping).unwrap_or("the stop");
                return self.halt(format!("{waiting} gets nowhere, although the faults are over"));
            }
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Halt> {
        self.clients.poll();
        let broker = self.broker.as_mut().unwrap();
        broker.advance(self.context.alarm.take());
        if self.nemesis.ticks.is_multiple_of(TICKS_BETWEEN_GAUGES) && !self.context.is_calm.get() {
            let excess = |it: &Usage| it.used_bytes as i64 - it.limit_bytes as i64;
            for (what, usage) in broker.budgets().filter_map(hard_limit) {
                let peak = self.peaks.entry(what).or_insert(usage);
                *peak = std::cmp::max_by_key(*peak, usage, excess);
            }
        }
        if broker.has_ended() { self.restart(Crash::PowerCut) } else { Ok(()) }
    }

    fn stop(&mut self) {
        self.is_stopping = true;
        self.broker.as_ref().unwrap().request_stop();
    }

    fn restart(&mut self, crash: Crash) -> Result<(), Halt> {
        self.end(crash);
        self.start()
    }

    fn end(&mut self, crash: Crash) {
        let is_clean = self.broker.take().is_some_and(|it| it.has_ended() && it.is_healthy());
        let has_failed =
            self.has_injected(|it| matches!(it, IoFault::ShortWrite | IoFault::FailedSync));
        let loses = match crash {
            _ if is_clean => Loss::Nothing,
            Crash::Kill if !has_failed => Loss::Memory,
            _ => Loss::Unsynced,
        };
        self.context.world.crash(crash);
        self.context.broker_starts.update(|broker_starts| broker_starts + 1);
        self.context.note(Event::Crash { loses });
        self.is_stopping = false;
    }

    /// Tries until the broker runs. Meanwhile the faults go on, and it may crash again.
    fn start(&mut self) -> Result<(), Halt> {
        let context = Rc::clone(&self.context);
        let mut attempt = 0;
        loop {
            if attempt == 3 {
                self.nemesis.end_all_faults(&context);
            }
            let mut world = context.world.state();
            self.injected_before.clone_from(&world.faults.injected);
            // Start-up waits for each operation, so nothing would end a stall.
            (world.disk_is_busy, world.faults.stalled_driver) = (false, None);
            if world.bucket.health == Health::Silent {
                world.bucket.health = Health::Flaky(1);
            }
            if !context.is_calm.get() && context.one_in(3) {
                world.stop_at = Some(world.disk_steps + context.within(0..250));
            }
            drop(world);
            let (shards, limits) =
                (context.within(1..=MAX_SHARDS), context.scenario.limits(&mut context.random()));
            match Broker::start(&context.world, shards, limits) {
                _ if context.world.has_stopped() => self.recovery_cuts += 1,
                Ok(broker) => return self.adopt(broker),
                Err(RecoveryError::Disk(error)) if error.cause.raw_os_error().is_some() => {}
                Err(error) => return self.halt(format!("the broker does not start: {error}")),
            }
            self.end(context.pick(&[Crash::PowerCut, Crash::Kill]));
            attempt += 1;
        }
    }

    fn adopt(&mut self, broker: Broker) -> Result<(), Halt> {
        self.context.world.state().stop_at = None;
        let mut is_whole = true;
        for finding in &broker.findings {
            match finding {
                Finding::Unreachable(_) => {}
                Finding::Restored { .. } if self.has_injected(|it| it == IoFault::ReadError) => {}
                Finding::Unreadable { .. } if self.has_injected(|it| it == IoFault::ReadError) => {
                    is_whole = false
                }
                _ => return self.halt(format!("the broker finds that {finding}")),
            }
        }
        if is_whole {
            self.context.note(Event::Up);
        }
        self.context.admin.replace(Some(broker.admin.clone()));
        self.broker = Some(broker);
        Ok(())
    }

    /// Since this broker was started.
    fn has_injected(&self, is_meant: impl Fn(IoFault) -> bool) -> bool {
        let injected = &self.context.world.state().faults.injected;
        injected
            .iter()
            .any(|(it, count)| is_meant(*it) && self.injected_before.get(it) != Some(count))
    }

    fn halt(&self, what: String) -> Result<(), Halt> {
        self.context.fail(what);
        Err(Halt)
    }
}

/// The pool's ceiling falls when others need memory, and what is in use follows later. The tails' figure
/// counts every page that is taken, and the logs' budget only tells them when to economise.
fn hard_limit((what, usage): (&'static str, Usage)) -> Option<(&'static str, Usage)> {
    let limit_bytes = match what {
        "pages" => tiny_limits().pool_bytes,
        "tails" | "logs" => return None,
        _ => usage.limit_bytes,
    };
    Some((what, Usage { limit_bytes, ..usage }))
}
