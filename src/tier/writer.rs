//! Writes one object, a partition after the other, and links each pack to its partition's chain.

use std::ops::Range;

use super::footers;
use crate::base::ids::{LogFile, Uploader};
use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::batch::BatchHeader;
use crate::format::bucket::object_key;
use crate::format::chain::{Chain, FooterPlace, Node, entries_bytes};
use crate::format::checkpoint::Totals;
use crate::format::index::{CELL_BYTES, Shape};
use crate::format::manifest::Manifest;
use crate::format::pack::{Pack, Remote};
use crate::format::section::Section;
use crate::format::segment::FRAME_HEADER_BYTES;
use crate::io::DirectBuffer;
use crate::job::{Ages, Files, Reader, Upload};
use crate::partition::LogError;
use crate::storage::{Cursor, Failure};

const FOOTER_BUFFER_BYTES: usize = if cfg!(test) { BLOCK_BYTES } else { 256 * KIB };

/// The batches of one section that become a pack. An object has no more than one for a partition.
pub struct Run {
    pub slot: usize,
    pub batches: Range<Cursor>,
    /// What the bucket has right before them.
    pub follows: Option<Section>,
}

pub struct Written {
    /// For each run, unless nothing of it is served. Without any there is no object.
    pub packs: Vec<Option<Chain>>,
    pub newest_unix_ms: i64,
}

/// The object has the manifest's next number. It and its local footer are durable when this returns.
pub async fn write(
    files: &Files,
    reader: &mut Reader<'_>,
    manifest: &Manifest,
    owner: Uploader,
    runs: &mut [Run],
    window: usize,
) -> Result<Written, Failure> {
    let Some(place) = measure(reader, runs).await? else {
        return Ok(Written { packs: vec![None; runs.len()], newest_unix_ms: 0 });
    };
    let mut writer = Writer::begin(files, manifest.next_pack, owner, place, window).await?;
    let mut packs = Vec::new();
    for run in runs {
        reader.slot = run.slot;
        packs.push(match run.batches.is_empty() {
            true => None,
            false => {
                let previous = previous_node(reader, manifest, run).await?;
                Some(writer.copy(reader, run.batches.clone(), previous).await?)
            }
        });
    }
    let newest_unix_ms = writer.newest_unix_ms;
    writer.finish().await.map(|()| Written { packs, newest_unix_ms })
}

/// Takes what is not served out of the runs, and works out where the footer will be. `None` if nothing is left.
async fn measure(
    reader: &mut Reader<'_>,
    runs: &mut [Run],
) -> Result<Option<FooterPlace>, Failure> {
    let (mut frames_bytes, mut cells_bytes) = (0, 0);
    for Run { slot, batches, .. } in runs {
        reader.slot = *slot;
        batches.start = batches.start.max(reader.first().await?);
        let Range { start, end } = *batches;
        if start < end {
            let count = end.batch - start.batch;
            let bytes =
                reader.look(|view| Ok(view.before(end)?.0.saturating_sub(view.before(start)?.0)));
            frames_bytes += bytes.await? + count * FRAME_HEADER_BYTES as u64;
            cells_bytes += entries_bytes(count) + CELL_BYTES as u64;
        }
    }
    let at = (FooterPlace::HEADER_BYTES as u64 + frames_bytes).next_multiple_of(BLOCK_BYTES as u64);
    let [at, bytes] = [at, CELL_BYTES as u64 + cells_bytes]
        .map(|it| u32::try_from(it).or(Err(LogError::Storage)));
    Ok((cells_bytes > 0).then_some(FooterPlace { at: at?, bytes: bytes? }))
}

/// The node that a run's pack is linked to. Without one it begins a new chain, which is always right.
async fn previous_node(
    reader: &mut Reader<'_>,
    manifest: &Manifest,
    run: &Run,
) -> Result<Option<Node>, Failure> {
    let Some(Section::Chain(Chain { last, .. })) = run.follows else { return Ok(None) };
    // A restore may have cut off later packs of that list, which must not pass for the new ones.
    let owner = manifest.objects.owner(last.number).filter(|it| it.epoch >= manifest.restored_in());
    match reader.look(|view| view.node(last)).await {
        Ok(node) => Ok(Some(node).filter(|it| it.pack.remote.map(|it| it.owner) == owner)),
        // A new leader may have yet to fetch the footer.
        Err(Failure::Damaged { .. }) => Ok(None),
        Err(failure) => Err(failure),
    }
}

/// Frames go to the bucket as they come. Cells go to the local footer, which follows them at the end.
struct Writer<'a> {
    files: &'a Files,
    upload: Upload<'a>,
    number: u32,
    owner: Uploader,
    place: FooterPlace,
    frames_end: u32,
    newest_unix_ms: i64,
    /// The footer after its first `written_bytes`.
    cells: DirectBuffer,
    written_bytes: u64,
}

impl<'a> Writer<'a> {
    async fn begin(
        files: &'a Files,
        number: u32,
        owner: Uploader,
        place: FooterPlace,
        window: usize,
    ) -> Result<Self, Failure> {
        let key = object_key(files.log.file(LogFile::Object { number, owner }));
        let (mut upload, mut cells) =
            (files.bucket.upload(key, window), DirectBuffer::new(FOOTER_BUFFER_BYTES));
        files.create(footers::DRAFT).await?;
        upload.append(&place.encode_header(files.log, number)).await?;
        cells.append(&place.encode_head(files.log, number));
        let frames_end = FooterPlace::HEADER_BYTES as u32;
        Ok(Self {
            files,
            upload,
            number,
            owner,
            place,
            frames_end,
            newest_unix_ms: 0,
            cells,
            written_bytes: 0,
        })
    }

    async fn copy(
        &mut self,
        reader: &mut Reader<'_>,
        Range { start: mut next, end }: Range<Cursor>,
        previous: Option<Node>,
    ) -> Result<Chain, Failure> {
        let (log, partition) = (self.files.log, reader.snapshot.spec.partitions[reader.slot]);
        let ages = Ages::new(&reader.snapshot.manifest, reader.snapshot.unix_ms);
        let remote = Some(Remote {
            owner: self.owner,
            frames_at: self.frames_end,
            footer_at: self.place.at,
            cells_at: self.footer_bytes() as u32,
            is_chained: true,
        });
        let mut pack = Pack { number: self.number, totals: Totals::NONE, remote };
        let (mut batch, mut fields, mut has_transactions) = (Vec::new(), Vec::new(), false);
        while let Some(provenance) = reader.read(&mut next, end, &mut batch).await? {
            let (frame, entry) = pack.push(log, partition, &batch, provenance)?;
            self.upload.append(&frame).await?;
            self.upload.append(&batch).await?;
            has_transactions |= BatchHeader::parse(&batch)?.is_transactional();
            self.newest_unix_ms = self.newest_unix_ms.max(ages.arrival_unix_ms(&entry));
            fields.extend(entry.encode());
            if next == end || fields.len() == Shape::PACKED.items_per_cell() * Shape::PACKED.fields
            {
                self.append_cell(pack.cell(log, pack.totals.batches - 1).encode(&fields)).await?;
                fields.clear();
            }
        }
        self.frames_end = pack.end().in_file() as u32;
        let node = Node::new(partition, pack, has_transactions, previous.as_ref());
        self.append_cell(node.encode(log)).await?;
        Ok(Chain::new(node.before(), node.link()))
    }

    async fn finish(mut self) -> Result<(), Failure> {
        let footer_at = self.frames_end.next_multiple_of(BLOCK_BYTES as u32);
        // Only an index that contradicts itself gives other sizes than it has given before.
        if self.place != (FooterPlace { at: footer_at, bytes: self.footer_bytes() as u32 }) {
            return Err(LogError::Storage.into());
        }
        self.cells.fill_block();
        self.flush().await?;
        let footer = LogFile::ChainFooter(self.number);
        footers::put_in_place(self.files, footer).await?;
        self.upload.append(&[0; BLOCK_BYTES][..(footer_at - self.frames_end) as usize]).await?;
        for at in (0..self.written_bytes).step_by(FOOTER_BUFFER_BYTES) {
            self.upload.append(&self.files.read(footer, at, FOOTER_BUFFER_BYTES).await?).await?;
        }
        self.upload.finish().await
    }

    fn footer_bytes(&self) -> u64 {
        self.written_bytes + self.cells.len() as u64
    }

    /// It leaves the buffer with at least a cell.
    async fn append_cell(&mut self, cell: [u8; CELL_BYTES]) -> Result<(), Failure> {
        if self.cells.room() < CELL_BYTES {
            Box::pin(self.flush()).await?;
        }
        self.cells.append(&cell);
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        let at = self.written_bytes;
        self.written_bytes = self.footer_bytes();
        self.files.write(footers::DRAFT, at, &mut self.cells).await
    }
}
