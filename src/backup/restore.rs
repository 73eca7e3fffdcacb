//! Makes a data directory's logs from the bucket alone, as they were at its restore point.
//!
//! Uploaded segments stay in the bucket, and only their footers are fetched. The backup's batches become local packs,
//! without those of the transactions that were open. Whatever is damaged is left out, and listed.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::take;
use std::ops::Range;

use super::archive::{Archive, Chain, Found};
use super::groups::Groups;
use super::object::{decode_point, has_objects};
use crate::base::ids::{TopicId, TopicPartition, Uploader};
use crate::base::position::Offset;
use crate::format::backup::{Bounds, Fate, Frame, Key, POINT_KEY, POINT_KEYS, Point};
use crate::format::batch::{self, BatchHeader, HEADER_BYTES};
use crate::format::bucket::{inventory_key, object_key};
use crate::format::checkpoint::Marks;
use crate::format::envelope::FormatError;
use crate::format::layout::Layout;
use crate::format::manifest::{Manifest, Partition, offset_after_loss};
use crate::format::pack::Provenance;
use crate::format::section::Section;
use crate::format::time::Arrival;
use crate::format::transaction::Verdict;
use crate::io::{PathOp, Script};
use crate::job::{Bucket, Files};
use crate::maintenance::Packer;
use crate::meta::Internal;
use crate::storage::{Failure, LogSpec, OpenLog};
use crate::tier::{self, Gaps, Ownership, footers};

/// Something that the bucket should have had.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
pub struct Loss {
    /// The object's.
    pub key: String,
    pub problem: String,
}

impl fmt::Display for Loss {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}", self.key, self.problem)
    }
}

pub struct Restorer<'a> {
    /// `None` if the bucket has no backup, like one of format 1.
    pub point: Option<Point>,
    pub losses: Vec<Loss>,
    /// Neither the restore point nor any of its objects is lost. There may have been none yet.
    is_point_whole: bool,
    archive: Archive<'a>,
    /// Where the restored records of each partition end.
    ends: BTreeMap<TopicPartition, Offset>,
}

impl<'a> Restorer<'a> {
    /// It makes the restore point this broker's, so that the one before it can no longer replace that.
    pub async fn open(bucket: &'a Bucket) -> Result<Self, Failure> {
        let (own, mut points) = (Uploader::from(bucket.owner().epoch), Vec::new());
        let copy = decode_point(bucket, bucket.get(POINT_KEYS[1]).await?.as_deref())?;
        let adopt = async |bytes: Option<&[u8]>| {
            points = vec![decode_point(bucket, bytes)?, copy.clone()];
            let before = points.iter().flatten().next().cloned().unwrap_or_default();
            if before.owner > own {
                return Err(Ownership(bucket).behind(POINT_KEY));
            }
            Ok((before.owner < own).then(|| Point { owner: own, ..before }.encode()))
        };
        bucket.update(POINT_KEY, adopt).await?;
        let (mut archive, mut losses) = (Archive::default(), Vec::new());
        let point = points.iter().flatten().next().cloned();
        if let (None, Err(cause)) = (&point, &points[0])
            && has_objects(bucket).await?
        {
            losses.push(Loss {
                key: POINT_KEY.into(),
                problem: format!("{cause}; only uploaded segments are restored"),
            });
        }
        for &object in point.iter().flat_map(|it| &it.objects) {
            if let Err(cause) = archive.add(bucket, object, |_| true).await? {
                losses.push(Loss {
                    key: object.id.key(),
                    problem: format!("{cause}; the recent records in it are lost"),
                });
            }
        }
        Ok(Self {
            is_point_whole: losses.is_empty(),
            point: point.filter(|it| it.unix_ms > 0),
            losses,
            archive,
            ends: BTreeMap::new(),
        })
    }

    /// The groups' logs come last. Returns the log's manifest, unless it starts empty at its first offset.
    pub async fn restore_log(
        &mut self,
        files: &Files,
        layout: &Layout,
        topic: TopicId,
        spec: &LogSpec,
    ) -> Result<Option<Manifest>, Failure> {
        let chains = Vec::from_iter(
            spec.partitions
                .iter()
                .map(|&partition| self.archive.chain(Key { log: spec.id, partition })),
        );
        let bounds =
            Vec::from_iter(chains.iter().map(|it| it.extents().next_back().map(|it| it.bounds)));
        let mut script = Script::default();
        if spec.losses == 0 && bounds.iter().all(Option::is_none) {
            OpenLog::create(spec.clone(), layout, &mut script);
            return files.run(script).await.map(|()| None);
        }
        script.path(layout.log(spec.id), PathOp::MakeDirectory);
        files.run(take(&mut script)).await?;
        let (mut gaps, mut is_missing) = (Gaps::default(), false);
        // Otherwise nothing is known of a partition that the restore point leaves out.
        let is_covered = self.is_point_whole && spec.lifecycle.is_backed_up;
        let cut = async |manifest: &mut Manifest, is_found: bool| {
            let has_uploaded = bounds.iter().flatten().any(|it| it.floor() > it.start);
            is_missing = !is_found && has_uploaded;
            if !is_found && (has_uploaded || !is_covered) {
                tier::assume_all_objects(files, manifest).await?;
            }
            gaps = cut_back(files, spec, manifest, &bounds, is_covered).await?;
            Ok(())
        };
        let (mut inventory, damage) = tier::adopt_inventory(files, spec, cut).await?;
        let damage = damage.or(is_missing.then_some(FormatError::Missing));
        self.losses
            .extend(gaps.offsets.into_iter().map(|(number, offsets)| lack(spec, number, offsets)));
        self.losses.extend(damage.map(|cause| Loss {
            key: inventory_key(spec.id),
            problem: format!(
                "{cause}; topic {} is restored from the objects that are there",
                spec.topic
            ),
        }));
        let mut packer = Packer::new(files, spec, &inventory.manifest);
        for (slot, chain) in chains.iter().enumerate() {
            let (number, partition) =
                (spec.partitions[slot], &mut inventory.manifest.partitions[slot]);
            if let Some(uploaded) = bounds[slot]
                .and_then(|it| it.uploaded)
                .filter(|&it| it > partition.base.next_offset)
            {
                self.losses.push(lack(spec, number, partition.base.next_offset..uploaded));
            }
            let mut end =
                bounds[slot].map_or(Offset(0), |it| it.end).max(partition.base.next_offset);
            if spec.topic == Internal::Groups.topic_name() {
                // It ends later than what the bucket has of it, so its next extent is a full one.
                end = self.restore_groups(chain, spec, number, end + 1, &mut packer).await?;
            } else {
                self.restore_records(chain, spec, number, partition.base.next_offset, &mut packer)
                    .await?;
            }
            let packs = packer.end_partition().await?;
            if !packs.is_empty() {
                inventory.marks[slot] = Marks { keys: end, headers: end };
            }
            partition.packs.extend(packs);
            self.ends.insert(TopicPartition { topic, index: number as i32 }, end);
            // No client sees the offsets of the broker's own topics.
            partition.base.next_offset =
                if spec.losses == 0 { end } else { offset_after_loss(end, spec.losses) };
            partition.base.batches = (partition.base.next_offset > Offset(0)).into();
        }
        packer.finish(&mut inventory.manifest).await?;
        OpenLog::restore(spec, &inventory, layout, &mut script);
        files.run(script).await?;
        for lost in
            gaps.objects.into_iter().chain(footers::reconcile(files, &inventory.manifest).await?)
        {
            let problem = format!(
                "it is missing or cut short; its records of topic {} are not served",
                spec.topic
            );
            self.losses.push(Loss { key: object_key(spec.id.file(lost)), problem });
        }
        files.sync_directory().await?;
        Ok(Some(inventory.manifest))
    }

    async fn restore_records(
        &mut self,
        chain: &Chain,
        spec: &LogSpec,
        number: u32,
        from: Offset,
        packer: &mut Packer<'_>,
    ) -> Result<(), Failure> {
        let verdicts = self.read_verdicts(chain, from).await?;
        // The first offset of each producer's undecided transaction.
        let mut firsts = BTreeMap::new();
        let pack = async |found: Found| {
            let Some(Frame { arrival, fate, header, batch }) =
                note_damage(found, spec, number, &mut self.losses)
            else {
                return Ok(());
            };
            let aborted = match fate {
                Fate::Counts if header.is_control() => firsts.remove(&header.producer_id).and(None),
                Fate::Counts => None,
                Fate::Aborted(first) => Some(first),
                Fate::Undecided => {
                    let first =
                        *firsts.entry(header.producer_id).or_insert(Offset(header.base_offset));
                    match verdicts.get(&first) {
                        Some(Verdict::Commit) => None,
                        Some(Verdict::Abort) => Some(first),
                        #[cfg(test)]
                        None if crate::base::planted::Bug::RestoresOpenTransactions
                            .is_planted() =>
                        {
                            None
                        }
                        None => return Ok(()),
                    }
                }
            };
            packer.push(number, batch, Provenance { arrival: Some(arrival), aborted }).await
        };
        self.archive.read(chain, from, pack).await
    }

    /// How the undecided transactions have ended, by their first offsets. One that damage has struck counts as open.
    async fn read_verdicts(
        &mut self,
        chain: &Chain,
        from: Offset,
    ) -> Result<BTreeMap<Offset, Verdict>, Failure> {
        let (mut verdicts, mut open) = (BTreeMap::new(), BTreeMap::new());
        if chain.extents().any(|it| it.has_undecided) {
            let follow = async |found: Found| {
                match found {
                    Found::Frame(Frame { fate: Fate::Undecided, header, .. }) => {
                        _ = open
                            .entry(header.producer_id)
                            .or_insert(Some(Offset(header.base_offset)))
                    }
                    Found::Frame(Frame { header, batch, .. }) if header.is_control() => verdicts
                        .extend(
                            open.remove(&header.producer_id)
                                .flatten()
                                .zip(batch::verdict(&header, &batch[HEADER_BYTES..])),
                        ),
                    Found::Frame(_) => {}
                    Found::Damage { .. } => open.values_mut().for_each(|it| *it = None),
                }
                Ok(())
            };
            self.archive.read(chain, from, follow).await?;
        }
        Ok(verdicts)
    }

    /// Returns the offset after the records that it has written from `next` on.
    async fn restore_groups(
        &mut self,
        chain: &Chain,
        spec: &LogSpec,
        number: u32,
        mut next: Offset,
        packer: &mut Packer<'_>,
    ) -> Result<Offset, Failure> {
        let mut groups = Groups::default();
        let replay = async |found: Found| match note_damage(found, spec, number, &mut self.losses) {
            Some(frame) => Ok(groups.replay(frame.batch)?),
            None => Ok(()),
        };
        let start = chain.extents().next_back().map_or(Offset(0), |it| it.bounds.start);
        self.archive.read(chain, start, replay).await?;
        let unix_ms = self.point.as_ref().map_or(0, |it| it.unix_ms);
        for mut batch in groups.into_batches(|it| self.ends.get(&it).copied(), unix_ms) {
            let header = BatchHeader { base_offset: next.0, ..BatchHeader::parse(&batch)? };
            batch[..HEADER_BYTES].copy_from_slice(&header.encode());
            next = next + i64::from(header.record_count);
            packer
                .push(
                    number,
                    &batch,
                    Provenance { arrival: Some(Arrival::at(unix_ms)), aborted: None },
                )
                .await?;
        }
        Ok(next)
    }
}

fn note_damage<'a>(
    found: Found<'a>,
    spec: &LogSpec,
    number: u32,
    losses: &mut Vec<Loss>,
) -> Option<Frame<'a>> {
    match found {
        Found::Frame(frame) => return Some(frame),
        Found::Damage { object, at, after } => losses.push(Loss {
            key: object.key(),
            problem: format!("it is damaged at byte {at}; topic {}, partition {number} lacks records from offset {} on", spec.topic, after.0),
        }),
    }
    None
}

fn lack(spec: &LogSpec, partition: u32, Range { start, end }: Range<Offset>) -> Loss {
    let problem = format!(
        "topic {}, partition {partition} lacks offsets {} to {}",
        spec.topic,
        start.0,
        end.0 - 1
    );
    Loss { key: inventory_key(spec.id), problem }
}

/// Takes from an inventory what is later than the restore point, and could be part of a transaction.
async fn cut_back(
    files: &Files,
    spec: &LogSpec,
    manifest: &mut Manifest,
    bounds: &[Option<Bounds>],
    is_covered: bool,
) -> Result<Gaps, Failure> {
    for (slot, (partition, bounds)) in manifest.partitions.iter_mut().zip(bounds).enumerate() {
        match bounds {
            // The backup has all of the queues' state. A later start would cut off the snapshots that it begins with.
            Some(bounds) if spec.is_hidden(slot) => {
                (partition.start, partition.packs) = (bounds.start, Vec::new())
            }
            Some(bounds) => partition.start = bounds.start.max(partition.start),
            None => {}
        }
    }
    let may_stay = |slot: usize, end: Offset, has_transactions: bool| match bounds[slot] {
        Some(Bounds { uploaded, .. }) => uploaded.is_some_and(|it| end <= it || !has_transactions),
        // Later state of share groups could count a message as dead-lettered whose copy is lost.
        None => !is_covered || !(has_transactions || spec.is_hidden(slot)),
    };
    let named = manifest.objects.clone();
    let gaps = tier::relink(files, spec, manifest, may_stay).await?;
    // The log may be no new one, but one that has just returned to the backup.
    if bounds.iter().all(Option::is_none) {
        named
            .removed_in(&manifest.objects)
            .for_each(|(number, owner)| manifest.spared_objects.insert(number, owner));
    }
    for Partition { start, base, packs, .. } in &mut manifest.partitions {
        base.next_offset = packs.last().map_or(*start, Section::end);
        base.batches = (base.next_offset > Offset(0)).into();
    }
    Ok(gaps)
}
