//! Nothing acknowledged is lost, wherever the power is cut or the process is killed.

use std::path::Path;

use rand::RngExt;

use super::broker::{Broker, new_world, tiny_limits};
use super::workload::Workload;
use crate::base::limits::Limits;
use crate::io::sim::{Crash, Syncfs, World};
use crate::shard::simulation::{at_every_step, seed};

struct Run {
    world: World,
    workload: Workload,
    limits: Limits,
}

impl Run {
    fn new(seed: u64) -> Self {
        Self { world: new_world(seed), workload: Workload::default(), limits: tiny_limits() }
    }

    fn with_durable_writes(seed: u64) -> Self {
        Self { limits: Limits { has_durable_writes: true, ..tiny_limits() }, ..Self::new(seed) }
    }

    fn stop_after(&self, steps: u64) {
        let mut state = self.world.state();
        state.stop_at = Some(state.disk_steps + steps);
    }

    fn some_steps(&self, below: u64) -> u64 {
        self.world.state().random.random_range(0..below)
    }

    /// `None` if the machine stops while it starts.
    fn start(&self, shards: usize) -> Result<Option<Broker>, String> {
        match Broker::start(&self.world, shards, self.limits) {
            _ if self.world.has_stopped() => Ok(None),
            started => started.map(Some).map_err(|error| error.to_string()),
        }
    }

    /// Runs the workload and shuts down. Returns whether that was over before the machine stopped.
    fn work(&mut self, broker: Option<Broker>) -> bool {
        let is_over = broker
            .is_some_and(|mut broker| self.workload.run(&mut broker).is_some() && broker.stop())
            && !self.world.has_stopped();
        if is_over {
            self.workload.stopped();
        }
        is_over
    }

    fn crash(&mut self, crash: Crash) {
        self.world.crash(crash);
        self.workload.crash(crash);
    }

    fn restart_and_check(&mut self, shards: usize) -> Result<Broker, String> {
        let mut broker = self.start(shards)?.expect("nothing stops the machine");
        self.workload.check(&mut broker)?;
        Ok(broker)
    }

    /// Crashes after `steps` disk operations on 4 shards, again in recovery, and again after more
    /// appends on 1 shard, and ends on 3. Returns whether the first crash came after the end.
    fn crash_thrice(&mut self, steps: u64, crashes: [Crash; 3]) -> Result<bool, String> {
        self.stop_after(steps);
        let was_over = self.work(self.start(4)?);
        self.crash(crashes[0]);

        self.stop_after(self.some_steps(200));
        self.start(1)?;
        self.crash(crashes[1]);

        let broker = self.restart_and_check(1)?;
        self.stop_after(self.some_steps(300));
        self.work(Some(broker));
        self.crash(crashes[2]);

        self.restart_and_check(3)?;
        Ok(was_over)
    }
}

#[test]
fn the_workload_reaches_every_way_of_writing() {
    let mut run = Run::new(1);
    assert!(run.work(run.start(4).unwrap()));
    let history = &run.world.state().disk.history;
    let count = |verb: &str, extension: &str| {
        history
            .iter()
            .filter(|(done, path)| {
                *done == verb && path.extension().is_some_and(|it| it == extension)
            })
            .count()
    };
    assert!(count("sync", "journal") > 30 && count("sync", "segment") > 10, "{history:?}");
    assert!(count("write", "checkpoint") > 10 && count("write", "batches") > 0);
    assert!(history.iter().any(|(_, path)| path.ends_with("0000000001.segment")));
}

#[test]
fn acked_records_survive_a_power_cut_at_every_step() {
    let seed = seed();
    let steps =
        at_every_step(|step| Run::new(seed).crash_thrice(step, [Crash::PowerCut; 3])).unwrap();
    assert!(steps > 300, "only {steps} steps");
}

#[test]
fn acked_records_survive_a_crash_at_every_step_of_durable_writes() {
    let seed = seed() + 500;
    let crashes = |step: u64| {
        [Crash::PowerCut, Crash::Kill, Crash::PowerCut]
            .map(|it| if step.is_multiple_of(3) { Crash::Kill } else { it })
    };
    at_every_step(|step| Run::with_durable_writes(seed).crash_thrice(step, crashes(step))).unwrap();
}

#[test]
fn written_records_survive_a_kill_at_every_step() {
    // What a kill leaves in the device's cache is still there to be lost by a later power cut.
    let crashes = |step: u64| {
        [Crash::Kill, [Crash::Kill, Crash::PowerCut][step as usize % 2], Crash::PowerCut]
    };
    let seed = seed() + 1000;
    at_every_step(|step| Run::new(seed).crash_thrice(step, crashes(step))).unwrap();
}

#[test]
fn acked_records_survive_where_syncfs_syncs_nothing_or_reports_others_errors() {
    for syncfs in [Syncfs::SyncsNothing, Syncfs::ReportsOthersErrors] {
        for step in (200..900).step_by(23) {
            let mut run = Run::new(seed() + step);
            run.world.state().disk.syncfs = syncfs;
            let outcome = run.crash_thrice(step, [Crash::PowerCut; 3]);
            assert_eq!(outcome.err(), None, "{syncfs:?} at step {step}");
        }
    }
}

#[test]
fn recovery_survives_a_power_cut_at_every_step() {
    let seed = seed() + 2000;
    for (first_crash, first_steps) in
        [(Crash::PowerCut, 230), (Crash::Kill, 300), (Crash::PowerCut, 370)]
    {
        let attempt = |step| {
            let mut run = Run::new(seed);
            run.stop_after(first_steps);
            assert!(!run.work(run.start(4)?));
            run.crash(first_crash);
            run.stop_after(step);
            let was_over = run.start(1)?.is_some();
            run.crash(Crash::PowerCut);
            run.restart_and_check(3).map(|_| was_over)
        };
        assert!(at_every_step(attempt).unwrap() > 50);
    }
}

#[test]
fn taking_out_any_kind_of_sync_is_caught() {
    type Skips = fn(&str, &Path) -> bool;
    let left_out: [(&str, Skips); 6] = [
        ("journal", |_, path| path.extension().is_some_and(|it| it == "journal")),
        ("segment", |kind, path| {
            kind == "file" && path.extension().is_some_and(|it| it == "segment")
        }),
        ("file system", |kind, _| kind == "file system"),
        ("metadata", |kind, path| {
            kind == "file" && (path.ends_with("metadata") || path.ends_with("metadata.copy"))
        }),
        ("a log's directory", |kind, path| {
            kind == "directory" && path.parent().is_some_and(|it| it.ends_with("logs"))
        }),
        ("the logs' directory", |_, path| path.ends_with("logs")),
    ];
    for (what, skips) in left_out {
        let is_caught = (200..600).step_by(7).any(|step| {
            let mut run = Run::new(step);
            // The first start is sound, so that what fails is a commit and not the set-up.
            let broker = run.start(1).unwrap();
            run.world.state().disk.skipped_syncs = Some(Box::new(skips));
            run.stop_after(step);
            run.work(broker);
            run.crash(Crash::PowerCut);
            run.restart_and_check(1).is_err()
        });
        assert!(is_caught, "the test passes without the sync of {what}");
    }
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let history = || {
        let mut run = Run::new(7);
        run.crash_thrice(300, [Crash::PowerCut; 3]).unwrap();
        std::mem::take(&mut run.world.state().disk.history)
    };
    assert!(history() == history());
}
