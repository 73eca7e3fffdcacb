//! Why a request to a partition fails.

use crate::format::segment::UNSYNCED_OFFSETS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LogError {
    #[error("the partition does not exist")]
    UnknownPartition,
    #[error("the offset is outside the partition")]
    OffsetOutOfRange,
    #[error("the batch's sequence number does not follow its producer's last one")]
    OutOfOrderSequence,
    #[error("an earlier batch of the producer was too large, and may be sent again in pieces")]
    AwaitsPieces,
    #[error("the producer has a newer epoch")]
    StaleProducerEpoch,
    #[error("a batch for an async topic may hold at most {UNSYNCED_OFFSETS} records")]
    TooManyRecords,
    #[error(
        "idempotent producers have used up their memory, so new ones have to wait; raise the broker's --memory"
    )]
    TooManyProducers,
    #[error("the topic's owner has reached its quota max_stored_bytes")]
    OverQuota,
    #[error("the partition's storage has failed; the broker's log names the file")]
    Storage,
    #[error("a file is missing or cut short")]
    Lost,
    #[error("the object store does not answer for now; the broker's log has the cause")]
    Remote,
    #[error("the broker's disk is full; writing resumes when retention or a deletion makes room")]
    DiskFull,
    #[error("the broker is stopping")]
    Stopping,
    #[error("this node is not the partition's leader")]
    NotLeader,
    #[error("this node has ceased to be the leader, and the batch may or may not be stored")]
    Deposed,
    #[error("fewer replicas are in sync than min.insync.replicas")]
    TooFewReplicas,
    #[error("the batch is stored, but on fewer replicas than min.insync.replicas")]
    TooFewReplicasAfterAppend,
    #[error("the producer's first batch for this partition has not arrived")]
    AwaitsFirstBatch,
    #[error("the transaction has ended in this partition while the batch was on its way")]
    TransactionEnded,
}
