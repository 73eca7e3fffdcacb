//! A simulated file system that keeps only the promises of the [`Io`](crate::io::Io) contract.
//!
//! Files and names each have a durable state and a list of changes since. A power cut decides the
//! fate of each change by itself, which also reorders them. A torn write keeps some of its sectors,
//! and may leave garbage in any other sector that it was writing.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::ops::{Bound, Range};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{EXT4_SUPER_MAGIC, FUSE_SUPER_MAGIC};
use rand::RngExt;
use rand::rngs::SmallRng;

use crate::base::limits::BLOCK_BYTES;
use crate::io::{DirectoryEntry, File, FileOp, Output, PathOp, ReadAt, Slice, file_system};

const SECTOR_BYTES: usize = 512;

/// Picks operations by their verb and path.
type Filter = Box<dyn FnMut(&str, &Path) -> bool>;

/// How the kernel's `syncfs` behaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Syncfs {
    #[default]
    Works,
    /// As on FUSE, it succeeds and does nothing.
    SyncsNothing,
    /// It fails, because another program's write has.
    ReportsOthersErrors,
}

#[derive(Default)]
pub struct Disk {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<(u64, NameChanges)>,
    open: BTreeMap<i32, (usize, PathBuf)>,
    opened: i32,
    changes: u64,
    /// Operations that fail with `EIO`.
    pub failing: Option<Filter>,
    /// Writes that fail with `ENOSPC`.
    pub full_for: Option<Filter>,
    /// Syncs that succeed and do nothing, as if the program had left them out.
    pub skipped_syncs: Option<Filter>,
    /// The most that all files may hold together. A new file beyond it gets `ENOSPC`, and so does a write,
    /// after the blocks that fit.
    pub capacity_bytes: Option<usize>,
    /// As after a snapshot or a reflink copy, a write needs free space also where it overwrites.
    pub copies_on_write: bool,
    pub syncfs: Syncfs,
    pub bytes_read: usize,
    /// The verb and path of each operation so far.
    pub history: Vec<(&'static str, PathBuf)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Node {
    Directory,
    File(usize),
}

/// Names of one directory that change together.
type NameChanges = Vec<(PathBuf, Option<Node>)>;

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<(u64, Change)>,
}

enum Change {
    Write { at: usize, bytes: Vec<u8> },
    Grow(usize),
    Truncate(usize),
}

impl Change {
    fn written(&self) -> Option<Range<usize>> {
        if let Self::Write { at, bytes } = self { Some(*at..at + bytes.len()) } else { None }
    }

    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { at, bytes } => write(file, *at, bytes),
            Self::Grow(bytes) => grow(file, *bytes),
            Self::Truncate(bytes) => file.resize(*bytes, 0),
        }
    }
}

fn grow(file: &mut Vec<u8>, bytes: usize) {
    // Without optimisation, this is many times quicker than `resize`.
    file.extend_from_slice(&vec![0; bytes.saturating_sub(file.len())]);
}

fn write(file: &mut Vec<u8>, at: usize, bytes: &[u8]) {
    grow(file, at + bytes.len());
    file[at..at + bytes.len()].copy_from_slice(bytes);
}

fn rename(names: &mut BTreeMap<PathBuf, Node>, naming: &NameChanges) {
    for (path, node) in naming {
        match node {
            Some(node) => _ = names.insert(path.clone(), *node),
            None => _ = names.remove(path),
        }
    }
}

/// A path and all that is under it. They sort next to each other.
fn within<'a>(
    names: &'a BTreeMap<PathBuf, Node>,
    path: &'a Path,
) -> impl Iterator<Item = (&'a PathBuf, &'a Node)> {
    names.range(path.to_path_buf()..).take_while(move |(name, _)| name.starts_with(path))
}

fn concat(slices: &[Slice]) -> Vec<u8> {
    let aligned =
        |slice: &Slice| (slice.as_ptr() as usize | slice.len()).is_multiple_of(BLOCK_BYTES);
    assert!(slices.iter().all(aligned), "direct I/O needs whole, aligned blocks");
    slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat()
}

impl Disk {
    /// Another disk with what this one holds now, synced or not, as a file system's snapshot has it.
    pub fn snapshot(&self) -> Self {
        let copy = |it: &Inode| Inode {
            bytes: it.bytes.clone(),
            durable: it.bytes.clone(),
            ..Inode::default()
        };
        let (names, durable_names) = (self.names.clone(), self.names.clone());
        Self {
            inodes: self.inodes.iter().map(copy).collect(),
            names,
            durable_names,
            ..Self::default()
        }
    }

    /// The paths of all files, in order.
    pub fn files(&self) -> Vec<PathBuf> {
        let files = self.names.iter().filter(|(_, node)| **node != Node::Directory);
        files.map(|(path, _)| path.clone()).collect()
    }

    /// The size of the files under a path.
    pub fn used_bytes(&self, under: &Path) -> usize {
        let size = |(_, node): (&PathBuf, &Node)| match node {
            Node::File(inode) => self.inodes[*inode].bytes.len(),
            Node::Directory => 0,
        };
        within(&self.names, under).map(size).sum()
    }

    fn free_bytes(&self) -> usize {
        self.capacity_bytes.map_or(1 << 50, |all| all.saturating_sub(self.used_bytes("/".as_ref())))
    }

    fn check_room(&self, bytes: usize) -> io::Result<()> {
        let fits = bytes <= self.free_bytes();
        if fits { Ok(()) } else { Err(io::Error::from_raw_os_error(libc::ENOSPC)) }
    }

    pub fn open_files(&self) -> usize {
        self.open.len()
    }

    /// Changes a file behind the program's back, for good.
    pub fn edit(&mut self, path: &Path, edit: impl FnOnce(&mut Vec<u8>)) {
        let Node::File(inode) = self.names[path] else { panic!("{path:?} is a directory") };
        let inode = &mut self.inodes[inode];
        edit(&mut inode.bytes);
        inode.durable.clone_from(&inode.bytes);
        inode.unsynced.clear();
    }

    /// Deletes a file or a directory behind the program's back, for good.
    pub fn delete(&mut self, path: &Path) {
        self.names.retain(|name, _| !name.starts_with(path));
        self.durable_names.retain(|name, _| !name.starts_with(path));
    }

    pub(super) fn changes(&self) -> u64 {
        self.changes
    }

    fn begin(&mut self, verb: &'static str, path: &Path) -> io::Result<()> {
        self.history.push((verb, path.into()));
        if verb == "write" && self.full_for.as_mut().is_some_and(|is_full| is_full(verb, path)) {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        }
        let fails = self.failing.as_mut().is_some_and(|failing| failing(verb, path));
        if fails { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    fn skips_sync(&mut self, kind: &str, path: &Path) -> bool {
        self.skipped_syncs.as_mut().is_some_and(|skipped| skipped(kind, path))
    }

    pub(super) fn perform_on_file(
        &mut self,
        file: File,
        op: &mut FileOp,
        before: u64,
    ) -> io::Result<Output> {
        let (inode, path) = self.open.get(&file.0).expect("the file is open").clone();
        self.begin(op.verb(), &path)?;
        let size = self.inodes[inode].bytes.len();
        match op {
            FileOp::Read(ReadAt { at, bytes, into }) => {
                assert!((*at as usize | *bytes).is_multiple_of(BLOCK_BYTES));
                let rest = self.inodes[inode].bytes.get(*at as usize..).unwrap_or_default();
                let mut rest = &rest[..rest.len().min(*bytes)];
                self.bytes_read += rest.len();
                for buffer in into {
                    let (part, after) = rest.split_at(rest.len().min(buffer.room()));
                    buffer.append(part);
                    rest = after;
                }
            }
            FileOp::Write { at, from } | FileOp::DurableWrite { at, from } => {
                assert!((*at as usize).is_multiple_of(BLOCK_BYTES));
                let (at, mut bytes) = (*at as usize, concat(from));
                let size = if self.copies_on_write { size.min(at) } else { size };
                let fits = self.check_room((at + bytes.len()).saturating_sub(size));
                if fits.is_err() {
                    let room = (size + self.free_bytes()).saturating_sub(at);
                    bytes.truncate(room / BLOCK_BYTES * BLOCK_BYTES);
                }
                if !bytes.is_empty() {
                    self.change(inode, Change::Write { at, bytes });
                }
                fits?;
            }
            FileOp::Allocate { at, bytes } => {
                self.check_room(((*at + *bytes) as usize).saturating_sub(size))?;
                self.change(inode, Change::Grow((*at + *bytes) as usize))
            }
            FileOp::Truncate { bytes } => self.change(inode, Change::Truncate(*bytes as usize)),
            FileOp::Sync if self.skips_sync("file", &path) => {}
            FileOp::Sync => self.inodes[inode].sync(before),
            FileOp::SyncFileSystem if self.skips_sync("file system", &path) => {}
            FileOp::SyncFileSystem => self.sync_file_system(before)?,
            FileOp::Close => _ = self.open.remove(&file.0),
        }
        if matches!(op, FileOp::DurableWrite { .. }) && !self.skips_sync("file", &path) {
            self.inodes[inode].sync_last();
        }
        Ok(Output::Done)
    }

    fn sync_file_system(&mut self, before: u64) -> io::Result<()> {
        let is_fuse = self.syncfs == Syncfs::SyncsNothing;
        file_system::sync(Some(if is_fuse { FUSE_SUPER_MAGIC } else { EXT4_SUPER_MAGIC }), || {
            match self.syncfs {
                Syncfs::Works => {
                    self.inodes.iter_mut().for_each(|inode| inode.sync(before));
                    self.sync_names(before, |_| true);
                }
                Syncfs::SyncsNothing => {}
                Syncfs::ReportsOthersErrors => return Err(io::Error::from_raw_os_error(libc::EIO)),
            }
            Ok(())
        })
    }

    pub(super) fn perform_on_path(
        &mut self,
        path: &Path,
        op: &PathOp,
        before: u64,
    ) -> io::Result<Output> {
        self.begin(op.verb(), path)?;
        let is_directory = |path: &Path| self.names.get(path) == Some(&Node::Directory);
        let has_parent = path.parent().is_some_and(|p| p.parent().is_none() || is_directory(p));
        match (op, self.names.get(path).copied()) {
            (PathOp::Open { .. }, Some(Node::File(inode))) => return Ok(self.open(inode, path)),
            (PathOp::Open { create: true }, None) if has_parent => {
                self.check_room(1)?;
                self.inodes.push(Inode::default());
                self.name(vec![(path.into(), Some(Node::File(self.inodes.len() - 1)))]);
                return Ok(self.open(self.inodes.len() - 1, path));
            }
            (PathOp::MakeDirectory, None) if has_parent => {
                self.name(vec![(path.into(), Some(Node::Directory))]);
            }
            (PathOp::MakeDirectory, Some(Node::Directory)) | (PathOp::Remove, None) => {}
            (PathOp::SyncDirectory, node) if node.is_some() || path.parent().is_none() => {
                if !self.skips_sync("directory", path) {
                    // Names are kept by path. So an earlier directory of this name has to go first, or it would take these with it.
                    let is_removal = |(_, naming): &&(u64, NameChanges)| matches!(&naming[..], [(it, None)] if it == path);
                    if let Some(&(when, _)) = self.unsynced_names.iter().rfind(is_removal) {
                        self.sync_names(when + 1, |name| name == path);
                    }
                    self.sync_names(before, |name| name.parent() == Some(path));
                }
            }
            (PathOp::List, Some(Node::Directory)) => return Ok(Output::Entries(self.list(path))),
            (PathOp::MeasureSpace, Some(_)) => {
                let size_bytes = self.capacity_bytes.unwrap_or(1 << 50) as u64;
                return Ok(Output::Space(crate::io::DiskSpace {
                    free_bytes: self.free_bytes() as u64,
                    size_bytes,
                }));
            }
            (PathOp::Rename { to }, Some(_)) => {
                let moved = |(name, &node): (&PathBuf, &Node)| {
                    let rest = name.strip_prefix(path).unwrap();
                    [(name.clone(), None), (to.iter().chain(rest).collect(), Some(node))]
                };
                self.name(within(&self.names, path).flat_map(moved).collect());
            }
            (PathOp::Remove, Some(_)) => {
                let removed = Vec::from_iter(within(&self.names, path).map(|it| it.0.clone()));
                for name in removed.into_iter().rev() {
                    self.name(vec![(name, None)]);
                }
            }
            _ => return Err(ErrorKind::NotFound.into()),
        }
        Ok(Output::Done)
    }

    fn open(&mut self, inode: usize, path: &Path) -> Output {
        self.opened += 1;
        self.open.insert(self.opened, (inode, path.into()));
        Output::File(File(self.opened))
    }

    fn list(&self, directory: &Path) -> Vec<DirectoryEntry> {
        // The next child is the first name after all that is under the last one.
        let first_after = |path: PathBuf| {
            let later = (Bound::Excluded(path), Bound::Unbounded);
            self.names.range(later).next().filter(|(name, _)| name.starts_with(directory))
        };
        let children = successors(first_after(directory.into()), |(last, _)| {
            let mut bound = last.as_os_str().to_owned();
            bound.push("\0");
            first_after(bound.into())
        });
        let entry = |(path, node): (&PathBuf, &Node)| DirectoryEntry {
            name: path.file_name().unwrap().to_string_lossy().into(),
            bytes: if let Node::File(inode) = node {
                self.inodes[*inode].bytes.len() as u64
            } else {
                0
            },
        };
        children.map(entry).collect()
    }

    fn change(&mut self, inode: usize, change: Change) {
        let inode = &mut self.inodes[inode];
        change.apply(&mut inode.bytes);
        inode.unsynced.push((self.changes, change));
        self.changes += 1;
    }

    fn name(&mut self, naming: NameChanges) {
        rename(&mut self.names, &naming);
        self.unsynced_names.push((self.changes, naming));
        self.changes += 1;
    }

    fn sync_names(&mut self, before: u64, covers: impl Fn(&Path) -> bool) {
        let synced =
            |(when, naming): &mut (u64, NameChanges)| *when < before && covers(&naming[0].0);
        for (when, naming) in Vec::from_iter(self.unsynced_names.extract_if(.., synced)) {
            // Nothing of a directory that is gone for good can turn up in the next one of its name.
            if let [(path, None)] = &naming[..]
                && matches!(self.durable_names.get(path), Some(Node::Directory))
            {
                self.durable_names.retain(|name, _| !name.starts_with(path));
                self.unsynced_names
                    .retain(|(other, it)| *other > when || !it[0].0.starts_with(path));
            }
            rename(&mut self.durable_names, &naming);
        }
    }

    /// A write that is in flight when the process ends reaches the device in part, if at all.
    pub(super) fn interrupt_write(
        &mut self,
        file: File,
        at: u64,
        from: &[Slice],
        random: &mut SmallRng,
    ) {
        let inode = self.open[&file.0].0;
        let share = [0, 2, 4][random.random_range(0..3)];
        for (index, block) in concat(from).chunks(BLOCK_BYTES).enumerate() {
            if random.random_ratio(share, 4) {
                let at = at as usize + index * BLOCK_BYTES;
                self.change(inode, Change::Write { at, bytes: block.into() });
            }
        }
    }

    pub(super) fn fail_sync(&mut self, file: File, random: &mut SmallRng) {
        self.inodes[self.open[&file.0].0].cut_power(random);
    }

    pub(super) fn close_all(&mut self) {
        self.open.clear();
    }

    pub(super) fn cut_power(&mut self, random: &mut SmallRng) {
        self.inodes.iter_mut().for_each(|inode| inode.cut_power(random));
        for (_, naming) in self.unsynced_names.drain(..) {
            if random.random() {
                rename(&mut self.durable_names, &naming);
            }
        }
        // Parents sort before their children, so whatever has lost a parent goes too.
        self.names.clear();
        for (path, node) in &self.durable_names {
            if path.parent().is_some_and(|p| p.parent().is_none() || self.names.contains_key(p)) {
                self.names.insert(path.clone(), *node);
            }
        }
        self.durable_names.clone_from(&self.names);
    }
}

impl Inode {
    fn sync(&mut self, before: u64) {
        for (_, change) in self.unsynced.extract_if(.., |(when, _)| *when < before) {
            change.apply(&mut self.durable);
        }
    }

    /// Makes the last write durable. No device lets an earlier write to the same place land after it.
    fn sync_last(&mut self) {
        let Some(last) = self.unsynced.last().and_then(|(_, change)| change.written()) else {
            return;
        };
        let overlaps = |(_, change): &mut (u64, Change)| {
            change.written().is_some_and(|it| it.start < last.end && last.start < it.end)
        };
        self.unsynced.extract_if(.., overlaps).for_each(|(_, it)| it.apply(&mut self.durable));
    }

    fn cut_power(&mut self, random: &mut SmallRng) {
        if self.unsynced.is_empty() {
            return;
        }
        for (_, change) in self.unsynced.drain(..) {
            match (random.random_range(0..3), &change) {
                (0, _) => {}
                (1, Change::Write { at, bytes }) => {
                    for (index, sector) in bytes.chunks(SECTOR_BYTES).enumerate() {
                        let at = at + index * SECTOR_BYTES;
                        match random.random_range(0..8) {
                            0 => write(&mut self.durable, at, &[random.random(); SECTOR_BYTES]),
                            1 | 2 => {}
                            _ => write(&mut self.durable, at, sector),
                        }
                    }
                }
                _ => change.apply(&mut self.durable),
            }
        }
        self.bytes.clone_from(&self.durable);
    }
}
