//! Damage to every kind of file, as the broker, a check and a repair each meet it.

mod cluster_fixture;
mod contents;
mod fixture;
mod matrix;
mod member;
mod repair;
mod specimen;
mod stale;
mod upgrade;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::Client;
use super::transactions::Harness;
use crate::check::{self, CheckError, Finding, Grade, Mode, Observer, Summary};
use crate::format::metadata::{Change, decode};
use crate::io::sim::{Crash, World};
use crate::io::{Blocking, DirectBuffer, FileOp, PathOp};
use crate::storage::recovery::RecoveryError;

/// Every image is made before the simulator's clock gets here, and is loaded at this time.
const LOADED_AT: Duration = Duration::from_secs(300);

/// A data directory and its bucket, apart from any world.
#[derive(Clone, Default, PartialEq)]
struct Image {
    /// By their paths within the directory.
    files: BTreeMap<PathBuf, Vec<u8>>,
    objects: BTreeMap<String, Vec<u8>>,
}

impl Image {
    fn of(world: &World) -> Self {
        let mut driver = world.solo_driver();
        let (io, paths) = (Blocking::new(&mut driver), world.state().disk.files());
        let read = |path: PathBuf| {
            let bytes = world.state().disk.used_bytes(&path);
            let contents = io.open(&path).unwrap().read(0, bytes).unwrap().to_vec();
            (path.strip_prefix(layout().root()).unwrap().into(), contents)
        };
        let files = paths.into_iter().map(read).collect();
        Self { files, objects: world.state().bucket.objects.clone() }
    }

    fn load(&self, seed: u64) -> World {
        let world = new_world(seed);
        let mut driver = world.solo_driver();
        let io = Blocking::new(&mut driver);
        for (path, bytes) in &self.files {
            let path = layout().root().join(path);
            let parents = Vec::from_iter(path.ancestors().skip(1));
            parents.iter().rev().skip(2).for_each(|it| _ = io.path(it, PathOp::MakeDirectory));
            let file = io.open_or_create(&path).unwrap();
            file.write(0, DirectBuffer::padded(bytes).whole()).unwrap();
            file.perform(FileOp::Truncate { bytes: bytes.len() as u64 }).unwrap();
        }
        let any = layout().root().join(self.files.keys().next().unwrap());
        io.open(&any).unwrap().perform(FileOp::SyncFileSystem).unwrap();
        let mut state = world.state();
        (state.bucket.is_given, state.bucket.objects) = (true, self.objects.clone());
        state.now = state.now + LOADED_AT;
        state.disk.history.clear();
        drop(state);
        world
    }

    fn file(&mut self, path: &Path) -> &mut Vec<u8> {
        self.files.get_mut(path).unwrap_or_else(|| panic!("there is no {path:?}"))
    }

    /// The directories of a topic's logs.
    fn logs_of(&self, topic: &str) -> Vec<PathBuf> {
        let (snapshot, changes) = decode(&self.files[Path::new("metadata")]).unwrap();
        let created = changes
            .into_iter()
            .filter_map(|it| if let Change::Create(it) = it { Some(it) } else { None });
        let found = snapshot.topics.into_iter().chain(created).find(|it| it.name == topic).unwrap();
        found.logs.iter().map(|log| Path::new("logs").join(log.to_string())).collect()
    }

    /// Those of a topic's files whose paths have `part`.
    fn find(&self, topic: &str, part: &str) -> Vec<PathBuf> {
        let logs = self.logs_of(topic);
        let is_sought = |path: &&PathBuf| {
            logs.iter().any(|log| path.starts_with(log)) && path.to_string_lossy().contains(part)
        };
        self.files.keys().filter(is_sought).cloned().collect()
    }
}

/// Cuts the power, and starts a broker.
fn start(world: &World) -> Result<Harness, RecoveryError> {
    world.crash(Crash::PowerCut);
    let broker = Broker::start(world, 2, tiny_limits())?;
    Ok(Harness { world: world.clone(), broker, client: Client::connect(world) })
}

#[derive(Default)]
struct Collector {
    findings: RefCell<Vec<Finding>>,
    progress: RefCell<Vec<(u64, u64)>>,
}

impl Observer for Collector {
    fn on_finding(&self, finding: &Finding) -> Result<(), String> {
        self.findings.borrow_mut().push(finding.clone());
        Ok(())
    }

    fn on_progress(&self, done_bytes: u64, total_bytes: u64) {
        self.progress.borrow_mut().push((done_bytes, total_bytes));
    }
}

fn try_check(world: &World, mode: Mode) -> Result<(Vec<Finding>, Summary), CheckError> {
    let (collector, steps) = (Collector::default(), world.state().disk.history.len());
    let summary =
        check::run(&Blocking::new(&mut world.solo_driver()), &layout(), mode, &collector)?;
    let progress = collector.progress.take();
    assert!(progress.is_sorted() && progress.iter().all(|(done, total)| done <= total));
    let only_reads = |(verb, _): &(&str, _)| ["list", "open", "read", "close"].contains(verb);
    assert!(mode == Mode::Repair || world.state().disk.history[steps..].iter().all(only_reads));
    Ok((collector.findings.take(), summary))
}

fn findings(world: &World, mode: Mode) -> Vec<Finding> {
    try_check(world, mode).unwrap().0
}

/// The findings other than notes.
fn damage(world: &World) -> Vec<Finding> {
    findings(world, Mode::Check).into_iter().filter(|it| it.grade != Grade::Note).collect()
}

/// Returns what it has found, which a check has to find too. The directory is then sound.
fn repair(world: &World) -> Vec<Finding> {
    let found = findings(world, Mode::Check);
    assert_eq!(findings(world, Mode::Repair), found);
    world.crash(Crash::PowerCut);
    assert_eq!(damage(world), [], "after {found:#?}");
    found
}
