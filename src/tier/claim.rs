//! Makes a prefix this broker's, unless it is another's.

use super::ownership::Ownership;
use crate::format::backup::BACKUP_KEY;
use crate::format::bucket::LOGS_KEY;
use crate::format::layout::METADATA;
use crate::job::Bucket;
use crate::storage::Failure;

/// A broker that `has_objects` takes no vacant prefix: that is not where they are.
pub async fn claim(bucket: &Bucket, has_objects: bool) -> Result<(), Failure> {
    let is_vacant = Ownership(bucket).check_owner().await?.is_none();
    if is_vacant {
        check_unowned(bucket).await?;
    }
    if is_vacant && has_objects {
        let reason = "it is empty, but this data directory has moved records to a bucket; \
                      give the --tier that it had before";
        return Err(bucket.refusal("use", "", reason));
    }
    Ownership(bucket).claim_even_if(is_vacant).await
}

/// For a prefix that has no owner.
pub async fn check_unowned(bucket: &Bucket) -> Result<(), Failure> {
    let is_ours = |name: &str| [LOGS_KEY, BACKUP_KEY, METADATA].contains(&name);
    match bucket.list("").await?.iter().any(|entry| is_ours(&entry.name)) {
        true => Err(bucket.refusal("use", "", "it has data but no owner; choose an empty prefix")),
        false => Ok(()),
    }
}
