//! What a shard tells the backup of its logs.

use crate::base::ids::{LeaderEpoch, LogId};
use crate::base::position::Offset;
use crate::base::time::Moment;
use crate::engine::Engine;
use crate::format::backup::Bounds;
use crate::format::section::Section;
use crate::mail::backup::{LogState, PartitionState, SurveyedLog};
use crate::replica::Replica;

/// Of one log, or of all.
pub fn survey(
    engine: &Engine,
    only: Option<LogId>,
    is_published: impl Fn(LogId) -> bool,
    now: Moment,
) -> Vec<SurveyedLog> {
    let describe = |replica: &Replica| {
        let epoch = replica.replication().map_or(LeaderEpoch(0), |it| it.entries().vote().epoch);
        // What a replica has forgotten could be a later epoch.
        let counts = replica.spec().lifecycle.is_backed_up
            && replica.replication().is_none_or(|it| !it.is_silent());
        let leads = replica.leads_in().is_some() && !replica.log().is_unusable();
        counts.then(|| SurveyedLog {
            id: replica.id(),
            epoch,
            state: leads.then(|| state(replica, is_published(replica.id()), now)),
        })
    };
    match only {
        Some(log) => engine.replica(log).and_then(describe).into_iter().collect(),
        None => engine.replicas().filter_map(describe).collect(),
    }
}

fn state(replica: &Replica, is_published: bool, now: Moment) -> LogState {
    let (spec, manifest) = (replica.spec(), replica.log().manifest());
    let (is_tiered, is_compacted) =
        (spec.lifecycle.tiering.is_some(), spec.lifecycle.compaction.is_some());
    let partition = |(slot, &number): (usize, &u32)| {
        let (kept, visible) = (manifest.partition(slot), replica.visible(slot));
        // The queues' state is of use only as a whole. An uploaded segment could be deleted while a restore point needs it.
        let uploaded = kept.restorable_end().filter(|_| is_tiered && !spec.is_hidden(slot));
        let bounds = Bounds { start: replica.start(slot), uploaded, end: visible.next_offset };
        let packed_bytes: u64 = kept
            .packs
            .iter()
            .rev()
            .take_while(|it| it.end() > bounds.floor())
            .map(Section::bytes)
            .sum();
        let copied_bytes: u64 = kept
            .copies
            .iter()
            .filter(|it| it.end() > kept.base.next_offset)
            .map(Section::bytes)
            .sum();
        PartitionState {
            number,
            bounds,
            stable: replica.stable(slot).next_offset,
            compacted: if is_compacted { kept.base.next_offset } else { Offset(0) },
            bytes: packed_bytes + visible.bytes.saturating_sub(kept.base.bytes + copied_bytes),
        }
    };
    let has_adopted = replica.replication().is_none_or(|it| {
        it.entries().uploaded().last().is_none_or(|last| last.1.number < manifest.next_object)
    });
    let mut partitions = Vec::from_iter(spec.partitions.iter().enumerate().map(partition));
    partitions.sort_by_key(|it| it.number);
    LogState {
        quorum: replica.replication().map_or(1, |it| it.members().sure_quorum()),
        is_published: is_published && has_adopted,
        is_tiered,
        generation: is_compacted.then_some(manifest.next_pack),
        unsynced: replica.acknowledged_unseen_since().map(|it| (now - it.moment, it.unix_ms)),
        partitions,
    }
}
