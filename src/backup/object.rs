//! Writes and reads one object of the backup.

use crate::base::limits::BLOCK_BYTES;
use crate::base::units::KIB;
use crate::format::backup::Bounds;
use crate::format::backup::{
    self, BACKUP_KEY, Extent, FRAME_LEAD_BYTES, Fate, Frame, Key, Object, ObjectId, POINT_KEY,
    POINT_KEYS, Point,
};
use crate::format::envelope::FormatError;
use crate::io::ReadAt;
use crate::job::{Bucket, Upload};
use crate::storage::Failure;

/// Extents are mostly read in their order, so one request serves many small ones.
pub const READ_BYTES: usize = if cfg!(test) { 8 * KIB } else { 512 * KIB };

pub struct ObjectWriter<'a> {
    id: ObjectId,
    upload: Upload<'a>,
    extents: Vec<Extent>,
    /// Where the extent that is being written starts, and where it ends so far.
    at: u64,
    end: u64,
    has_undecided: bool,
}

impl<'a> ObjectWriter<'a> {
    pub fn new(bucket: &'a Bucket, id: ObjectId, window: usize) -> Self {
        Self {
            id,
            upload: bucket.upload(id.key(), window),
            extents: Vec::new(),
            at: 0,
            end: 0,
            has_undecided: false,
        }
    }

    pub async fn push(&mut self, key: Key, frame: Frame<'_>) -> Result<(), Failure> {
        for bytes in [&frame.encode(key), frame.batch] {
            self.upload.append(bytes).await?;
            self.end += bytes.len() as u64;
        }
        self.has_undecided |= frame.fate == Fate::Undecided;
        Ok(())
    }

    /// Makes an extent of the frames since the last. Returns their bytes.
    pub fn end_extent(&mut self, key: Key, bounds: Bounds, is_full: bool) -> u64 {
        let (at, bytes, has_undecided) = (self.at, self.end - self.at, self.has_undecided);
        self.extents.push(Extent { key, bounds, is_full, has_undecided, at, bytes });
        self.skip_extent();
        bytes
    }

    /// The frames since the last extent belong to none.
    pub fn skip_extent(&mut self) {
        (self.at, self.has_undecided) = (self.end, false);
    }

    pub async fn finish(mut self) -> Result<(Object, Vec<Extent>), Failure> {
        let index = backup::encode_index(self.id, &self.extents);
        self.upload.append(&index).await?;
        self.upload.finish().await?;
        Ok((
            Object { id: self.id, index_at: self.end, index_bytes: index.len() as u32 },
            self.extents,
        ))
    }
}

/// `Ok(Err(_))` if the bucket has answered, and the restore point is of no use.
pub async fn read_point(bucket: &Bucket) -> Result<Result<Point, FormatError>, Failure> {
    let read = async |key| decode_point(bucket, bucket.get(key).await?.as_deref());
    match read(POINT_KEY).await? {
        Ok(point) => Ok(Ok(point)),
        Err(cause) => Ok(read(POINT_KEYS[1]).await?.or(Err(cause))),
    }
}

pub async fn has_objects(bucket: &Bucket) -> Result<bool, Failure> {
    Ok(bucket.list(BACKUP_KEY).await?.iter().any(|it| ObjectId::parse(&it.name).is_some()))
}

pub fn decode_point(
    bucket: &Bucket,
    bytes: Option<&[u8]>,
) -> Result<Result<Point, FormatError>, Failure> {
    match bytes.map_or(Err(FormatError::Missing), Point::decode) {
        Err(cause @ FormatError::Newer(_)) => {
            Err(bucket.refusal("read", POINT_KEY, cause.to_string()))
        }
        point => Ok(point),
    }
}

/// What comes next in an extent.
pub enum Item<'a> {
    Frame(Frame<'a>),
    /// Bytes that are no frame, from this one on.
    Damage(u64),
    End,
}

pub struct ObjectReader<'a> {
    bucket: &'a Bucket,
    pub object: Object,
    /// The object's bytes from `window_at` on.
    window: Vec<u8>,
    window_at: u64,
    /// It has no bytes from here on.
    missing_from: u64,
}

impl<'a> ObjectReader<'a> {
    pub fn new(bucket: &'a Bucket, object: Object) -> Self {
        Self { bucket, object, window: Vec::new(), window_at: 0, missing_from: object.bytes() }
    }

    pub async fn index(&mut self) -> Result<Result<Vec<Extent>, FormatError>, Failure> {
        let Object { index_at, index_bytes, .. } = self.object;
        self.load(index_at, index_bytes as usize).await?;
        let extents = match self.loaded(index_at, index_bytes as usize) {
            Some(bytes) => backup::decode_index(&self.object, bytes),
            None => Err(FormatError::Missing),
        };
        self.window = Vec::new();
        Ok(extents)
    }

    /// Moves `at` past the item. After damage it goes on from the next intact frame.
    pub async fn next(&mut self, extent: &Extent, at: &mut u64) -> Result<Item<'_>, Failure> {
        let (start, end) = (*at, extent.at + extent.bytes);
        while *at < end.min(self.missing_from) {
            self.load(*at, FRAME_LEAD_BYTES).await?;
            let claimed = self
                .loaded(*at, FRAME_LEAD_BYTES)
                .and_then(|it| Frame::claimed_bytes(it, extent.bounds.end));
            if let Some(bytes) = claimed.filter(|&it| *at + it as u64 <= end) {
                self.load(*at, bytes).await?;
                if *at == start
                    && let Some(frame) =
                        self.loaded(start, bytes).and_then(|it| Frame::check(extent.key, it))
                {
                    *at += bytes as u64;
                    return Ok(Item::Frame(
                        frame.with(self.loaded(start, bytes).expect("it has been checked")),
                    ));
                } else if self
                    .loaded(*at, bytes)
                    .is_some_and(|it| Frame::check(extent.key, it).is_some())
                {
                    return Ok(Item::Damage(start));
                }
            }
            *at += 1;
        }
        *at = end;
        Ok(if start < end { Item::Damage(start) } else { Item::End })
    }

    fn loaded(&self, at: u64, bytes: usize) -> Option<&[u8]> {
        self.window.get(usize::try_from(at.checked_sub(self.window_at)?).ok()?..)?.get(..bytes)
    }

    async fn load(&mut self, at: u64, bytes: usize) -> Result<(), Failure> {
        if self.loaded(at, bytes).is_some() || at + bytes as u64 > self.missing_from {
            return Ok(());
        }
        let start = at - at % BLOCK_BYTES as u64;
        let end = (at + bytes.max(READ_BYTES) as u64).min(self.object.bytes());
        let read = ReadAt::new(start, ((end - start) as usize).next_multiple_of(BLOCK_BYTES));
        self.window = match self.bucket.perform(&self.object.id.key(), read).await {
            Ok(read) => read.into_buffer().to_vec(),
            Err(Failure::Disk(_)) => Vec::new(),
            Err(failure) => return Err(failure),
        };
        self.window_at = start;
        if start + (self.window.len() as u64) < end {
            self.missing_from = start + self.window.len() as u64;
        }
        Ok(())
    }
}
