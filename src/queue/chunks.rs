//! Moves a queue's delayed messages between memory and the log: it writes sorted runs, and reads their chunks back when they come due.

use super::delays::{CHUNK_BYTES, ChunkRequest};
use super::host::{Host, Key, Purpose, Step};
use super::partition::SharePartition;
use super::store::Store;
use crate::format::batch::{self, RecordReader};
use crate::format::queue::{CHUNK_ENTRIES, Snapshot, decode_chunk};
use crate::replica::{Isolation, Records, Request};

/// A run is written once its entries take about a quarter of the shard's budget, or are so many.
const BUDGET_BYTES_PER_ENTRY: usize = 192;
const MAX_RUN_ENTRIES: usize = 64 * CHUNK_ENTRIES;

/// Writes the delayed messages that are in memory as a run, once they are many.
pub fn spill(state: &mut SharePartition, store: &mut Store, host: &mut Host) {
    let (recent, budget) = (state.delays().recent().len(), &host.shared.state);
    let run_entries = (budget.usage().limit_bytes / BUDGET_BYTES_PER_ENTRY).min(MAX_RUN_ENTRIES);
    if recent >= CHUNK_ENTRIES && (recent >= run_entries || budget.is_spent()) {
        store.put_run(&state.spill(store.next_chunk()), host);
    }
}

/// Starts to read the chunk that is needed next. Returns whether there is one.
pub fn read(key: Key, state: &mut SharePartition, store: &Store, host: &mut Host) -> bool {
    let free_chunks = host.shared.chunks.free_bytes() / CHUNK_BYTES;
    let max_chunks = (state.delays().chunk_bytes() / CHUNK_BYTES + free_chunks).max(2);
    let Some(request) = state.delays_mut().wanted_chunk(max_chunks, host.unix_ms()) else {
        return false;
    };
    let read = Request::read(request.chunk, 0, Isolation::Uncommitted);
    host.ask(Purpose::Queue(key, Step::Chunk(request)), store.delay_partition(), read);
    true
}

/// Returns false if the records are not that chunk.
pub fn load(request: ChunkRequest, records: &Records, state: &mut SharePartition) -> bool {
    let bytes = Vec::from_iter(records.slices.iter().map(|it| &**it)).concat();
    let decode = || {
        let batch = batch::batches(&bytes)
            .next()?
            .ok()
            .filter(|it| it.header.base_offset == request.chunk.0)?;
        decode_chunk(RecordReader::new().read(batch).ok()?.next()?.ok()?.value?).ok()
    };
    decode().is_some_and(|entries| state.delays_mut().on_chunk(request, entries))
}

/// A chunk is lost, so all messages from the first that is unfinished are looked at again.
pub fn rewind(
    key: Key,
    group: &str,
    state: &mut SharePartition,
    store: &mut Store,
    host: &mut Host,
) {
    let (position, totals) = (state.start(), state.counts().totals);
    tracing::error!(
        "group {group:?} has lost a list of delayed messages in topic {}, partition {}; those from offset {} on come again",
        host.topic.stored.name,
        key.partition,
        position.0
    );
    *state = SharePartition::restore(Snapshot { position, totals, ..Snapshot::default() });
    store.put_snapshot(key, state.snapshot(), host);
}
