//! Reads all that a restore would rely on, and checks every checksum. It changes nothing, and needs no broker.
//!
//! A broker may be using the bucket meanwhile. So an object that has gone is no damage once nothing names it any more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::object::{Item, ObjectReader, decode_point, has_objects, read_point};
use super::restore::Loss;
use crate::base::ids::{LogFile, LogId};
use crate::base::limits::BLOCK_BYTES;
use crate::base::position::LogPosition;
use crate::base::units::MIB;
use crate::format::backup::{Object, POINT_KEY, POINT_KEYS};
use crate::format::bucket::{Inventory, OWNER_KEY, Owner, index_key, inventory_key, object_key};
use crate::format::chain::{FooterPlace, Node, footer_cell};
use crate::format::envelope::{FormatError, HEADER_BYTES};
use crate::format::index::{CELL_BYTES, Cell, Shape};
use crate::format::keys::{Identity, MAX_HEADER_BYTES};
use crate::format::layout::{METADATA, parse_serial};
use crate::format::manifest::Manifest;
use crate::format::metadata;
use crate::format::metadata::is_internal;
use crate::format::pack::Pack;
use crate::format::section::Section;
use crate::format::segment::{Frames, NoFrame};
use crate::io::ReadAt;
use crate::job::Bucket;
use crate::storage::Failure;

const READ_BYTES: usize = if cfg!(test) { 2 * BLOCK_BYTES } else { 4 * MIB };

pub trait Observer {
    fn on_damage(&self, loss: &Loss);
    fn on_progress(&self, done_bytes: u64, total_bytes: u64);
}

#[derive(Debug, Default, serde::Serialize)]
pub struct Summary {
    pub topics: usize,
    pub point_unix_ms: Option<i64>,
    pub objects: u64,
    pub bytes: u64,
    pub damage: u64,
}

pub async fn run(bucket: &Bucket, observer: &dyn Observer) -> Result<Summary, Failure> {
    let mut verifier = Verifier {
        bucket,
        observer,
        summary: Summary::default(),
        total_bytes: 0,
        without_inventory: BTreeSet::new(),
        window: Default::default(),
    };
    let (owner, stored) = (bucket.get(OWNER_KEY).await?, bucket.get(METADATA).await?);
    if owner.is_none() && stored.is_none() {
        return Err(bucket.refusal("verify", "", "no broker has uploaded anything there"));
    }
    verifier.decode(OWNER_KEY, owner, Owner::decode);
    let topics = verifier
        .decode(METADATA, stored, |it| metadata::decode(it).map_err(|it| it.cause))
        .map(|it| it.0.topics)
        .unwrap_or_default();
    verifier.summary.topics = topics.iter().filter(|it| !is_internal(&it.name)).count();
    let point = read_point(bucket).await?.ok();
    for key in POINT_KEYS {
        match decode_point(bucket, bucket.get(key).await?.as_deref())? {
            // The copy comes a moment after the first point, and a bucket of format 1 has neither.
            Err(FormatError::Missing) if key != POINT_KEY || !has_objects(bucket).await? => {}
            Err(cause) => verifier.report(key, cause.to_string()),
            Ok(_) => {}
        }
    }
    verifier.summary.point_unix_ms = point.as_ref().map(|it| it.unix_ms).filter(|&it| it > 0);
    verifier.total_bytes = point.iter().flat_map(|it| &it.objects).map(Object::bytes).sum();
    let mut logs = Vec::new();
    for (topic, &log) in
        topics.iter().flat_map(|topic| topic.logs.iter().map(move |log| (topic, log)))
    {
        let Some(bytes) = bucket.get(&inventory_key(log)).await? else {
            verifier.without_inventory.insert(log);
            continue;
        };
        let inventory =
            verifier.decode(&inventory_key(log), Some(bytes), |it| Inventory::decode(log, it));
        verifier.total_bytes +=
            inventory.iter().flat_map(|it| it.manifest.sections()).map(Section::bytes).sum::<u64>();
        logs.push((&topic.name, log));
    }
    // These first, since a broker keeps them for only so long.
    for &object in point.iter().flat_map(|it| &it.objects) {
        verifier.backup_object(object).await?;
    }
    for (topic, log) in logs {
        verifier.log(topic, log).await?;
    }
    Ok(verifier.summary)
}

struct Verifier<'a> {
    bucket: &'a Bucket,
    observer: &'a dyn Observer,
    summary: Summary,
    total_bytes: u64,
    /// That is damage only if the restore point relies on it.
    without_inventory: BTreeSet<LogId>,
    /// The last bytes that have been read, with their object's key and their place.
    window: (String, u64, Vec<u8>),
}

impl Verifier<'_> {
    fn report(&mut self, key: &str, problem: String) {
        self.summary.damage += 1;
        self.observer.on_damage(&Loss { key: key.into(), problem });
    }

    fn advance(&mut self, bytes: u64) {
        self.summary.bytes += bytes;
        self.observer.on_progress(self.summary.bytes, self.total_bytes.max(self.summary.bytes));
    }

    fn decode<T>(
        &mut self,
        key: &str,
        bytes: Option<Vec<u8>>,
        decode: impl FnOnce(&[u8]) -> Result<T, FormatError>,
    ) -> Option<T> {
        self.summary.objects += 1;
        bytes
            .map_or(Err(FormatError::Missing), |it| decode(&it))
            .map_err(|cause| self.report(key, cause.to_string()))
            .ok()
    }

    async fn backup_object(&mut self, object: Object) -> Result<(), Failure> {
        let (mut reader, mut problems) = (ObjectReader::new(self.bucket, object), Vec::new());
        let done_bytes = self.summary.bytes + object.bytes();
        for extent in reader
            .index()
            .await?
            .map_err(|cause| problems.push(cause.to_string()))
            .unwrap_or_default()
        {
            if extent.bounds.floor() > extent.bounds.start
                && self.without_inventory.remove(&extent.key.log)
            {
                self.report(&inventory_key(extent.key.log), FormatError::Missing.to_string());
            }
            let mut at = extent.at;
            loop {
                let before = at;
                match reader.next(&extent, &mut at).await? {
                    Item::Frame(_) => self.advance(at - before),
                    Item::Damage(start) => {
                        problems.push(format!("it is damaged from byte {start} to {at}"))
                    }
                    Item::End => break,
                }
            }
        }
        self.advance(done_bytes - self.summary.bytes);
        self.summary.objects += 1;
        if !problems.is_empty()
            && read_point(self.bucket).await?.is_ok_and(|it| it.objects.contains(&object))
        {
            problems.into_iter().for_each(|it| self.report(&object.id.key(), it));
        }
        Ok(())
    }

    async fn log(&mut self, topic: &str, log: LogId) -> Result<(), Failure> {
        let manifest = self.manifest_of(log).await?;
        let mut listed = BTreeMap::<_, Vec<_>>::new();
        manifest
            .listed_remote_packs()
            .for_each(|it| listed.entry(it.frames_file()).or_default().push(*it));
        let chained = manifest
            .objects
            .iter()
            .map(|(number, owner)| (LogFile::Object { number, owner }, Vec::new()));
        for (object, packs) in listed.into_iter().chain(chained) {
            let (key, LogFile::Object { number, .. }) = (object_key(log.file(object)), object)
            else {
                continue;
            };
            self.summary.objects += 1;
            let damage = match packs.is_empty() {
                true => self.first_damage_in_chained(log, &key, number).await?,
                false => self.first_damage_in_listed(log, &key, &packs).await?,
            };
            let Some(at) = damage else { continue };
            let now = self.manifest_of(log).await?;
            if now.objects.get(number) == Some(object) || now.listed_objects().contains(&object) {
                self.report(
                    &key,
                    format!(
                        "it is damaged or missing at byte {at}, and has records of topic {topic}"
                    ),
                );
            }
        }
        for entry in self.bucket.list(&index_key(log)).await? {
            let Some(serial) = parse_serial(&entry.name) else { continue };
            let key = index_key(log) + &entry.name;
            self.summary.objects += 1;
            if let Some(at) = self.first_damage_in_keys(Identity { log, serial }, &key).await?
                && self.bucket.list(&index_key(log)).await?.iter().any(|it| it.name == entry.name)
            {
                self.report(&key, format!("it is damaged at byte {at}; it is a key index of topic {topic}, which a broker makes again"));
            }
        }
        Ok(())
    }

    /// As the log's inventory has them now.
    async fn manifest_of(&self, log: LogId) -> Result<Manifest, Failure> {
        let bytes = self.bucket.get(&inventory_key(log)).await?;
        Ok(bytes
            .and_then(|it| Inventory::decode(log, &it).ok())
            .map(|it| it.manifest)
            .unwrap_or_default())
    }

    async fn first_damage_in_chained(
        &mut self,
        log: LogId,
        key: &str,
        number: u32,
    ) -> Result<Option<u64>, Failure> {
        let header = self.read(key, 0, FooterPlace::HEADER_BYTES).await?;
        let Ok(footer) = FooterPlace::decode_header(log, number, header) else {
            return Ok(Some(0));
        };
        let mut packs = Vec::new();
        for cell in
            (0..footer.bytes.into()).step_by(CELL_BYTES).map(|at| footer_cell(log, number, at))
        {
            match self.read_cell(key, footer.at, cell).await? {
                Some(bytes) => packs.extend(Node::decode(cell, bytes).map(|it| it.pack)),
                None => return Ok(Some(u64::from(footer.at) + cell.at)),
            }
        }
        self.first_damage_in_frames(log, key, &packs).await
    }

    /// For an object of format 1.
    async fn first_damage_in_listed(
        &mut self,
        log: LogId,
        key: &str,
        packs: &[Pack],
    ) -> Result<Option<u64>, Failure> {
        if packs[0].check_header(log, self.read(key, 0, HEADER_BYTES).await?).is_err() {
            return Ok(Some(0));
        }
        for pack in packs {
            let footer_at = pack.remote.map_or(0, |it| it.footer_at);
            for cell in (0..pack.totals.batches)
                .step_by(Shape::PACKED.items_per_cell())
                .map(|it| pack.cell(log, it))
            {
                if self.read_cell(key, footer_at, cell).await?.is_none() {
                    return Ok(Some(u64::from(footer_at) + cell.at));
                }
            }
        }
        self.first_damage_in_frames(log, key, packs).await
    }

    /// `None` unless it is sound.
    async fn read_cell(
        &mut self,
        key: &str,
        footer_at: u32,
        cell: Cell,
    ) -> Result<Option<&[u8]>, Failure> {
        let bytes = self.read(key, u64::from(footer_at) + cell.at, CELL_BYTES).await?;
        Ok(bytes.get(..CELL_BYTES).filter(|it| cell.check(it).is_ok()))
    }

    async fn first_damage_in_frames(
        &mut self,
        log: LogId,
        key: &str,
        packs: &[Pack],
    ) -> Result<Option<u64>, Failure> {
        for pack in packs {
            if let Some(at) =
                self.first_damaged_frame(log, key, pack.position_after(0, 0)..pack.end()).await?
            {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    async fn first_damaged_frame(
        &mut self,
        log: LogId,
        key: &str,
        Range { start: mut at, end }: Range<LogPosition>,
    ) -> Result<Option<u64>, Failure> {
        let mut needed = 1;
        while at < end {
            let mut frames = Frames::new(log, at, self.read(key, at.in_file(), needed).await?);
            match frames.next() {
                Ok((_, batch)) => {
                    let bytes = batch.len() as u64;
                    (at, needed) = (frames.position, 1);
                    self.advance(bytes);
                }
                Err(NoFrame::Incomplete(bytes))
                    if bytes > needed && bytes <= end.since(at) + BLOCK_BYTES =>
                {
                    needed = bytes
                }
                Err(_) => return Ok(Some(at.in_file())),
            }
        }
        Ok(None)
    }

    async fn first_damage_in_keys(
        &mut self,
        identity: Identity,
        key: &str,
    ) -> Result<Option<u64>, Failure> {
        let Ok(header_bytes @ ..=MAX_HEADER_BYTES) =
            Identity::header_bytes(self.read(key, 0, BLOCK_BYTES).await?)
        else {
            return Ok(Some(0));
        };
        let Ok(header) = identity.decode_header(self.read(key, 0, header_bytes).await?) else {
            return Ok(Some(0));
        };
        for number in header.body_at()..header.file_blocks() {
            let at = number * BLOCK_BYTES as u64;
            if self
                .read(key, at, BLOCK_BYTES)
                .await?
                .get(..BLOCK_BYTES)
                .is_none_or(|it| identity.open_block(number, it).is_err())
            {
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// At least so many bytes from `at` on, or as many as there are.
    async fn read(&mut self, key: &str, at: u64, bytes: usize) -> Result<&[u8], Failure> {
        let (read_key, read_at, read) = &self.window;
        if read_key != key || at < *read_at || at + bytes as u64 > read_at + read.len() as u64 {
            let start = at - at % BLOCK_BYTES as u64;
            let read = ReadAt::new(
                start,
                (bytes.max(READ_BYTES) + BLOCK_BYTES).next_multiple_of(BLOCK_BYTES),
            );
            let read = match self.bucket.perform(key, read).await {
                Ok(read) => read.into_buffer().to_vec(),
                Err(Failure::Disk(_)) => Vec::new(),
                Err(failure) => return Err(failure),
            };
            self.window = (key.into(), start, read);
        }
        Ok(self.window.2.get((at - self.window.1) as usize..).unwrap_or_default())
    }
}
