//! What can go wrong between a client and a broker, in words that say what to do.

use std::io;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::tls::TlsError;
use crate::format::batch::BatchError;
use crate::partition::LogError;

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error(
        "cannot reach a broker at {address}: {source}. Start one, or name another with --broker"
    )]
    Unreachable { address: String, source: io::Error },
    #[error("cannot reach {address}, the address that the broker advertises: {source}")]
    AdvertisedUnreachable { address: String, source: io::Error },
    #[error(
        "{address} does not answer as a Kafka broker does: {symptom}. Check the port, and {remedy}"
    )]
    NotKafka { address: String, symptom: &'static str, remedy: &'static str },
    #[error("{address} expects TLS. Add --tls, or --ca-file if its authority is your own")]
    TlsNeeded { address: String },
    #[error("no TLS with {address}: {source}")]
    Tls { address: String, source: TlsError },
    #[error("the broker at {address} expects a SASL login. Give --user, and a password")]
    LoginNeeded { address: String },
    #[error("cannot log in to {address} as {user}: {source}")]
    Login { address: String, user: String, source: LoginError },
    #[error("the broker at {address} did not answer within {timeout:?}")]
    TimedOut { address: String, timeout: Duration },
    #[error("lost the connection to the broker at {address}: {source}")]
    Disconnected { address: String, source: io::Error },
    #[error("the broker at {address} supports no version of {api} that this client speaks")]
    Unsupported { address: String, api: String },
    #[error("protocol error with the broker at {address}: {detail}")]
    Protocol { address: String, detail: String },
    #[error("the broker's reply leaves out {subject}")]
    Incomplete { subject: String },
    #[error("{subject}: {}", explain(*error, message.as_deref()))]
    Refused { subject: String, error: ResponseError, message: Option<String> },
    #[error("topic {topic} has no partition {partition}; its partitions are 0 to {last}")]
    NoSuchPartition { topic: String, partition: i32, last: i32 },
    #[error("group {group} is a consumer group, and not a queue. Choose another name")]
    NoShareGroup { group: String },
    #[error("topic {topic} was deleted and created again")]
    Replaced { topic: String },
    #[error("{subject}: {source}")]
    Batch { subject: String, source: BatchError },
}

impl ClientError {
    /// Turns a reply's error code into a result. `subject` names what the request was about.
    pub fn check(
        code: i16,
        message: Option<&StrBytes>,
        subject: impl FnOnce() -> String,
    ) -> Result<(), Self> {
        let Some(error) = ResponseError::try_from_code(code) else { return Ok(()) };
        let message = message.filter(|text| !text.is_empty()).map(|text| text.to_string());
        Err(Self::Refused { subject: subject(), error, message })
    }

    /// The broker's error code, if it gave one.
    pub fn refusal(&self) -> Option<ResponseError> {
        match self {
            Self::Refused { error, .. } => Some(*error),
            _ => None,
        }
    }

    pub fn is_unknown_topic(&self) -> bool {
        self.refusal() == Some(ResponseError::UnknownTopicOrPartition)
    }

    /// Whether the topic that was being read has been deleted.
    pub fn is_gone(&self) -> bool {
        self.is_unknown_topic() || matches!(self, Self::Replaced { .. })
    }

    /// Whether the group has gone on to another generation, so that a member must join again.
    pub fn is_rebalance(&self) -> bool {
        use ResponseError::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
        matches!(self.refusal(), Some(IllegalGeneration | RebalanceInProgress | UnknownMemberId))
    }

    /// Whether the broker refused who the client is, which it would do again.
    pub fn is_rejection(&self) -> bool {
        match self {
            Self::Tls { source, .. } => !matches!(source, TlsError::NotTls),
            Self::TlsNeeded { .. } | Self::LoginNeeded { .. } | Self::Login { .. } => true,
            _ => false,
        }
    }

    /// Whether keelmq has refused a batch, without storing it, because its disk is full.
    pub(super) fn is_disk_full(&self) -> bool {
        matches!(self, Self::Refused { message: Some(message), .. } if *message == LogError::DiskFull.to_string())
    }

    /// Whether the same request may succeed later.
    pub(super) fn is_transient(&self) -> bool {
        match self {
            _ if self.is_disk_full() => false,
            Self::Refused { error, .. } => {
                error.is_retriable() || *error == ResponseError::ConcurrentTransactions
            }
            Self::Unreachable { .. }
            | Self::AdvertisedUnreachable { .. }
            | Self::TimedOut { .. }
            | Self::Disconnected { .. } => true,
            _ => false,
        }
    }
}

/// The one result in the reply to a request about one `subject`.
pub(super) fn only<T>(
    mut results: Vec<T>,
    subject: impl FnOnce() -> String,
) -> Result<T, ClientError> {
    results.pop().ok_or_else(|| ClientError::Incomplete { subject: subject() })
}

fn explain(error: ResponseError, message: Option<&str>) -> String {
    let words = match (error, message) {
        (ResponseError::UnknownTopicOrPartition | ResponseError::GroupIdNotFound, _) => {
            "it does not exist"
        }
        (ResponseError::ProducerFenced | ResponseError::InvalidProducerEpoch, _) => {
            "the transaction has timed out, or has been aborted"
        }
        (ResponseError::InvalidTransactionTimeout, _) => {
            "the broker does not allow that time-out; see its --transaction-max-timeout"
        }
        (ResponseError::NonEmptyGroup, _) => "it has members; stop its consumers first",
        (ResponseError::GroupSubscribedToTopic, _) => {
            "its members read that topic; stop them first"
        }
        (ResponseError::TransactionalIdNotFound, _) => "it does not exist",
        (ResponseError::TopicAlreadyExists, _) => "it already exists",
        (ResponseError::TopicAuthorizationFailed, _) => &denial(message, " USER --topic NAME"),
        (ResponseError::GroupAuthorizationFailed, _) => {
            &denial(message, " USER --consumer --group NAME")
        }
        (ResponseError::TransactionalIdAuthorizationFailed, _) => {
            &denial(message, " USER --producer --transactional-id-prefix keelmq-")
        }
        (ResponseError::ClusterAuthorizationFailed, _) => &denial(message, ""),
        (ResponseError::IllegalSaslState, _) => "the broker expects a login. Give --user",
        (_, Some(message)) => message.trim_end_matches('.'),
        (ResponseError::InvalidTopicException, None) => {
            "a name has 1 to 249 letters, digits, '.', '_' or '-', and is not '.' or '..'"
        }
        (ResponseError::MessageTooLarge, None) => "the batch is over the topic's max.message.bytes",
        (ResponseError::OffsetOutOfRange, None) => "the partition no longer holds that offset",
        (ResponseError::InconsistentGroupProtocol, None) => {
            "its members are not consumers that offer the range assignor"
        }
        (_, None) => "the broker refused",
    };
    format!("{words} ({error}, code {})", error.code())
}

/// keelmq names the user and the operation. Kafka may quote the whole request, which is left out.
fn denial(message: Option<&str>, arguments: &str) -> String {
    let reason = message.filter(|text| text.len() < 200).map(|text| text.trim_end_matches('.'));
    let reason = reason.map(|text| format!(": {text}")).unwrap_or_default();
    format!(
        "not authorised{reason}. An administrator can allow it with `keelmq acl add{arguments}`"
    )
}

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    #[error(
        "this port takes no password. Name the broker's SASL port, or leave out --user and KEELMQ_USER"
    )]
    NotOffered,
    #[error("it does not offer {wanted}. Give one of {offered} with --sasl-mechanism")]
    OtherMechanisms { wanted: &'static str, offered: String },
    #[error("wrong user name or password. Check both, and that the user has a password for {0}")]
    Denied(&'static str),
    #[error(
        "it has not shown that it knows the password, so it may be an impostor. Check the address"
    )]
    Unproven,
    #[error("it breaks the rules of SCRAM: {0}")]
    Improper(&'static str),
}
