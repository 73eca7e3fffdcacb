//! The one place where the broker's errors become Kafka's codes.

use std::cell::RefCell;
use std::ops::Deref;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use super::wire::TopicRef;
use crate::auth::AccessError;
use crate::base::ids::TopicId;
use crate::coordinator::group::GroupError;
use crate::coordinator::txn::TxnError;
use crate::format::batch::{BatchError, BatchErrorKind};
use crate::format::metadata::is_topic_name;
use crate::mail::queue::{AckError, QueueError};
use crate::meta::{Catalog, MetaError};
use crate::partition::LogError;
use crate::quota::{LimitReached, QuotaError};

/// Why one part of a request is refused. It is a single pointer, so that a result which may be one is cheap to move.
#[derive(Clone, Debug)]
pub struct Refusal(Box<Reason>);

#[derive(Clone, Debug)]
pub struct Reason {
    code: Code,
    pub message: Box<str>,
    /// The places of the records that are to blame, if a batch is refused for some of them.
    pub bad_records: Box<[i32]>,
}

impl Deref for Refusal {
    type Target = Reason;

    fn deref(&self) -> &Reason {
        &self.0
    }
}

/// The first error that has been put in a reply.
pub struct Answered {
    pub code: Code,
    pub message: Box<str>,
    pub topic: Option<String>,
}

thread_local! {
    /// Replies are built in many places that have no context, and a shard works on one request at a time. So the error
    /// waits here for the end of that step.
    static ANSWERED: RefCell<Option<Box<Answered>>> = const { RefCell::new(None) };
}

impl Answered {
    #[inline]
    pub fn take() -> Option<Box<Self>> {
        ANSWERED.take()
    }
}

impl Refusal {
    #[cold]
    pub fn new(code: Code, message: impl ToString) -> Self {
        Self(Box::new(Reason {
            code,
            message: message.to_string().into(),
            bad_records: Box::default(),
        }))
    }

    pub fn with_record_errors(mut self, bad_records: Vec<i32>) -> Self {
        self.0.bad_records = bad_records.into();
        self
    }

    pub fn is(&self, code: Code) -> bool {
        self.code == code
    }

    /// For a reply. The request then counts as failed.
    pub fn code(&self) -> i16 {
        ANSWERED.with_borrow_mut(|it| {
            _ = it.get_or_insert_with(|| {
                Answered { code: self.code, message: self.message.clone(), topic: None }.into()
            })
        });
        self.code.code()
    }

    /// Like [`Self::code`], for a part of a request that is about this topic.
    #[cold]
    pub fn code_about(&self, topic: TopicRef, catalog: &Catalog) -> i16 {
        let (is_first, code) = (ANSWERED.with_borrow(Option::is_none), self.code());
        let name = match topic {
            TopicRef::Name(name) => Some(name).filter(|it| is_topic_name(it)),
            TopicRef::Id(id) => catalog.with_id(TopicId(id)).map(|it| it.stored.name.as_str()),
        };
        if is_first {
            ANSWERED.with_borrow_mut(|it| {
                it.iter_mut().for_each(|it| it.topic = name.map(String::from))
            });
        }
        code
    }

    /// The code and the message of a result.
    pub fn of<T>(result: &Result<T, Self>) -> (i16, Option<StrBytes>) {
        result.as_ref().map_or_else(|refusal| (refusal.code(), refusal.text()), |_| (0, None))
    }

    pub fn text(&self) -> Option<StrBytes> {
        // It may quote the request, and has to fit a string of the protocol.
        Some(self.message.chars().take(1000).collect::<String>().into())
    }
}

impl From<LogError> for Refusal {
    fn from(error: LogError) -> Self {
        let code = match error {
            LogError::UnknownPartition => Code::UnknownTopicOrPartition,
            LogError::OffsetOutOfRange => Code::OffsetOutOfRange,
            LogError::OutOfOrderSequence => Code::OutOfOrderSequenceNumber,
            LogError::StaleProducerEpoch => Code::InvalidProducerEpoch,
            LogError::OverQuota => Code::PolicyViolation,
            LogError::TooManyRecords => Code::MessageTooLarge,
            LogError::Storage | LogError::Lost | LogError::Remote | LogError::DiskFull => {
                Code::KafkaStorageError
            }
            // Producers retry this, and know that the batch has not been stored.
            LogError::TooManyProducers
            | LogError::AwaitsPieces
            | LogError::AwaitsFirstBatch
            | LogError::TransactionEnded
            | LogError::TooFewReplicas => Code::NotEnoughReplicas,
            LogError::TooFewReplicasAfterAppend => Code::NotEnoughReplicasAfterAppend,
            LogError::Stopping | LogError::NotLeader => Code::NotLeaderOrFollower,
            LogError::Deposed => Code::RequestTimedOut,
        };
        Self::new(code, error)
    }
}

impl From<MetaError> for Refusal {
    fn from(error: MetaError) -> Self {
        let code = match error {
            MetaError::InvalidName | MetaError::Reserved => Code::InvalidTopicException,
            MetaError::Exists => Code::TopicAlreadyExists,
            MetaError::Unknown => Code::UnknownTopicOrPartition,
            MetaError::NoPartitions
            | MetaError::NotMorePartitions(_)
            | MetaError::TooManyPartitions(_) => Code::InvalidPartitions,
            MetaError::NoRoom | MetaError::Limit(_) => Code::PolicyViolation,
            MetaError::InvalidSetting(_) => Code::InvalidConfig,
            MetaError::Storage => Code::KafkaStorageError,
            MetaError::ReplicationFactor(_) => Code::InvalidReplicationFactor,
            MetaError::InvalidAssignment(_) => Code::InvalidReplicaAssignment,
            MetaError::NotMoving => Code::NoReassignmentInProgress,
            MetaError::NoQuorum => Code::RequestTimedOut,
        };
        Self::new(code, error)
    }
}

impl From<AccessError> for Refusal {
    fn from(error: AccessError) -> Self {
        let code = match error {
            AccessError::InvalidAcl(_) => Code::InvalidRequest,
            AccessError::InvalidUser | AccessError::WeakCredential => Code::UnacceptableCredential,
            AccessError::NoCredential(_) => Code::ResourceNotFound,
            AccessError::Full(..) | AccessError::NoRoom | AccessError::Quota(QuotaError::Full) => {
                Code::PolicyViolation
            }
            AccessError::Quota(_) => Code::InvalidRequest,
            AccessError::Storage => Code::KafkaStorageError,
            AccessError::NoQuorum => Code::RequestTimedOut,
        };
        Self::new(code, error)
    }
}

impl From<LimitReached> for Refusal {
    fn from(error: LimitReached) -> Self {
        Self::new(Code::PolicyViolation, error)
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        let code = match error.kind() {
            BatchErrorKind::Corrupt => Code::CorruptMessage,
            BatchErrorKind::InvalidRecord => Code::InvalidRecord,
            BatchErrorKind::UnsupportedCodec => Code::UnsupportedCompressionType,
            BatchErrorKind::TooLarge => Code::MessageTooLarge,
        };
        Self::new(code, error)
    }
}

impl From<GroupError> for Refusal {
    fn from(error: GroupError) -> Self {
        let code = match error {
            GroupError::Unavailable => Code::CoordinatorNotAvailable,
            GroupError::Loading => Code::CoordinatorLoadInProgress,
            GroupError::UnknownGroup
            | GroupError::OtherProtocol
            | GroupError::IsShare
            | GroupError::NotShare => Code::GroupIdNotFound,
            GroupError::NotEmpty => Code::NonEmptyGroup,
            GroupError::Subscribed => Code::GroupSubscribedToTopic,
            GroupError::UnknownMember => Code::UnknownMemberId,
            GroupError::IllegalGeneration => Code::IllegalGeneration,
            GroupError::Rebalancing => Code::RebalanceInProgress,
            GroupError::InconsistentProtocol => Code::InconsistentGroupProtocol,
            GroupError::InvalidSessionTimeout => Code::InvalidSessionTimeout,
            GroupError::InvalidTiming => Code::InvalidConfig,
            GroupError::FencedInstance => Code::FencedInstanceId,
            GroupError::UnreleasedInstance => Code::UnreleasedInstanceId,
            GroupError::FencedEpoch => Code::FencedMemberEpoch,
            GroupError::StaleEpoch => Code::StaleMemberEpoch,
            GroupError::InvalidPattern => Code::InvalidRegularExpression,
            GroupError::TooManyGroups => Code::PolicyViolation,
            GroupError::NoRoom => Code::GroupMaxSizeReached,
        };
        Self::new(code, error)
    }
}

impl From<QueueError> for Refusal {
    fn from(error: QueueError) -> Self {
        match error {
            QueueError::Unknown => Self::new(Code::UnknownTopicOrPartition, error),
            QueueError::Log(error) => error.into(),
        }
    }
}

impl From<AckError> for Refusal {
    fn from(error: AckError) -> Self {
        let code = match error {
            AckError::Disordered | AckError::NeverDelivered(_) => Code::InvalidRequest,
            AckError::NotHeld(_) => Code::InvalidRecordState,
        };
        Self::new(code, error)
    }
}

/// For a write that its coordinator has not let through. A client that `knows_abortable` can be
/// told that it need only abort.
pub fn refuse_write(error: TxnError, knows_abortable: bool) -> Refusal {
    match error {
        TxnError::Fenced => Refusal::new(Code::InvalidProducerEpoch, error),
        TxnError::NotEnlisted if knows_abortable => Refusal::new(Code::TransactionAbortable, error),
        _ => error.into(),
    }
}

impl From<TxnError> for Refusal {
    fn from(error: TxnError) -> Self {
        let code = match error {
            TxnError::Unavailable => Code::CoordinatorNotAvailable,
            TxnError::Loading => Code::CoordinatorLoadInProgress,
            TxnError::Busy => Code::ConcurrentTransactions,
            TxnError::UnknownId => Code::TransactionalIdNotFound,
            TxnError::UnknownProducer => Code::InvalidProducerIdMapping,
            TxnError::Fenced => Code::ProducerFenced,
            TxnError::NotEnlisted | TxnError::NotOpen => Code::InvalidTxnState,
            TxnError::InvalidTimeout => Code::InvalidTransactionTimeout,
            TxnError::NoRoom => Code::PolicyViolation,
            // The Java client and librdkafka retry this until their time-out, and stay usable.
            TxnError::TooManyIds => Code::ThrottlingQuotaExceeded,
        };
        Self::new(code, error)
    }
}
