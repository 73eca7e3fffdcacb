//! What a change to a topic would delete.

use crate::base::units::format_bytes;
use crate::cli::text::{age, counted};
use crate::cli::time::now_ms;
use crate::client::{ClientError, Cluster, Offsets, Position, Resource, Topic};

pub fn ends(cluster: &mut Cluster, topic: &mut Topic) -> Result<Offsets, ClientError> {
    let all = Vec::from_iter(topic.partitions());
    Ok(all.iter().copied().zip(cluster.list_offsets(topic, &all, Position::End)?).collect())
}

/// How many offsets lie before these. There are no more messages than that.
pub fn count(
    cluster: &mut Cluster,
    topic: &mut Topic,
    before: &Offsets,
) -> Result<u64, ClientError> {
    let earliest =
        cluster.list_offsets(topic, &Vec::from_iter(before.keys().copied()), Position::Earliest)?;
    Ok(before
        .values()
        .zip(earliest)
        .map(|(before, earliest)| (before - earliest).max(0) as u64)
        .sum())
}

/// A sentence, if the changes may delete messages that the topic has. If that cannot be found out, they may.
pub fn of_settings(
    cluster: &mut Cluster,
    topic: &mut Topic,
    set: &[(String, String)],
    deleted: &[String],
) -> Option<String> {
    let names = ["cleanup.policy", "retention.ms", "retention.bytes"];
    set.iter().map(|it| &it.0).chain(deleted).find(|it| names.contains(&it.as_str()))?;
    let name = topic.name.to_string();
    let cause = estimate(cluster, topic, set, deleted)
        .unwrap_or_else(|_| Some("may delete messages".into()))?;
    Some(format!("In topic {name}, this change {cause}."))
}

fn estimate(
    cluster: &mut Cluster,
    topic: &mut Topic,
    set: &[(String, String)],
    deleted: &[String],
) -> Result<Option<String>, ClientError> {
    let (settings, ends) = (cluster.settings(Resource::Topic(&topic.name))?, ends(cluster, topic)?);
    if count(cluster, topic, &ends)? == 0 {
        return Ok(None);
    }
    let before_and_after = |name: &str| {
        let before = settings.iter().find(|it| it.name == name);
        let kept = before.and_then(|it| {
            if deleted.iter().any(|it| it == name) {
                it.default.as_ref()
            } else {
                it.value.as_ref()
            }
        });
        let after = set.iter().rfind(|it| it.0 == name).map(|it| &it.1).or(kept);
        [before.and_then(|it| it.value.as_ref()), after]
            .map(|it| it.map_or(String::new(), |it| it.trim().to_lowercase()))
    };
    let policies = before_and_after("cleanup.policy");
    let lowered = |name| {
        let limits = before_and_after(name);
        let [before, after] = [0, 1].map(|at| {
            limits[at].parse::<i64>().ok().filter(|&it| it >= 0 && policies[at].contains("delete"))
        });
        after.filter(|&after| before.is_none_or(|before| after < before))
    };
    if let Some(ms) = lowered("retention.ms") {
        let found = cluster.list_offsets(
            topic,
            &Vec::from_iter(ends.keys().copied()),
            Position::Time(now_ms() - ms),
        )?;
        let kept = ends
            .iter()
            .zip(found)
            .map(|((&partition, &end), found)| (partition, if found < 0 { end } else { found }));
        let lost = count(cluster, topic, &kept.collect())?;
        // A few milliseconds are rarely what was meant.
        if lost > 0 || ms < 60_000 {
            let time = if ms < 1000 { format!("{ms} ms") } else { age(ms) };
            return Ok(Some(format!(
                "deletes every message once it is {time} old, and up to {} now",
                counted(lost, "message")
            )));
        }
    }
    if let Some(limit) = lowered("retention.bytes").map(|it| it as u64) {
        let sizes = cluster.placements(topic)?;
        if sizes.is_empty() || sizes.values().any(|it| it.local_bytes + it.remote_bytes > limit) {
            return Ok(Some(format!(
                "deletes all but the newest {} of each partition",
                format_bytes(limit)
            )));
        }
    }
    Ok((policies[1].contains("compact") && !policies[0].contains("compact"))
        .then(|| "deletes all but the last message of each key".into()))
}
