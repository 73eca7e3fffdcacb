//! Received bytes, until they are whole requests.
//! A request that arrives in one read is used where the driver put it, without a copy.

use crate::base::budget::{Budget, Permit};
use crate::base::limits::RECEIVE_BYTES;
use crate::io::Slice;

const PREFIX_BYTES: usize = 4;
/// So much of a frame tells its request's lane, and whether it is vital.
pub const CLASS_BYTES: usize = PREFIX_BYTES + 2;

pub enum Head {
    Nothing,
    /// The frame's size with its prefix, or just the prefix's while that is incomplete.
    Partial {
        total_bytes: usize,
    },
    Whole {
        total_bytes: usize,
    },
    Unacceptable {
        claimed_bytes: i32,
    },
}

pub fn head(bytes: &[u8], max_bytes: usize) -> Head {
    let total_bytes = match bytes.first_chunk().map(|prefix| i32::from_be_bytes(*prefix)) {
        None if bytes.is_empty() => return Head::Nothing,
        None => PREFIX_BYTES,
        Some(size) if size > 0 && size as usize <= max_bytes => PREFIX_BYTES + size as usize,
        Some(claimed_bytes) => return Head::Unacceptable { claimed_bytes },
    };
    if bytes.len() < total_bytes {
        Head::Partial { total_bytes }
    } else {
        Head::Whole { total_bytes }
    }
}

/// What a connection has received and not yet acted on.
#[derive(Default)]
pub enum Inbox {
    #[default]
    Empty,
    /// In one of the driver's buffers.
    Borrowed(Slice),
    /// In one of the pool's.
    Pooled(Slice),
    Copied {
        bytes: Slice,
        _permit: Permit,
    },
}

impl Inbox {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Empty => &[],
            Self::Borrowed(bytes) | Self::Pooled(bytes) | Self::Copied { bytes, .. } => bytes,
        }
    }

    /// Whether it keeps a buffer that other connections could use.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Borrowed(_) | Self::Pooled(_))
    }

    /// As much of the first frame as has arrived, without its prefix.
    #[inline]
    pub fn peek(&self, total_bytes: usize) -> &[u8] {
        let bytes = self.bytes();
        bytes.get(PREFIX_BYTES..total_bytes.min(bytes.len())).unwrap_or_default()
    }

    /// Gives the first frame to `take`, and removes it if that succeeds.
    #[inline]
    pub fn pop<T, E>(
        &mut self,
        total_bytes: usize,
        take: impl FnOnce(&Slice) -> Result<T, E>,
    ) -> Result<T, E> {
        let (Self::Borrowed(bytes) | Self::Pooled(bytes) | Self::Copied { bytes, .. }) = self
        else {
            unreachable!("a frame is popped only after its head has shown it to be whole");
        };
        let taken = take(&bytes.slice(PREFIX_BYTES..total_bytes))?;
        bytes.skip(total_bytes);
        if bytes.is_empty() {
            *self = Self::Empty;
        }
        Ok(taken)
    }

    /// Lets go of a shared buffer while the connection waits. The pool's is given up even without
    /// room in `budget`, since what the connection waits for may be the pool.
    pub fn release_shared(&mut self, budget: &Budget) {
        let mut permit = budget.permit();
        match self {
            Self::Borrowed(bytes) if permit.try_grow(bytes.len()) => {}
            Self::Pooled(bytes) if bytes.len() <= 2 * RECEIVE_BYTES => permit.resize(bytes.len()),
            _ => return,
        }
        *self = Self::Copied { bytes: Slice::copy_of(self.bytes()), _permit: permit };
    }
}
