//! Why a run gave no report.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::base::units::format_bytes;
use crate::client::{ClientError, FinderError};
use crate::format::batch::BatchError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("wrong workload: {0}")]
    Workload(String),
    #[error("the partitions are on {leaders} brokers, so {setting} must be at least {leaders}")]
    TooFewConnections { setting: &'static str, leaders: usize },
    #[error("interrupted")]
    Interrupted,

    #[error("cannot {action}: {source}")]
    System { action: &'static str, source: io::Error },
    #[error("cannot run on CPUs {cpus:?}: {source}")]
    Pin { cpus: Vec<usize>, source: io::Error },
    #[error("the workload needs {needed} open files, and the limit is {limit}; raise `ulimit -Hn`")]
    OpenFiles { needed: u64, limit: u64 },
    #[error("cannot use the directory {dir:?}: {source}; name another with --dir")]
    Scratch { dir: PathBuf, source: io::Error },
    #[error(
        "stopped before the disk fills: {dir:?} has {} free, and going on needs {}. Write less, or name a larger disk with --dir",
        format_bytes(*free_bytes),
        format_bytes(*needed_bytes)
    )]
    DiskFull { dir: PathBuf, free_bytes: u64, needed_bytes: u64 },
    #[error("cannot read process {0}; check --broker-pid")]
    NoSuchProcess(u32),
    #[error("cannot build a batch: {0}")]
    Batch(#[from] BatchError),

    #[error("the broker exited: {0}")]
    BrokerExited(String),
    #[error("node {number} of {nodes} exited: {words}")]
    NodeExited { number: usize, nodes: usize, words: String },
    #[error("cannot found a cluster: {0}")]
    NotFounded(String),
    #[error("a change of leader spoiled the run: {change}, and {symptom}")]
    LeaderChanged { change: String, symptom: Box<Error>, report: Option<Box<super::Report>> },
    #[error("the broker did not start listening in time: {0}")]
    BrokerNotListening(String),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Finder(#[from] FinderError),
    #[error("verification failed: the answer for key {key} {problem}")]
    WrongAnswer { key: String, problem: String },
    #[error("the key index has not settled after {0:?}; --duration sets how long to wait")]
    IndexBusy(Duration),
    #[error("the broker is too old: it has to speak the protocol of Kafka 2.1 or later")]
    OldBroker,
    #[error("lost a connection under load: {0}")]
    Disconnected(io::Error),
    #[error("the broker left a request unanswered for {0:?}; --timeout sets how long to wait")]
    Silent(Duration),
    #[error("the broker sent a wrong reply: {0}")]
    BadReply(&'static str),
    #[error("the broker refused {0} with {name}", name = error_name(*.1))]
    Refused(&'static str, i16),
    #[error("verification failed at offset {offset} in {partition}: {mismatch}")]
    Corrupt { partition: String, offset: i64, mismatch: Mismatch },
    #[error("verification failed: {partition} lacks {messages} of the messages written to it")]
    Lost { partition: String, messages: u64 },
    #[error(
        "{partition} is not compacted after {waited:?}: its first message is at offset {offset}, and should be at {wanted}; --duration sets how long to wait"
    )]
    NotCompacted { partition: String, offset: i64, wanted: i64, waited: Duration },
    #[error("verification failed: {group} does not have its last commit after a restart")]
    LostCommit { group: String },
    #[error("the broker has not taken a worker's answers: {0}")]
    Unaccepted(String),
    #[error("gave up after waiting {waited:?} for {what}")]
    Unsettled { what: &'static str, waited: Duration },
    #[error("{cause}; also, {left}")]
    TopicsLeft { cause: Box<Error>, left: Undeleted },
}

impl Error {
    /// Names the action that a system call failed in.
    pub(super) fn system<E: Into<io::Error>>(action: &'static str) -> impl FnOnce(E) -> Self {
        move |source| Self::System { action, source: source.into() }
    }
}

/// The name of a Kafka error code.
pub fn error_name(code: i16) -> String {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::Unknown(_)) | None => format!("Error{code}"),
        Some(error) => format!("{error:?}"),
    }
}

/// How what was read differs from what was written.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Mismatch {
    #[error(transparent)]
    Batch(#[from] BatchError),
    #[error("nobody wrote this message to this partition")]
    Foreign,
    #[error("the message is a duplicate or out of order")]
    Order,
    #[error("the last value of a key is missing or has moved")]
    Moved,
    #[error("the message has come before its time")]
    Early,
    #[error("the key differs")]
    Key,
    #[error("the value differs")]
    Value,
}

#[derive(Debug, thiserror::Error)]
#[error("the topics {prefix}* could not be deleted: {source}")]
pub struct Undeleted {
    pub(super) prefix: String,
    pub(super) source: Box<ClientError>,
}
