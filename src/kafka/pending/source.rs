//! One partition of a fetch: what it has to offer, and what the consumer is told of it.

use crate::base::position::Offset;
use crate::kafka::gap;
use crate::kafka::racks::ReadPlace;
use crate::mail::TaskHandle;
use crate::meta::Route;
use crate::partition::LogError;
use crate::replica::{Backlog, Isolation, Records};

pub struct Source {
    pub route: Route,
    pub place: ReadPlace,
    leader_epoch: i32,
    pub offset: Offset,
    pub max_bytes: usize,
    pub backlog: Backlog,
    /// The end of the [gap](gap) that is all there is from `offset` on.
    gap_end: Option<Offset>,
    /// Its share of the reply.
    pub read_bytes: usize,
    /// Its task in the current round, if that is a probe or a read.
    pub probe: Option<TaskHandle<Result<Backlog, LogError>>>,
    pub read: Option<TaskHandle<Result<Records, LogError>>>,
}

impl Source {
    pub fn new(
        route: Route,
        place: ReadPlace,
        leader_epoch: i32,
        offset: Offset,
        max_bytes: usize,
    ) -> Self {
        Self {
            route,
            place,
            leader_epoch,
            offset,
            max_bytes,
            backlog: Backlog::default(),
            gap_end: None,
            read_bytes: 0,
            probe: None,
            read: None,
        }
    }

    pub fn set_backlog(&mut self, mut backlog: Backlog, isolation: Isolation, version: i16) {
        self.gap_end = None;
        if self.preferred_replica().is_some() {
            (backlog.bytes, backlog.first_batch_bytes) = (0, 0);
        } else if backlog.first_batch_bytes == 0 {
            let end = if isolation == Isolation::Committed { backlog.stable } else { backlog.end };
            self.gap_end = Some(end).filter(|&end| self.offset < end);
            let has_marker = self.gap_end.is_some() && version >= gap::FIRST_VERSION_WITH_MARKER;
            backlog.first_batch_bytes = if has_marker { gap::MARKER_BYTES } else { 0 };
            backlog.bytes = backlog.first_batch_bytes as u64;
        }
        self.backlog = backlog;
    }

    /// The follower that the consumer is sent to, instead of being given records.
    pub fn preferred_replica(&self) -> Option<i32> {
        if let ReadPlace::Follower(node) = self.place { Some(node.0.into()) } else { None }
    }

    pub fn marker(&self) -> Option<Vec<u8>> {
        let end = self.gap_end.filter(|_| self.read_bytes > 0)?;
        Some(gap::marker_before(end, self.leader_epoch))
    }

    pub fn reads_log(&self) -> bool {
        self.read_bytes > 0 && self.gap_end.is_none()
    }

    /// The start, the last stable offset and the high watermark, as the consumer is told them.
    pub fn reported_offsets(&self) -> [i64; 3] {
        let Backlog { start, stable, end, bytes, .. } = self.backlog;
        let end = if self.gap_end == Some(end) && bytes == 0 { self.offset } else { end };
        [start.0, stable.min(end).0, end.0]
    }

    pub fn available_bytes(&self) -> usize {
        (self.backlog.bytes as usize).min(self.max_bytes.max(self.backlog.first_batch_bytes))
    }
}
