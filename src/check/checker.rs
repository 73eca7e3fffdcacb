//! What every part of a check works with: the directory, the observer, and the count so far.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::drafts::Draft;
use super::{CheckError, Finding, Grade, Mode, Observer, Summary};
use crate::base::ids::{KeyFileState, LogId};
use crate::format::envelope::FormatError;
use crate::format::layout::Layout;
use crate::format::metadata::Damage;
use crate::format::mirrored::{MISSING, Mirrored, MirroredValue, Names};
use crate::io::{Blocking, DiskError};
use crate::storage::LogSpec;
use crate::storage::recovery::{ReadObserver, RecoveryError, Window};

pub struct Checker<'a, 'io> {
    pub io: &'a Blocking<'io>,
    pub layout: &'a Layout,
    pub repairs: bool,
    observer: &'a dyn Observer,
    summary: RefCell<Summary>,
    /// A repair's findings, a line each, or why the observer has not got one.
    transcript: RefCell<Result<String, String>>,
    /// The progress, and where it stops until the next log. Some bytes are read twice, some never.
    done_bytes: Cell<u64>,
    limit_bytes: Cell<u64>,
    /// Files that the disk has failed to read some of.
    unreadable: RefCell<BTreeSet<PathBuf>>,
}

impl<'a, 'io> Checker<'a, 'io> {
    pub fn new(
        io: &'a Blocking<'io>,
        layout: &'a Layout,
        mode: Mode,
        observer: &'a dyn Observer,
    ) -> Self {
        Self {
            io,
            layout,
            repairs: mode == Mode::Repair,
            observer,
            summary: RefCell::default(),
            transcript: RefCell::new(Ok(String::new())),
            done_bytes: Cell::new(0),
            limit_bytes: Cell::new(0),
            unreadable: RefCell::default(),
        }
    }

    pub fn summary(&self) -> Summary {
        self.summary.take()
    }

    pub fn transcript(&self) -> Result<String, String> {
        self.transcript.replace(Ok(String::new()))
    }

    /// Sets the goal of the progress.
    pub fn expect(&self, specs: &[LogSpec]) -> Result<(), DiskError> {
        let bytes = specs.iter().map(|spec| self.bytes_of(spec.id)).sum::<Result<_, _>>()?;
        let summary = &mut *self.summary.borrow_mut();
        (summary.logs, summary.bytes) = (specs.len() as u64, bytes);
        Ok(())
    }

    pub fn begin(&self, log: LogId) -> Result<(), DiskError> {
        self.done_bytes.set(self.limit_bytes.get());
        self.limit_bytes.set(self.done_bytes.get() + self.bytes_of(log)?);
        self.on_read(0);
        Ok(())
    }

    fn bytes_of(&self, log: LogId) -> Result<u64, DiskError> {
        let directories =
            KeyFileState::ALL.map(|file_state| self.layout.keys_directory(log, file_state));
        let sizes = |path: PathBuf| Ok(self.io.list(&path)?.iter().map(|it| it.bytes).sum::<u64>());
        directories.into_iter().chain([self.layout.log(log)]).map(sizes).sum()
    }

    pub fn report(&self, mut finding: Finding) {
        if let Ok(within) = finding.file.strip_prefix(self.layout.root()) {
            finding.file = within.into();
        }
        match (self.observer.on_finding(&finding), &mut *self.transcript.borrow_mut()) {
            (Err(cause), transcript) => *transcript = Err(cause),
            (Ok(()), Ok(lines)) if self.repairs => *lines += &format!("{finding}\n"),
            _ => {}
        }
        let summary = &mut *self.summary.borrow_mut();
        summary.damage += u64::from(finding.grade != Grade::Note);
        summary.beyond_repair += u64::from(finding.grade == Grade::BeyondRepair);
    }

    /// A file that is missing reads as empty, and a block that cannot be read as zeros.
    pub fn open(&self, path: &Path) -> Result<Window<'_, 'io>, DiskError> {
        let file = match self.io.open(path) {
            Err(error) if error.is_not_found() => None,
            file => Some(file?),
        };
        Ok(Window::new(file, Some(self)))
    }

    pub fn has_failed_to_read(&self, path: &Path) -> bool {
        self.unreadable.borrow().contains(path)
    }

    /// Starts the file that a repair puts in the place of `path`.
    pub fn draft(&self, path: &Path) -> Result<Draft<'a, 'io>, DiskError> {
        Draft::create(self.io, self.layout, path)
    }

    /// Has a repair set a file aside, with nothing in its place.
    pub fn set_aside(&self, path: &Path) -> Result<(), DiskError> {
        if self.repairs { self.draft(path)?.finish() } else { Ok(()) }
    }

    /// Has a repair set a file aside, if it is there, and put `bytes` in its place.
    pub fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), DiskError> {
        if !self.repairs {
            return Ok(());
        }
        let mut draft = self.draft(path)?;
        draft.append(bytes)?;
        draft.finish()
    }

    pub fn replace_mirrored(
        &self,
        directory: &Path,
        names: Names,
        bytes: &[u8],
    ) -> Result<(), DiskError> {
        names.iter().try_for_each(|name| self.replace(&directory.join(name), bytes))
    }

    /// Reports and repairs one of two copies that the other makes up for.
    pub fn check_mirrored<T: MirroredValue>(
        &self,
        directory: &Path,
        names: Names,
        mirrored: &Mirrored<T>,
        topic: Option<&String>,
    ) -> Result<(), CheckError> {
        let paths = names.map(|name| directory.join(name));
        if let [Ok(_), Err(MISSING)] = mirrored.each() {
            let remedy = "it is made from its other copy at the next start";
            self.report(Finding::new(Grade::Note, &paths[1], MISSING.cause, remedy).of(topic));
        }
        let Some((which, Damage { at, cause })) = mirrored.damaged_copy() else { return Ok(()) };
        refuse_newer(&paths[which], cause)?;
        let entries = self.io.list(directory)?;
        let sizes =
            names.map(|name| entries.iter().find(|it| it.name == name).map_or(0, |it| it.bytes));
        let finding = Finding::new(
            Grade::Rebuildable,
            &paths[which],
            cause,
            "it is made again from its other copy",
        );
        self.report(finding.at(at..sizes[which]).of(topic));
        let sound = self.io.open(&paths[1 - which])?.read(0, sizes[1 - which] as usize)?;
        Ok(self.replace(&paths[which], &sound)?)
    }

    pub fn report_lost_copies(
        &self,
        path: &Path,
        damage: Damage,
        topic: Option<&String>,
    ) -> Result<(), CheckError> {
        refuse_newer(path, damage.cause)?;
        let problem = format!("{}, and its other copy is of no use either", damage.cause);
        let remedy =
            "nothing that depends on it is checked or changed; restore the directory from a backup";
        self.report(Finding::new(Grade::BeyondRepair, path, problem, remedy).of(topic));
        Ok(())
    }
}

/// What a later keelmq has written is not for this one to judge.
pub fn refuse_newer(path: &Path, cause: FormatError) -> Result<(), RecoveryError> {
    match cause {
        FormatError::Newer(_) => Err(RecoveryError::unreadable(path, 0, cause)),
        _ => Ok(()),
    }
}

impl ReadObserver for Checker<'_, '_> {
    fn on_read(&self, bytes: usize) {
        self.done_bytes.update(|done| (done + bytes as u64).min(self.limit_bytes.get()));
        self.observer.on_progress(self.done_bytes.get(), self.summary.borrow().bytes);
    }

    fn on_unreadable(&self, path: &Path) {
        self.unreadable.borrow_mut().insert(path.into());
    }
}
