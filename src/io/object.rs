//! Operations on a *bucket*: the object store that old data is tiered to.
//!
//! - A key is relative to the broker's prefix, with `/` between its parts.
//! - An object appears whole or not at all, and is durable once its operation has completed.
//! - An operation that has failed may have taken effect all the same.
//! - Every operation ends in bounded time, and soon after its [`Lease`] does.
//! - A failure that may pass is retried below `Io`. An operation with a lease is a job's, and is
//!   retried for two minutes. One without has a client or the start waiting, and gets three seconds.
//!
//! An error's kind says what to do. `NotFound` is of the object, never of the bucket.
//! [`CONDITION_FAILED`] is of a conditional put. `PermissionDenied` and `InvalidInput` need the
//! operator. Any other may pass.

use std::io::ErrorKind;
use std::sync::Weak;

use super::{DirectoryEntry, ReadAt, Slice};

/// Whoever waits for an operation holds the other end. `None` never ends.
pub type Lease = Option<Weak<()>>;

pub fn has_ended(lease: &Lease) -> bool {
    lease.as_ref().is_some_and(|lease| lease.strong_count() == 0)
}

/// What a put fails with when its [`Condition`] does not hold, or when another put raced with it.
///
/// A put that is retried below `Io` can fail so because its own first try landed. A caller that
/// needs to know whose bytes the object has must read it.
pub const CONDITION_FAILED: ErrorKind = ErrorKind::AlreadyExists;

/// Stands for an object's content, as S3's ETag does. A put of the same bytes may leave it the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Version(pub(super) String);

/// When a put takes effect. The check and the write are one step, also between processes.
/// A service that does not implement conditional writes gets an unconditional one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    Always,
    /// There is no object of that key.
    Absent,
    /// The object is there, and still has this version.
    Unchanged(Version),
}

impl Condition {
    pub(super) fn holds(&self, found: Option<&Version>) -> bool {
        match self {
            Self::Always => true,
            Self::Absent => found.is_none(),
            Self::Unchanged(version) => found == Some(version),
        }
    }
}

#[derive(Debug)]
pub enum ObjectOp {
    /// One ranged request. If it fails, its buffers are empty.
    Read(ReadAt),
    /// [`GetObject`](super::GetObject) gives all of a small object, and its version.
    Get,
    /// Fails with [`CONDITION_FAILED`] unless the condition holds.
    Put { from: Slice, condition: Condition },
    /// Starts an upload in parts, in place of any unfinished one of that key.
    Begin,
    /// The next part; all but the last have 5 MiB, which is S3's least.
    /// It completes once fewer than `window` parts are on their way, and so may
    /// report the failure of an earlier one. A failure that outlasts the retries ends the upload.
    Part { from: Slice, window: usize },
    /// Makes the parts an object.
    Finish,
    /// Drops the unfinished uploads whose keys start with this one, whichever process began them.
    /// That only saves space, so a real bucket logs a failure and reports success.
    Abandon,
    /// [`ListObjects`](super::ListObjects) gives a page of the listing.
    List { page: Option<String> },
    /// Succeeds if there is none.
    Delete,
}

/// A page of what lies directly under a key. It may be empty although more follow.
#[derive(Debug, Default)]
pub struct Listing {
    /// Without the listed key. A name that ends with `/` stands for all the objects under it.
    pub entries: Vec<DirectoryEntry>,
    pub next_page: Option<String>,
}

impl ObjectOp {
    /// For messages that go "cannot … KEY".
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Read(_) | Self::Get => "read",
            Self::Put { .. } | Self::Begin | Self::Part { .. } | Self::Finish => "upload",
            Self::Abandon => "drop the unfinished uploads in",
            Self::List { .. } => "list",
            Self::Delete => "delete",
        }
    }
}
