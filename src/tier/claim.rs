//! Makes a prefix this broker's, unless it is another's.

use crate::format::bucket::{LOGS_KEY, OWNER_KEY};
use crate::format::layout::METADATA;
use crate::io::{CONDITION_FAILED, Condition, ObjectOp, Slice};
use crate::log::{Bucket, Failure, Title};

/// Fails if the prefix cannot become this broker's. It changes nothing.
pub async fn inspect(bucket: &Bucket) -> Result<Title, Failure> {
    let title = bucket.title().await?;
    let is_ours = |name: &str| [LOGS_KEY, METADATA].contains(&name);
    if title == Title::Vacant && bucket.list("").await?.iter().any(|entry| is_ours(&entry.name)) {
        return Err(bucket.refusal("use", "", "it has data but no owner; choose an empty prefix"));
    }
    Ok(title)
}

/// A broker that `has_objects` takes no vacant prefix: that is not where they are.
pub async fn claim(bucket: &Bucket, has_objects: bool) -> Result<(), Failure> {
    let condition = match inspect(bucket).await? {
        Title::Ours(owner) if owner == bucket.owner() => return Ok(()),
        Title::Ours(_) => Condition::Always,
        Title::Vacant if has_objects => {
            let reason = "it is empty, but this data directory has moved records to a bucket; \
                          give the --tier that it had before";
            return Err(bucket.refusal("use", "", reason));
        }
        Title::Vacant => Condition::Absent,
    };
    let put = ObjectOp::Put { from: Slice::copy_of(&bucket.owner().encode()), condition };
    match bucket.perform(OWNER_KEY, put).await {
        Err(Failure::Bucket(error)) if error.cause.kind() == CONDITION_FAILED => {
            bucket.check_title().await
        }
        outcome => outcome.map(drop),
    }
}
