//! The local copies of the objects' footers. One takes its name only when it is whole and durable.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::LogFile;
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::chain::{FooterPlace, Node, footer_cell};
use crate::format::index::CELL_BYTES;
use crate::format::layout::{file_name, footer_group, numbers_in_group, parse_log_file};
use crate::format::manifest::Manifest;
use crate::format::pack::Pack;
use crate::io::{FileOp, PathOp};
use crate::job::Files;
use crate::storage::Failure;
use crate::storage::recovery::files_of;

pub(super) const DRAFT: LogFile = LogFile::Scratch(u32::MAX);
const COPY_BYTES: usize = 512 * KIB;

/// Makes the draft a footer.
pub(super) async fn put_in_place(files: &Files, footer: LogFile) -> Result<(), Failure> {
    files.perform(DRAFT, FileOp::Sync).await?;
    let LogFile::ChainFooter(number) = footer else {
        files.rename(DRAFT, footer).await?;
        return files.sync_directory().await;
    };
    let group = files.path(footer_group(number));
    files.on_path(group.clone(), PathOp::MakeDirectory).await?;
    files.close(|it| it == footer).await;
    files.rename(DRAFT, footer).await?;
    files.on_path(group, PathOp::SyncDirectory).await?;
    files.sync_directory().await
}

/// Makes the local footer of one of a manifest's objects anew. Returns the object if the bucket lacks the footer too.
pub async fn fetch(
    files: &Files,
    manifest: &Manifest,
    number: u32,
) -> Result<Option<LogFile>, Failure> {
    let (object, footer, place) = if let Some(object) = manifest.objects.get(number) {
        let place = match files.read(object, 0, BLOCK_BYTES).await {
            Ok(header) => FooterPlace::decode_header(files.log, number, &header).ok(),
            Err(Failure::Disk(_)) => None,
            Err(failure) => return Err(failure),
        };
        (object, LogFile::ChainFooter(number), place)
    } else if let Some((object, place)) = listed(files, manifest).remove(&number) {
        (object, LogFile::Footer(number), Some(place))
    } else {
        return Ok(None);
    };
    let is_fetched = match place {
        Some(place) => download(files, object, place, footer).await?,
        None => false,
    };
    Ok((!is_fetched).then_some(object))
}

/// Fetches the footers that are missing, and removes those of other objects. Returns the objects that lack theirs too.
pub async fn reconcile(files: &Files, manifest: &Manifest) -> Result<Vec<LogFile>, Failure> {
    let (sizes, mut lost) = (files_of(&files.list(files.directory()).await?), Vec::new());
    for (number, (object, place)) in listed(files, manifest) {
        let footer = LogFile::Footer(number);
        if sizes.get(&footer).is_none_or(|&it| it < place.bytes.into())
            && !download(files, object, place, footer).await?
        {
            lost.push(object);
        }
    }
    let needed = manifest.objects.iter().map(|(number, _)| footer_group(number));
    let mut groups = BTreeSet::new();
    groups.extend(needed.chain(sizes.keys().copied()));
    for directory in groups {
        let LogFile::FooterGroup(group) = directory else { continue };
        let mut missing =
            BTreeSet::from_iter(manifest.objects.within(numbers_in_group(group)).map(|it| it.0));
        if missing.is_empty() {
            files.remove(directory).await?;
            continue;
        }
        // A follower has no such directory until it takes in the group's first object.
        let entries = match sizes.contains_key(&directory) {
            true => files.list(files.path(directory)).await?,
            false => Vec::new(),
        };
        for entry in entries {
            if let Some(footer @ LogFile::ChainFooter(number)) =
                parse_log_file(&format!("{}/{}", file_name(directory), entry.name))
                && (entry.bytes == 0 || !missing.remove(&number))
            {
                files.remove(footer).await?;
            }
        }
        for number in missing {
            lost.extend(fetch(files, manifest, number).await?);
        }
    }
    Ok(lost)
}

/// Removes the footer of an object that the manifest lacks. What a crash brings back is found at the next start.
pub(super) async fn remove(files: &Files, manifest: &Manifest, number: u32) -> Result<(), Failure> {
    match footer_group(number) {
        group @ LogFile::FooterGroup(it)
            if manifest.objects.within(numbers_in_group(it)).next().is_none() =>
        {
            files.remove(group).await
        }
        _ if manifest.objects.owner(number).is_none() => {
            files.remove(LogFile::ChainFooter(number)).await
        }
        _ => Ok(()),
    }
}

/// Shows `visit` each node of a local footer that is sound.
pub(super) async fn each_node(
    files: &Files,
    number: u32,
    mut visit: impl FnMut(Node),
) -> Result<(), Failure> {
    for start in (0..).step_by(COPY_BYTES) {
        let bytes = files.read(LogFile::ChainFooter(number), start, COPY_BYTES).await?;
        for (at, bytes) in (start..).step_by(CELL_BYTES).zip(bytes.chunks_exact(CELL_BYTES)) {
            let cell = footer_cell(files.log, number, at);
            cell.check(bytes)
                .ok()
                .and_then(|()| Node::decode(cell, bytes))
                .into_iter()
                .for_each(&mut visit);
        }
        if bytes.len() < COPY_BYTES {
            break;
        }
    }
    Ok(())
}

/// Returns false if the object is missing or cut short.
async fn download(
    files: &Files,
    object: LogFile,
    place: FooterPlace,
    footer: LogFile,
) -> Result<bool, Failure> {
    let bytes = u64::from(place.bytes);
    files.create(DRAFT).await?;
    for at in (0..bytes).step_by(COPY_BYTES) {
        let needed = (bytes - at).min(COPY_BYTES as u64) as usize;
        let mut blocks = match files
            .read(object, u64::from(place.at) + at, needed.next_multiple_of(BLOCK_BYTES))
            .await
        {
            Ok(blocks) if blocks.len() >= needed => blocks,
            Ok(_) | Err(Failure::Disk(_)) => return files.remove(DRAFT).await.map(|()| false),
            Err(failure) => return Err(failure),
        };
        blocks.fill_block();
        files.write(DRAFT, at, &mut blocks).await?;
    }
    put_in_place(files, footer).await.map(|()| true)
}

/// The objects of format 1 by their numbers, each with as much of its footer as the log still needs.
fn listed(files: &Files, manifest: &Manifest) -> BTreeMap<u32, (LogFile, FooterPlace)> {
    let describe = |pack: &Pack| {
        let bytes = pack.cell(files.log, pack.totals.batches - 1).at as u32 + CELL_BYTES as u32;
        Some((pack.number, (pack.frames_file(), FooterPlace { at: pack.remote?.footer_at, bytes })))
    };
    manifest.listed_remote_packs().filter_map(describe).collect()
}
