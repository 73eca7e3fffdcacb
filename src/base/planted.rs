//! Bugs that a test can plant in its own thread's broker, to show that the simulation finds them.
//!
//! This module, and each statement that asks it, is compiled only for the unit tests.

use std::cell::Cell;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A round of the journal is taken for synced without an `fdatasync`.
    MissingFdatasync,
    /// A new file is written to although its directory has not been synced.
    MissingDirectorySync,
    /// `acks=all` is answered when the write returns.
    EarlyAck,
    /// Recovery trusts a round by its position alone, and so replays blocks that the recycled journal
    /// held before.
    StaleJournalBlock,
    /// A restart forgets which batches the idempotent producers have sent.
    ForgottenProducers,
    /// Consumers are shown records that are not yet durable.
    DirtyRead,
    /// `read_committed` does not stop at an open transaction.
    UnstableRead,
    /// Markers go out before the decision is durable.
    EarlyMarker,
    /// The key index misses the last keys of a long batch.
    SkippedKeys,
    /// Appends do not wait for memory.
    UnboundedTails,
    /// A follower confirms entries before it has synced them.
    UnsyncedConfirmation,
    /// A vote is not stored.
    ForgottenVote,
    /// A leader serves as soon as it is elected, before it has applied what its predecessor committed.
    ServesWhenElected,
    /// ListOffsets is answered without asking the followers whether this is still the leader.
    StaleListOffsets,
    /// A deposed leader acknowledges the batches that it had taken.
    DeposedAck,
    /// A new leader lets an unknown producer start at any sequence.
    AnyFirstSequence,
    /// Sleeping followers do not wake when their leader's node is lost.
    SleepsThroughFailure,
    /// A deposed coordinator answers OffsetFetch from what it remembers.
    StaleCoordinator,
    /// A damaged replica goes on under its old id, with what is left of its log.
    VotesAfterDamage,
    /// A read counts as confirmed by a round that began before it arrived.
    JoinsEarlierRound,
    /// A partition takes a marker or a grant of a transaction that has ended there.
    UnnumberedMarkers,
    /// A leader deletes every object that it does not know, also those of a successor.
    DeposedDeletes,
    /// A new leader publishes its manifest without the objects that it has yet to take in.
    StaleInventory,
    /// Transactions commit while the backup notes where the partitions end.
    UnheldCommits,
    /// A restore takes the records of a transaction that was open for committed.
    RestoresOpenTransactions,
    /// A share group's acknowledgement is answered before it is committed.
    EarlyAcceptance,
    /// A leader hands out messages without asking the followers whether it still leads.
    StaleDelivery,
    /// A queue's snapshot leaves out the messages that workers hold.
    ForgottenInFlight,
    /// A message comes due when its chunk is read, and not at its time.
    EarlyDelivery,
    /// A message counts as dead-lettered although its copy has failed.
    LostDeadLetter,
    /// A message that one worker holds is given to another.
    TwoHolders,
    /// Retention takes no notice of delayed messages.
    RetentionTakesDelayed,
}

thread_local!(static PLANTED: Cell<Option<Bug>> = const { Cell::new(None) });

impl Bug {
    pub fn plant(self) {
        PLANTED.set(Some(self));
    }

    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
