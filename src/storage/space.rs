//! Whether the disk has room for appends.
//!
//! The shard measures the free space, and takes its share of what is above the reserve as *spare*.
//! It measures again when half of that is spent or the figure is old, and appends wait only if all
//! of it is spent first. So measurements come faster as the disk fills, and while it is idle only
//! for an operator who asks.

use std::path::PathBuf;
use std::time::Duration;

use crate::base::limits::Limits;
use crate::base::time::Moment;
use crate::base::units::format_bytes;
use crate::io::{Completion, DiskSpace, Io, Op, Output, PathOp, Token};

/// How long a measurement is believed, if it found room and if it found none.
const ROOM_LASTS: Duration = Duration::from_secs(1);
const LACK_LASTS: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeSpace {
    Enough,
    /// A measurement is on its way.
    Unknown,
    Lacking,
}

pub struct Space {
    reserve_bytes: u64,
    shards: usize,
    /// It is away while a measurement is in flight.
    path: Option<PathBuf>,
    is_wanted: bool,
    measured: Moment,
    measurements: u64,
    last: Option<DiskSpace>,
    is_full: bool,
    /// Half of the reserve is gone too.
    is_exhausted: bool,
    /// Less than twice the reserve has been free, and not three times since.
    is_short: bool,
    spare_bytes: usize,
    renew_below_bytes: usize,
}

impl Space {
    pub fn new(path: PathBuf, limits: &Limits) -> Self {
        Self {
            reserve_bytes: limits.disk_reserve_bytes,
            shards: limits.shards,
            path: Some(path),
            is_wanted: true,
            measured: Moment::default(),
            measurements: 0,
            last: None,
            is_full: false,
            is_exhausted: false,
            is_short: false,
            spare_bytes: 0,
            renew_below_bytes: 0,
        }
    }

    pub fn spare_bytes(&self) -> usize {
        self.spare_bytes
    }

    pub fn is_full(&self) -> bool {
        self.is_full
    }

    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    /// Has it measured anew. That is done once [`Self::measurements`] has passed what this returns.
    pub fn refresh(&mut self) -> u64 {
        self.is_wanted = true;
        self.measurements
    }

    pub fn measurements(&self) -> u64 {
        self.measurements
    }

    /// `None` if the file system does not say.
    pub fn last(&self) -> Option<DiskSpace> {
        self.last
    }

    pub fn spend(&mut self, bytes: usize) {
        self.spare_bytes = self.spare_bytes.saturating_sub(bytes);
    }

    pub fn room(&mut self, now: Moment) -> FreeSpace {
        let age = now - self.measured;
        if self.is_full && age < LACK_LASTS {
            return FreeSpace::Lacking;
        }
        self.is_wanted |= self.spare_bytes <= self.renew_below_bytes || age >= ROOM_LASTS;
        if self.spare_bytes > 0 { FreeSpace::Enough } else { FreeSpace::Unknown }
    }

    pub fn poll(&mut self, io: &mut dyn Io) {
        if let Some(path) = self.path.take_if(|_| self.is_wanted) {
            io.submit(Token::Space, Op::Path(path, PathOp::MeasureSpace));
        }
    }

    /// `unwritten_bytes` have been appended and take no space yet.
    pub fn handle(&mut self, completion: Completion, unwritten_bytes: usize, now: Moment) {
        let Op::Path(path, _) = completion.op else { unreachable!("it asked about a path") };
        // If the file system will not say, a write will.
        let space =
            if let Ok(Output::Space(space)) = completion.result { Some(space) } else { None };
        (self.last, self.measurements) =
            (space.filter(|it| it.size_bytes < u64::MAX), self.measurements + 1);
        let free_bytes = space.map_or(u64::MAX, |it| it.free_bytes);
        let above =
            free_bytes.saturating_sub(self.reserve_bytes.saturating_add(unwritten_bytes as u64));
        match (std::mem::replace(&mut self.is_full, above == 0), self.is_full) {
            (false, true) => tracing::warn!(
                "{path:?} has {} free, and the reserve is {}; produces are refused until there is room",
                format_bytes(free_bytes),
                format_bytes(self.reserve_bytes),
            ),
            (true, false) => tracing::info!("{path:?} has room again"),
            _ => {}
        }
        self.is_exhausted =
            free_bytes <= (self.reserve_bytes / 2).saturating_add(unwritten_bytes as u64);
        self.is_short =
            free_bytes < self.reserve_bytes.saturating_mul(2 + u64::from(self.is_short));
        self.spare_bytes = (above as usize).div_ceil(self.shards);
        self.renew_below_bytes = self.spare_bytes / 2;
        (self.path, self.is_wanted, self.measured) = (Some(path), false, now);
    }
}
