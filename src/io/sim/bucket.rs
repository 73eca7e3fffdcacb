//! A bucket in memory. It outlives the machine, and fails when a test tells it to.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, ErrorKind};

use rand::RngExt;
use rand::rngs::SmallRng;

use crate::io::{CONDITION_FAILED, DirectoryEntry, Listing, ObjectOp, Output, ReadAt, Version};

/// So few that every listing has several pages.
const PAGE_ENTRIES: usize = 3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Good,
    /// Every operation fails with this.
    Failing(ErrorKind),
    /// One in so many fails, either before or after it takes effect.
    Flaky(u32),
    /// Nothing completes.
    Silent,
}

#[derive(Clone, Default)]
pub struct Bucket {
    /// Brokers are started with it.
    pub is_given: bool,
    pub objects: BTreeMap<String, Vec<u8>>,
    /// The parts of the uploads that are unfinished.
    pub uploads: BTreeMap<String, Vec<Vec<u8>>>,
    pub health: Health,
    /// The key of each ranged read, and the bytes that it brought.
    pub reads: Vec<(String, usize)>,
    pub requests: u64,
}

impl Bucket {
    pub fn perform(
        &mut self,
        key: &str,
        op: &mut ObjectOp,
        random: &mut SmallRng,
    ) -> io::Result<Output> {
        self.requests += 1;
        match self.health {
            Health::Failing(kind) => Err(kind.into()),
            Health::Flaky(odds) if random.random_ratio(1, odds) => {
                if !matches!(op, ObjectOp::Read(_)) && random.random() {
                    _ = self.apply(key, op);
                    // A put whose reply is lost is retried, and then meets its own first try.
                    if matches!(op, ObjectOp::Put { .. }) && random.random() {
                        return self.apply(key, op);
                    }
                }
                Err(io::Error::other("503 Slow Down"))
            }
            _ => self.apply(key, op),
        }
    }

    fn apply(&mut self, key: &str, op: &mut ObjectOp) -> io::Result<Output> {
        let object = self.objects.get(key).ok_or(ErrorKind::NotFound);
        let dropped = || io::Error::other("404 NoSuchUpload");
        match op {
            ObjectOp::Read(ReadAt { at, bytes, into }) => {
                let rest = object?.get(*at as usize..).unwrap_or_default();
                let mut rest = &rest[..rest.len().min(*bytes)];
                self.reads.push((key.into(), rest.len()));
                for buffer in into {
                    buffer.append(rest.split_off(..rest.len().min(buffer.room())).unwrap());
                }
            }
            ObjectOp::Get => return Ok(Output::Object(object?.clone(), version(object?))),
            ObjectOp::Put { condition, .. }
                if !condition.holds(object.ok().map(|it| version(it)).as_ref()) =>
            {
                return Err(CONDITION_FAILED.into());
            }
            ObjectOp::Put { from, .. } => _ = self.objects.insert(key.into(), from.to_vec()),
            ObjectOp::Begin => _ = self.uploads.insert(key.into(), Vec::new()),
            ObjectOp::Part { from, .. } => {
                self.uploads.get_mut(key).ok_or_else(dropped)?.push(from.to_vec())
            }
            ObjectOp::Finish => {
                let parts = self.uploads.remove(key).ok_or_else(dropped)?;
                let (last, whole) = parts.split_last().unwrap();
                assert!(!last.is_empty() && whole.iter().all(|part| part.len() == parts[0].len()));
                self.objects.insert(key.into(), parts.concat());
            }
            ObjectOp::Abandon => self.uploads.retain(|other, _| !other.starts_with(key)),
            ObjectOp::List { page } => return Ok(Output::Listing(self.list(key, page.as_deref()))),
            ObjectOp::Delete => _ = self.objects.remove(key),
        }
        Ok(Output::Done)
    }

    fn list(&self, key: &str, after: Option<&str>) -> Listing {
        let mut entries = Vec::from_iter(self.objects.iter().filter_map(|(other, object)| {
            let name = other.strip_prefix(key)?.split_inclusive('/').next()?;
            let bytes = if name.ends_with('/') { 0 } else { object.len() as u64 };
            (Some(name) > after).then(|| DirectoryEntry { name: name.into(), bytes })
        }));
        entries.dedup();
        entries.truncate(PAGE_ENTRIES);
        Listing { next_page: entries.get(PAGE_ENTRIES - 1).map(|last| last.name.clone()), entries }
    }
}

fn version(object: &[u8]) -> Version {
    let mut hasher = DefaultHasher::new();
    object.hash(&mut hasher);
    Version(hasher.finish().to_string())
}
