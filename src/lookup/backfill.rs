//! Reads the terms of a gap from the log, a step at a time, as a consumer would.

use std::ops::Range;

use super::client::ShardClient;
use crate::base::ids::LogAddress;
use crate::base::position::Offset;
use crate::base::units::{KIB, MIB};
use crate::format::batch::{self, Validator};
use crate::format::keys::Coverage;
use crate::partition::LogError;
use crate::replica::{Indexable, LogSummary};
use crate::storage::Failure;

const READ_BYTES: usize = 256 * KIB;
/// A step ends after this much, or this many reads, so that logs take turns.
const STEP_BYTES: usize = 8 * MIB;
const STEP_READS: usize = 64;

#[derive(Default)]
pub struct Backfilled {
    pub batches: Vec<Indexable>,
    /// What could not be read, and why.
    pub unreadable: Option<(Coverage, String)>,
}

pub struct Backfill {
    pub address: LogAddress,
    pub summary: LogSummary,
    pub gaps: Coverage,
    /// A step ends once it has this many terms, and takes at most `term_limit` from one batch.
    pub step_terms: usize,
    pub term_limit: usize,
}

impl Backfill {
    pub async fn step(self, client: &ShardClient) -> Backfilled {
        let (mut backfilled, mut skip) = (Backfilled::default(), 1);
        let (mut bytes, mut terms, mut reads) = (0, 0, 0);
        for &(partition, Range { mut start, end }) in self.gaps.ranges() {
            while start < end {
                if bytes >= STEP_BYTES || terms >= self.step_terms || reads >= STEP_READS {
                    return backfilled;
                }
                reads += 1;
                match self.read(client, partition, start..end).await {
                    Ok(batch) => {
                        (start, skip) = (batch.covers.end, 1);
                        bytes += batch.bytes;
                        terms += batch.terms.as_ref().map_or(0, Vec::len);
                        backfilled.batches.push(batch);
                    }
                    // The partition's start has moved, and the gaps with it.
                    Err(Failure::Log(LogError::OffsetOutOfRange)) => return backfilled,
                    // The end of the damage is not known, so it looks ever further for it.
                    Err(failure) => {
                        let (unreadable, _) = backfilled
                            .unreadable
                            .get_or_insert_with(|| (Coverage::default(), failure.to_string()));
                        let next = start + skip.min(end - start);
                        unreadable.insert(partition, start..next);
                        (start, skip) = (next, skip.saturating_mul(2));
                    }
                }
                client.pause().await;
            }
        }
        backfilled
    }

    /// The terms of the first of `offsets`, as if they were one batch.
    async fn read(
        &self,
        client: &ShardClient,
        partition: u32,
        offsets: Range<Offset>,
    ) -> Result<Indexable, Failure> {
        let bytes = client.read(self.address.route(partition), offsets.start, READ_BYTES).await?;
        let (mut validator, mut terms, mut rest) = (Validator::new(), Vec::new(), &bytes[..]);
        let mut next = if bytes.is_empty() { offsets.end } else { offsets.start };
        for batch in batch::batches(&bytes) {
            let header = batch?.header;
            let (stored, room) = (
                rest.split_off(..header.total_bytes()).expect("it is whole"),
                self.term_limit - terms.len(),
            );
            let (found, end) = validator.stored_terms(
                stored,
                (self.address.log, &self.summary.rule),
                next,
                room,
            )?;
            let delta = header.base_offset - offsets.start.0;
            terms.extend(
                found
                    .into_iter()
                    .map(|term| batch::Term { offset_delta: term.offset_delta + delta, ..term }),
            );
            next = end;
            if next >= offsets.end || terms.len() >= self.term_limit {
                break;
            }
        }
        terms.retain(|term| offsets.start + term.offset_delta < offsets.end);
        Ok(Indexable {
            partition,
            covers: offsets.start..next.min(offsets.end),
            base_offset: offsets.start,
            bytes: bytes.len() - rest.len(),
            rule: self.summary.rule.clone(),
            generation: self.summary.generation,
            terms: Some(terms),
        })
    }
}
