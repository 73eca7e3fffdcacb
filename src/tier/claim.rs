//! Makes a prefix this broker's, unless it is another's.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::ids::LogId;
use crate::format::bucket::{Inventory, LOGS_KEY, inventory_key, log_key};
use crate::format::layout::{Layout, METADATA, parse_log};
use crate::format::metadata;
use crate::io::Blocking;
use crate::log::recovery::read_progress;
use crate::log::{Bucket, Failure, LogSpec, Title};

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
    let is_vacant = inspect(bucket).await? == Title::Vacant;
    if is_vacant && has_objects {
        let reason = "it is empty, but this data directory has moved records to a bucket; \
                      give the --tier that it had before";
        return Err(bucket.refusal("use", "", reason));
    }
    bucket.claim_if(|title| is_vacant || title != Title::Vacant).await
}

/// For an [unproven](Title::Unproven) title: fails if any log is behind what the bucket has of it. It
/// reads each inventory, and changes nothing.
pub fn compare(
    io: &Blocking,
    layout: &Layout,
    specs: &[LogSpec],
    doomed: &BTreeSet<LogId>,
) -> Result<(), Failure> {
    let (entries, topics) = super::on_bucket(io, layout, async |bucket| {
        Ok((bucket.list(LOGS_KEY).await?, bucket.get(METADATA).await?))
    })?;
    let topics = topics.and_then(|it| metadata::decode(&it).ok()).unwrap_or_default().0.topics;
    let specs = BTreeMap::from_iter(specs.iter().map(|spec| (spec.id, spec)));
    let logs = entries.iter().filter_map(|it| parse_log(it.name.strip_suffix('/')?));
    for log in logs.filter(|log| !doomed.contains(log)) {
        let progress = specs.get(&log).map(|spec| read_progress(io, layout, spec)).transpose()?;
        // A log whose directory is here has been lost by the metadata, and recovery reports that.
        let missed_topic = match progress {
            None if io.list(&layout.log(log))?.is_empty() => {
                topics.iter().find(|topic| topic.logs.contains(&log)).map(|it| it.name.clone())
            }
            _ => None,
        };
        super::on_bucket(io, layout, async move |bucket| {
            let bytes = bucket.get(&inventory_key(log)).await?;
            let Some(Ok(found)) = bytes.map(|it| Inventory::decode(log, &it)) else {
                return Ok(());
            };
            match (progress.flatten(), missed_topic) {
                (Some((manifest, ends)), _) if found.is_ahead_of(&manifest, &ends) => {
                    Err(bucket.behind(""))
                }
                (_, Some(topic)) if found.manifest.packs().next().is_some() => {
                    let reason = format!(
                        "this data directory is behind the bucket, which has records of a topic {topic} \
                         that it does not know. Nothing was changed. Run the newer copy of the directory, \
                         or use --restore and an empty --data-dir; or, if that topic was deleted on \
                         purpose, delete these objects"
                    );
                    Err(bucket.refusal("use", &log_key(log), reason))
                }
                _ => Ok(()),
            }
        })?;
    }
    Ok(())
}
