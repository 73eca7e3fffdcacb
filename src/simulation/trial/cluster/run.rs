//! One trial of a cluster: it forms, its clients work under faults, it heals, and each node in turn is doubted.

use std::cell::RefMut;
use std::rc::Rc;
use std::time::Duration;

use keelmq_history::Event;

use super::nemesis::{ClusterFault, Nemesis};
use crate::base::time::earliest;
use crate::io::sim::{Crash, Health, IoFault, World};
use crate::simulation::cluster::Cluster;
use crate::simulation::trial::clients::Clients;
use crate::simulation::trial::context::TrialContext;
use crate::simulation::trial::run::Halt;
use crate::simulation::trial::scenario::CATCHING_UP;
use crate::simulation::trial::{audit, operator, restores};
use crate::storage::recovery::{Finding, RecoveryError};

/// How long any phase may take without faults.
const PATIENCE: Duration = Duration::from_secs(90);
/// And how many events, in case the cluster spins without time passing.
const MAX_TICKS: u64 = 150_000;

pub const REMOVED: &str = "nodes removed, whose machines joined again";

pub struct ClusterTrial {
    pub context: Rc<TrialContext>,
    pub nemesis: Nemesis,
    pub ticks: u64,
    clients: Clients,
    /// For each node, how many errors had been injected when it was started.
    injected_before: Vec<u64>,
}

impl ClusterTrial {
    pub fn run(seed: u64) -> Self {
        let context = Rc::new(TrialContext::of_cluster(seed));
        let size = cluster(&context).nodes.len();
        let mut trial = Self {
            nemesis: Nemesis::new(&context, size),
            ticks: 0,
            clients: Clients::new(&context),
            injected_before: vec![0; size],
            context,
        };
        _ = trial.run_phases(size);
        trial
    }

    fn run_phases(&mut self, size: usize) -> Result<(), Halt> {
        let context = Rc::clone(&self.context);
        let never = context.now() + 100 * PATIENCE;
        // Sometimes the founder has topics before the others join, which they then do under the faults.
        if context.one_in(4) {
            self.nemesis.down_until[1..].fill(never);
            self.tick()?;
        } else {
            self.await_whole()?;
            self.nemesis.may_cause_amnesia = true;
        }
        self.clients.spawn("the set-up", 1, operator::prepare);
        self.finish()?;
        self.nemesis
            .down_until
            .fill_with(|| context.now() + Duration::from_millis(context.within(0..2000)));

        self.clients.spawn_workload();
        let (lost_at, mut lost) = (context.within(0..context.scenario.ticks), None);
        for tick in 0..context.scenario.ticks {
            if context.scenario.has_tier && tick == lost_at {
                lost = Some(restores::lose_all_disks(&context));
            }
            context.alarm.update(|it| earliest([it, Some(self.nemesis.deadline())]));
            self.tick()?;
            self.nemesis.tick(&context, &mut cluster(&context));
        }
        context.is_calm.set(true);
        for node in 0..size {
            self.nemesis.end_faults_on(node, &mut cluster(&context));
            // An I/O error is the one fault that needs an operator.
            if self.injected(node) != self.injected_before[node] {
                cluster(&context).nodes[node].broker.iter().for_each(|it| it.request_stop());
            }
        }
        context.note(Event::Calm);
        self.finish()?;
        self.await_whole()?;

        // A cluster that has healed, and has gone to sleep, can do without any node. Damage that nobody has met yet
        // would make that a second fault, and a node that was drained before it had registered may leave only two.
        let staying = cluster(&context)
            .nodes
            .iter()
            .find_map(|it| Some(it.catalog()?.cluster.as_ref()?.staying().count()));
        if context.one_in(2)
            && !self.nemesis.begun.contains(&ClusterFault::DamagedRecord)
            && staying >= Some(3)
        {
            let (node, asleep_at) =
                (context.within(0..size), context.now() + Duration::from_secs(4));
            self.run_until("time", |_| context.now() >= asleep_at)?;
            self.await_whole()?;
            tracing::debug!("machine {node} is lost for good");
            cluster(&context).crash(node, context.pick(&[Crash::Kill, Crash::PowerCut]));
            self.nemesis.down_until[node] = never;
        }
        self.clients.spawn("the last writer", 1, audit::write);
        self.finish()?;
        if context.one_in(3) {
            (0..size).for_each(|node| cluster(&context).crash(node, Crash::PowerCut));
            self.clients.spawn("the last writer", 1, audit::write);
            self.finish()?;
        }
        self.clients.spawn("the audit", 1, audit::read);
        self.finish()?;
        if context.scenario.has_tier {
            let until = context.now() + CATCHING_UP;
            self.run_until("time", |_| context.now() >= until)?;
            restores::check_both(&context, lost).or_else(|what| self.halt(what))?;
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Halt> {
        self.run_until("a client", |it| it.clients.unfinished().is_none())
    }

    fn await_whole(&mut self) -> Result<(), Halt> {
        self.run_until("the healing", |it| {
            it.ticks.is_multiple_of(16) && cluster(&it.context).is_whole()
        })
    }

    fn run_until(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) -> Result<(), Halt> {
        let (until, last_tick) = (self.context.now() + PATIENCE, self.ticks + MAX_TICKS);
        while !is_done(self) {
            if self.context.now() > until || self.ticks > last_tick {
                cluster(&self.context)
                    .nodes
                    .iter()
                    .filter_map(|it| it.broker.as_ref())
                    .for_each(|it| it.trace_replicas());
                let what = self.clients.unfinished().unwrap_or(what);
                return self.halt(format!("{what} gets nowhere, although the faults are over"));
            }
            self.tick()?;
        }
        Ok(())
    }

    fn tick(&mut self) -> Result<(), Halt> {
        let context = Rc::clone(&self.context);
        self.ticks += 1;
        self.clients.poll();
        let now = context.now();
        let restarts = self.nemesis.down_until.iter().map(|&it| Some(it).filter(|&it| it > now));
        cluster(&context).advance(earliest(restarts.chain([context.alarm.take()])));
        for index in 0..self.injected_before.len() {
            let mut cluster = cluster(&context);
            match &cluster.nodes[index].broker {
                Some(broker)
                    if broker.expulsion().is_some_and(|it| it.contains("has been removed")) =>
                {
                    context.count(REMOVED);
                    cluster.crash(index, Crash::PowerCut);
                    cluster.nodes[index].wipe();
                }
                Some(broker) if let Some(reason) = broker.expulsion() => {
                    return self.halt(format!("machine {index} is expelled: {reason}"));
                }
                Some(broker) if broker.has_ended() => {
                    cluster.crash(index, context.pick(&[Crash::Kill, Crash::PowerCut]))
                }
                None if self.nemesis.down_until[index] <= now => self.start(index, &mut cluster)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Tries until the node runs. Meanwhile its faults go on, and it may crash again.
    fn start(&mut self, index: usize, cluster: &mut Cluster) -> Result<(), Halt> {
        let (context, world) = (Rc::clone(&self.context), cluster.nodes[index].world.clone());
        if !cluster.join(index) {
            return Ok(());
        }
        for attempt in 0.. {
            if attempt == 3 {
                self.nemesis.end_faults_on(index, cluster);
            }
            self.injected_before[index] = injected(&world);
            let mut state = world.state();
            // Start-up waits for each operation, and the other nodes' time would stand still.
            (state.disk_is_busy, state.faults.stalled_driver, state.faults.delay_odds) =
                (false, None, None);
            if state.bucket.health == Health::Silent {
                state.bucket.health = Health::Flaky(1);
            }
            state.stop_at = (!context.is_calm.get() && context.one_in(5))
                .then(|| state.disk_steps + context.within(0..250));
            drop(state);
            let (shards, limits) =
                (context.pick(&[1, 1, 1, 2, 2, 3]), context.scenario.limits(&mut context.random()));
            tracing::debug!("machine {index} starts with {shards} shards");
            let started = cluster.nodes[index].start(shards, limits);
            let has_errors = injected(&world) != self.injected_before[index];
            match started {
                _ if world.has_stopped() => {}
                Ok(broker) => {
                    world.state().stop_at = None;
                    let is_explained = has_errors
                        || self.nemesis.begun.iter().any(|it| {
                            matches!(it, ClusterFault::DamagedReplica | ClusterFault::DamagedRecord)
                        });
                    let finding = broker
                        .findings
                        .iter()
                        .find(|it| !is_explained && !matches!(it, Finding::Unreachable(_)));
                    return finding.map_or(Ok(()), |it| {
                        self.halt(format!("machine {index} finds that {it}"))
                    });
                }
                Err(RecoveryError::Disk(error)) if error.cause.raw_os_error().is_some() => {}
                Err(RecoveryError::MetadataLog(_)) if has_errors => {}
                Err(error) => return self.halt(format!("machine {index} does not start: {error}")),
            }
            cluster.crash(index, context.pick(&[Crash::PowerCut, Crash::Kill]));
        }
        Ok(())
    }

    fn injected(&self, node: usize) -> u64 {
        injected(&cluster(&self.context).nodes[node].world)
    }

    fn halt(&self, what: String) -> Result<(), Halt> {
        self.context.fail(what);
        Err(Halt)
    }
}

fn cluster(context: &TrialContext) -> RefMut<'_, Cluster> {
    context.cluster.as_ref().unwrap().borrow_mut()
}

/// How many I/O errors a machine has had that do not pass by themselves.
fn injected(world: &World) -> u64 {
    world
        .state()
        .faults
        .injected
        .iter()
        .filter(|(it, _)| **it != IoFault::NoDescriptors)
        .map(|(_, count)| count)
        .sum()
}
