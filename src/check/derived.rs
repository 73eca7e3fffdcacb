//! Checks the files that can be made again: indexes, footers and the key index. A repair sets the
//! damaged ones aside, and the broker makes them as it does any that are missing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::checker::Checker;
use super::stored_log::StoredLog;
use super::{Finding, Grade};
use crate::base::ids::{FileId, KeyFileState, LogFile};
use crate::base::limits::BLOCK_BYTES;
use crate::format::chain::{FooterPlace, footer_cell};
use crate::format::envelope::FormatError;
use crate::format::index::{CELL_BYTES, Cell};
use crate::format::keys::{self, Identity, Shape, chained};
use crate::format::layout::parse_serial;
use crate::format::manifest::Manifest;
use crate::format::pack::Pack;
use crate::io::DiskError;
use crate::storage::LogSpec;
use crate::storage::recovery::index_files;

const FROM_THE_LOG: &str = "it is made again from the records";
const FROM_THE_BUCKET: &str = "it is fetched from the bucket again";

/// From the first bad byte to the last, and what is wrong with the first.
type DamagedRange = (Range<u64>, FormatError);

/// Checks the pieces of `bytes` that start at `places`.
fn damage(
    checker: &Checker,
    file: FileId,
    places: impl Iterator<Item = u64>,
    bytes: usize,
    check: impl Fn(u64, &[u8]) -> Result<(), FormatError>,
) -> Result<Option<DamagedRange>, DiskError> {
    let (mut window, mut damage) =
        (checker.open(&checker.layout.file(file))?, None::<DamagedRange>);
    for at in places {
        let piece = window.from(at, bytes)?.get(..bytes).ok_or(FormatError::Truncated);
        if let Err(cause) = piece.and_then(|piece| check(at, piece)) {
            damage.get_or_insert((at..at, cause)).0.end = at + bytes as u64;
        }
    }
    Ok(damage)
}

/// The bytes of a pack's file, or of a footer, that have its cells.
pub fn cell_bytes(spec: &LogSpec, pack: &Pack) -> Range<u64> {
    let last = pack.cell(spec.id, pack.totals.batches.saturating_sub(1));
    pack.cell(spec.id, 0).at..last.at + CELL_BYTES as u64
}

pub fn bad_cells(
    checker: &Checker,
    file: FileId,
    bytes: Range<u64>,
) -> Result<Option<DamagedRange>, DiskError> {
    damage(checker, file, bytes.step_by(CELL_BYTES), CELL_BYTES, |at, cell| {
        Cell { file, at }.check(cell)
    })
}

fn report_rebuildable(
    checker: &Checker,
    stored: &StoredLog,
    file: FileId,
    (bytes, cause): DamagedRange,
    remedy: &'static str,
) -> Result<(), DiskError> {
    let path = checker.layout.file(file);
    checker.report(
        Finding::new(Grade::Rebuildable, &path, cause, remedy).at(bytes).of(&stored.spec.topic),
    );
    checker.set_aside(&path)
}

/// Returns whether they are sound.
pub fn check_indexes(
    checker: &Checker,
    stored: &StoredLog,
    manifest: &Manifest,
) -> Result<bool, DiskError> {
    let mut are_sound = true;
    for (file, bytes) in index_files(stored.spec.id, manifest, &stored.saved) {
        let damage = match stored.files.contains_key(&file.file) {
            true => bad_cells(checker, file, bytes)?,
            false => Some((0..0, FormatError::Missing)),
        };
        are_sound &= damage.is_none();
        damage.map_or(Ok(()), |damage| {
            report_rebuildable(checker, stored, file, damage, FROM_THE_LOG)
        })?;
    }
    Ok(are_sound)
}

pub fn check_footers(
    checker: &Checker,
    stored: &StoredLog,
    manifest: &Manifest,
) -> Result<(), DiskError> {
    let (spec, mut footers) = (stored.spec, BTreeMap::<_, Vec<_>>::new());
    for pack in manifest.listed_remote_packs() {
        footers.entry(spec.id.file(pack.file())).or_default().push(cell_bytes(spec, pack));
    }
    for (file, cells) in footers {
        let places = cells.into_iter().flat_map(|bytes| bytes.step_by(CELL_BYTES));
        if !stored.files.contains_key(&file.file) {
            note_missing_footer(checker, stored, file);
        } else if let Some(damage) =
            damage(checker, file, places, CELL_BYTES, |at, it| Cell { file, at }.check(it))?
        {
            report_rebuildable(checker, stored, file, damage, FROM_THE_BUCKET)?;
        }
    }
    manifest.objects.iter().try_for_each(|(number, _)| check_chain_footer(checker, stored, number))
}

fn check_chain_footer(checker: &Checker, stored: &StoredLog, number: u32) -> Result<(), DiskError> {
    let head @ Cell { file, .. } = footer_cell(stored.spec.id, number, 0);
    let mut window = checker.open(&checker.layout.file(file))?;
    if window.from(0, CELL_BYTES)?.is_empty() {
        note_missing_footer(checker, stored, file);
        return Ok(());
    }
    let first = window.from(0, CELL_BYTES)?.get(..CELL_BYTES).filter(|it| head.check(it).is_ok());
    let bytes =
        first.and_then(|it| FooterPlace::decode_head(head, it)).unwrap_or(CELL_BYTES as u64);
    bad_cells(checker, file, 0..bytes)?
        .map_or(Ok(()), |it| report_rebuildable(checker, stored, file, it, FROM_THE_BUCKET))
}

fn note_missing_footer(checker: &Checker, stored: &StoredLog, file: FileId) {
    let (path, remedy) = (checker.layout.file(file), "the next start fetches it from the bucket");
    checker.report(
        Finding::new(Grade::Note, &path, FormatError::Missing, remedy).of(&stored.spec.topic),
    );
}

pub fn check_keys(checker: &Checker, stored: &StoredLog) -> Result<(), DiskError> {
    let log = stored.spec.id;
    for file_state in KeyFileState::ALL {
        for entry in checker.io.list(&checker.layout.keys_directory(log, file_state))? {
            let Some(serial) = parse_serial(&entry.name) else { continue };
            let (identity, file) =
                (Identity { log, serial }, log.file(LogFile::Keys(file_state, serial)));
            let Some(header) = read_keys_header(checker, stored, identity, file)? else {
                continue;
            };
            let places =
                written_blocks(&header, file_state).map(|number| number * BLOCK_BYTES as u64);
            let check =
                |at, block: &[u8]| identity.open_block(at / BLOCK_BYTES as u64, block).map(drop);
            if let Some(damage) = damage(checker, file, places, BLOCK_BYTES, check)? {
                report_rebuildable(checker, stored, file, damage, FROM_THE_LOG)?;
            }
        }
    }
    Ok(())
}

/// A file without a valid one does not count. That is how a crash leaves those that were unfinished.
fn read_keys_header(
    checker: &Checker,
    stored: &StoredLog,
    identity: Identity,
    file: FileId,
) -> Result<Option<keys::Header>, DiskError> {
    let path = checker.layout.file(file);
    let mut window = checker.open(&path)?;
    let first = window.from(0, BLOCK_BYTES)?;
    if first.iter().take(BLOCK_BYTES).all(|&byte| byte == 0) {
        return Ok(None);
    }
    let bytes = Identity::header_bytes(first).unwrap_or(0).min(keys::MAX_HEADER_BYTES);
    let header = identity.decode_header(window.from(0, bytes)?).inspect_err(|cause| {
        let note = Finding::new(
            Grade::Note,
            &path,
            cause,
            "the next start makes it again from the records",
        );
        checker.report(note.at(0..BLOCK_BYTES as u64).of(&stored.spec.topic));
    });
    Ok(header.ok())
}

/// The numbers of the blocks that follow the header in a local file.
fn written_blocks(
    header: &keys::Header,
    file_state: KeyFileState,
) -> impl Iterator<Item = u64> + use<> {
    let lead = match header.shape {
        _ if header.items == 0 => 0..0,
        Shape::Chained(it) => {
            it.slots_at..it.slots_at + it.slots.div_ceil(chained::SLOTS_PER_BLOCK as u64)
        }
        Shape::Sorted(it) => it.filter_at..it.directory_at + it.directory_blocks(),
    };
    let has_items = header.items > 0 && file_state != KeyFileState::Uploaded;
    lead.chain(if has_items { header.items_at()..header.file_blocks() } else { 0..0 })
}
