//! Keeps every broker but one from changing a prefix.
//!
//! Before a job changes the bucket it *claims* it: it adds a new owner to the data directory's claims,
//! durably, and then writes that to the bucket on condition that the owner there is still the one it has
//! checked. So a directory's claims cover its bucket's owner exactly when the directory knows of every
//! change. Those of an older copy do not, nor do those of a broker that a restore or a copy has replaced.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use super::Bucket;
use crate::base::limits::BLOCK_BYTES;
use crate::format::bucket::{Claims, OWNER_KEY, Owner};
use crate::format::layout::CLAIMS;
use crate::io::{Completion, DirectBuffer, DiskError, FileOp, Op, Output, PathOp, Script};
use crate::log::Failure;

/// How often a job looks whether another's claim has ended.
const LOCK_RETRY: Duration = Duration::from_millis(20);
/// Each start in a row whose writes to the bucket all fail adds one.
const MAX_CLAIMS: usize = 64;

/// What a broker may do with a prefix that is not another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Title {
    Vacant,
    Ours,
    /// It is this cluster's, but the claims cannot tell whether the directory is behind it: they have
    /// been lost, or the directory is of format 1, or the bucket is an older copy.
    Unproven,
}

/// The jobs of one thread claim the bucket one at a time.
#[derive(Clone, Default)]
pub struct ClaimLock(Rc<Cell<bool>>);

struct Held<'a>(&'a ClaimLock);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.set(false);
    }
}

impl Bucket {
    pub fn decode_owner(&self, bytes: Option<&[u8]>) -> Result<Option<Owner>, Failure> {
        let found = bytes.map(Owner::decode).transpose();
        found.map_err(|cause| self.refusal("read", OWNER_KEY, cause.to_string()))
    }

    /// Fails if the prefix is another broker's. It changes nothing.
    pub async fn title(&self) -> Result<Title, Failure> {
        let _held = self.lock().await;
        let found = self.decode_owner(self.get(OWNER_KEY).await?.as_deref())?;
        self.judge(found, &self.read_claims().await?)
    }

    /// A job calls this before it changes anything, and after all that the change depends on is durable.
    pub async fn claim(&self) -> Result<(), Failure> {
        self.claim_if(|title| title != Title::Vacant).await
    }

    /// Like [`Self::claim`], for a prefix whose title `is_expected`.
    pub async fn claim_if(&self, is_expected: impl Fn(Title) -> bool) -> Result<(), Failure> {
        let (_held, own) = (self.lock().await, self.owner());
        self.update(OWNER_KEY, async |bytes| {
            let (found, mut claims) = (self.decode_owner(bytes)?, self.read_claims().await?);
            if !is_expected(self.judge(found, &claims)?) {
                return Err(self.refusal("use", "", "this broker has not claimed it"));
            }
            let known = || claims.0.iter().chain(&found);
            let next = Owner {
                changes: known().map(|it| it.changes + 1).max().unwrap_or(0),
                restores: known().map(|it| it.restores).max().unwrap_or(0),
                ..own
            };
            // The write of an owner since the one that was found may yet land.
            let since = found.map(|it| it.epoch).unwrap_or_default();
            claims.0.retain(|it| it.epoch >= since && it.start != own.start);
            claims.0.push(next);
            if let Some(found) = found.filter(|it| !claims.cover(it)) {
                claims.0.insert(0, found);
            }
            if claims.0.len() > MAX_CLAIMS {
                claims.0.remove(1);
            }
            self.save_claims(&claims).await?;
            Ok(Some(next.encode()))
        })
        .await
    }

    pub async fn save_claims(&self, claims: &Claims) -> Result<(), Failure> {
        let mut script = Script::default();
        script.replace(self.layout.root(), CLAIMS, &claims.encode());
        Ok(self.port.run(script).await?)
    }

    /// The refusal of a directory that does not know all that its bucket holds.
    pub fn behind(&self, key: &str) -> Failure {
        let reason = "this data directory is behind the bucket: a restored or newer copy of it has \
                      taken it over, and may have uploaded records that only the bucket has. Nothing \
                      was changed. Run that copy, or bring back what the bucket has with --restore and \
                      an empty --data-dir, or leave out --tier to serve only what this directory has";
        self.refusal("use", key, reason)
    }

    fn judge(&self, found: Option<Owner>, claims: &Claims) -> Result<Title, Failure> {
        let (Some(found), own) = (found, self.owner()) else { return Ok(Title::Vacant) };
        if found.cluster != own.cluster {
            let reason = format!(
                "it belongs to another cluster, {}; choose another prefix, or take that cluster \
                 over with --restore and an empty --data-dir",
                found.cluster
            );
            return Err(self.refusal("use", "", reason));
        }
        match claims.0.first() {
            Some(_) if claims.cover(&found) => Ok(Title::Ours),
            Some(first) if found.epoch < first.epoch => Ok(Title::Unproven),
            None if found.epoch <= own.epoch => Ok(Title::Unproven),
            _ => Err(self.behind("")),
        }
    }

    /// There are none if the file is missing or damaged.
    async fn read_claims(&self) -> Result<Claims, Failure> {
        let path = self.layout.root().join(CLAIMS);
        let open = Op::Path(path.clone(), PathOp::Open { create: false });
        let file = match self.port.perform(open).await.result {
            Ok(Output::File(file)) => file,
            Ok(_) => unreachable!("opening gives a file"),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => {
                return Ok(Claims::default());
            }
            Err(cause) => return Err(DiskError::new("open", path, cause).into()),
        };
        let read =
            FileOp::Read { at: 0, bytes: BLOCK_BYTES, into: vec![DirectBuffer::new(BLOCK_BYTES)] };
        let Completion { op, result, .. } = self.port.perform(Op::File(file, read)).await;
        self.port.perform(Op::File(file, FileOp::Close)).await;
        result.map_err(|cause| DiskError::new("read", path, cause))?;
        let Op::File(_, FileOp::Read { into, .. }) = op else {
            unreachable!("an operation comes back as it went")
        };
        Ok(Claims::decode(&into[0]).unwrap_or_default())
    }

    async fn lock(&self) -> Held<'_> {
        while self.claim_lock.0.replace(true) {
            self.port.sleep_until(self.port.now() + LOCK_RETRY).await;
        }
        Held(&self.claim_lock)
    }
}
