//! Keeps every broker but one from changing a prefix.
//!
//! Before a job changes the bucket it *claims* it: it adds a new owner to the data directory's claims,
//! durably, and then writes that to the bucket on condition that the owner there is still the one it has
//! checked. So a directory's claims cover its bucket's owner exactly when the directory knows of every
//! change. Those of an older copy do not, nor do those of a broker that a restore or a copy has replaced.
//!
//! The nodes of a cluster are all the same owner, which is written once. What keeps them from harming each other
//! is in [`replicated`](super::replicated).
//!
//! A directory that has no claims yet has a [`Baseline`] instead, which is compared with each inventory.

use std::io::ErrorKind;

use crate::base::limits::BLOCK_BYTES;
use crate::base::units::MIB;
use crate::format::bucket::{
    Baseline, Claims, Inventory, LOGS_KEY, OWNER_KEY, Owner, inventory_key, log_key,
};
use crate::format::layout::{CLAIMS, METADATA, parse_log};
use crate::format::metadata;
use crate::io::{DirectBuffer, DiskError, FileOp, Op, Open, ReadAt, Script};
use crate::job::Bucket;
use crate::storage::Failure;

/// Each start in a row whose writes to the bucket all fail adds one.
const MAX_CLAIMS: usize = 64;
/// A baseline takes a few bytes for each partition, so a larger file is damaged.
const MAX_FILE_BYTES: usize = 256 * MIB;

/// Who may change a job's bucket.
#[derive(Clone, Copy)]
pub struct Ownership<'a>(pub &'a Bucket);

impl Ownership<'_> {
    pub fn decode_owner(&self, bytes: Option<&[u8]>) -> Result<Option<Owner>, Failure> {
        let found = bytes.map(Owner::decode).transpose();
        found.map_err(|cause| self.0.refusal("read", OWNER_KEY, cause.to_string()))
    }

    /// Returns the prefix's owner, unless that is another broker or knows more than `claims`. It
    /// changes nothing.
    pub async fn inspect(&self, claims: &Claims) -> Result<Option<Owner>, Failure> {
        let found = self.decode_owner(self.0.get(OWNER_KEY).await?.as_deref())?;
        self.judge(found, claims).await.map(|()| found)
    }

    /// Like [`Self::inspect`], by the directory's own claims.
    pub async fn check_owner(&self) -> Result<Option<Owner>, Failure> {
        let _held = self.0.lock_claims().await;
        self.inspect(&self.read_claims().await?.unwrap_or_default()).await
    }

    /// A job calls this before it changes anything, and after all that the change depends on is durable.
    pub async fn claim(&self) -> Result<(), Failure> {
        self.claim_even_if(false).await
    }

    /// Like [`Self::claim`], also for a prefix that `is_vacant`.
    pub async fn claim_even_if(&self, is_vacant: bool) -> Result<(), Failure> {
        let (_held, own) = (self.0.lock_claims().await, self.0.owner());
        self.0
            .update(OWNER_KEY, async |bytes| {
                let (found, claims) =
                    (self.decode_owner(bytes)?, self.read_claims().await?.unwrap_or_default());
                if found.is_none() && !is_vacant {
                    return Err(self.0.refusal("use", "", "this broker has not claimed it"));
                }
                if self.0.is_shared() && found.is_some_and(|it| it.start == own.start) {
                    return Ok(None);
                }
                self.judge(found, &claims).await?;
                let mut claims = Claims { baseline: None, ..claims };
                let known = || claims.owners.iter().chain(&found);
                let next = Owner {
                    changes: known().map(|it| it.changes + 1).max().unwrap_or(0),
                    restores: known().map(|it| it.restores).max().unwrap_or(0),
                    ..own
                };
                // The write of an owner since the one that was found may yet land.
                let since = found.map(|it| it.epoch).unwrap_or_default();
                claims.owners.retain(|it| it.epoch >= since && it.start != own.start);
                claims.owners.push(next);
                if let Some(found) = found.filter(|it| !claims.cover(it)) {
                    claims.owners.insert(0, found);
                }
                if claims.owners.len() > MAX_CLAIMS {
                    claims.owners.remove(1);
                }
                self.save_claims(&claims).await?;
                Ok(Some(next.encode()))
            })
            .await
    }

    pub async fn save_claims(&self, claims: &Claims) -> Result<(), Failure> {
        let ((reactor, root), mut script) = (self.0.directory(), Script::default());
        script.replace(root, CLAIMS, &claims.encode());
        Ok(reactor.run(script).await?)
    }

    /// The refusal of a directory that does not know all that its bucket holds.
    pub fn behind(&self, key: &str) -> Failure {
        let reason = "this data directory is behind the bucket: a restored or newer copy of it has \
                      taken it over, and may have uploaded records that only the bucket has. Nothing \
                      was changed. Run that copy, or bring back what the bucket has with --restore and \
                      an empty --data-dir, or leave out --tier to serve only what this directory has";
        self.0.refusal("use", key, reason)
    }

    async fn judge(&self, found: Option<Owner>, claims: &Claims) -> Result<(), Failure> {
        let (Some(found), own) = (found, self.0.owner()) else { return Ok(()) };
        if found.cluster != own.cluster {
            let reason = format!(
                "it belongs to another cluster, {}; choose another prefix, or take that cluster \
                 over with --restore and an empty --data-dir",
                found.cluster
            );
            return Err(self.0.refusal("use", "", reason));
        }
        match (claims.owners.first(), &claims.baseline) {
            _ if found.start == own.start || claims.cover(&found) => Ok(()),
            // It is the bucket that is an older copy.
            (Some(first), _) if found.epoch < first.epoch => Ok(()),
            (_, Some(baseline)) if found.epoch <= baseline.epoch => self.compare(baseline).await,
            _ => Err(self.behind("")),
        }
    }

    /// Fails if any log is behind what the bucket has of it.
    async fn compare(&self, baseline: &Baseline) -> Result<(), Failure> {
        let copy = self.0.get(METADATA).await?.and_then(|it| metadata::decode(&it).ok());
        let topics = copy.unwrap_or_default().0.topics;
        let entries = self.0.list(LOGS_KEY).await?;
        for log in entries.iter().filter_map(|it| parse_log(it.name.strip_suffix('/')?)) {
            let bytes = self.0.get(&inventory_key(log)).await?;
            let Some(Ok(found)) = bytes.map(|it| Inventory::decode(log, &it)) else { continue };
            match baseline.logs.get(&log) {
                Some(Some(progress)) if found.is_ahead_of(progress) => return Err(self.behind("")),
                None if found.manifest.sections().next().is_some()
                    && let Some(topic) = topics.iter().find(|it| it.logs.contains(&log)) =>
                {
                    let reason = format!(
                        "this data directory is behind the bucket, which has records of a topic {} \
                         that it does not know. Nothing was changed. Run the newer copy of the directory, \
                         or use --restore and an empty --data-dir; or, if that topic was deleted on \
                         purpose, delete these objects",
                        topic.name
                    );
                    return Err(self.0.refusal("use", &log_key(log), reason));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// `None` if the file is missing or damaged.
    pub async fn read_claims(&self) -> Result<Option<Claims>, Failure> {
        let start = self.read_claims_file(BLOCK_BYTES).await?;
        Ok(match start.as_deref().map(Claims::file_bytes) {
            Some(Ok(..=BLOCK_BYTES)) => start,
            Some(Ok(bytes @ ..=MAX_FILE_BYTES)) => {
                self.read_claims_file(bytes.next_multiple_of(BLOCK_BYTES)).await?
            }
            _ => None,
        }
        .and_then(|bytes| Claims::decode(&bytes).ok()))
    }

    async fn read_claims_file(&self, bytes: usize) -> Result<Option<DirectBuffer>, Failure> {
        let (reactor, root) = self.0.directory();
        let path = root.join(CLAIMS);
        let open = Op::Path(path.clone(), Open { create: false }.into());
        let file = match reactor.perform::<Open>(open).await {
            Ok(file) => file,
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(DiskError::new("open", path, cause).into()),
        };
        let read = Op::File(file, ReadAt::new(0, bytes).into());
        let read = reactor.perform::<ReadAt>(read).await;
        _ = reactor.perform::<FileOp>(Op::File(file, FileOp::Close)).await;
        Ok(Some(read.map_err(|cause| DiskError::new("read", path, cause))?.into_buffer()))
    }
}
