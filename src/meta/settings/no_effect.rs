//! Kafka's topic settings that change nothing here. They are checked and kept, because tools send a
//! topic's settings in one request, and refusing one would lose them all.

use std::sync::LazyLock;

use super::SETTINGS;
use super::given::{Given, LONG};

/// The documentation that DescribeConfigs gives for such a setting.
pub const NO_EFFECT: &str = "It is kept, and has no effect here.";
const INT: i64 = i32::MAX as i64;

/// Checks the value by Kafka's rules. `None` if the setting is not one of these.
pub fn check(given: Given) -> Option<Result<(), String>> {
    let codecs = ["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
    Some(match given.name {
        "compression.type" => given.one_of(&codecs).map(drop),
        "compression.gzip.level" => given.signed(-1..=9).map(drop),
        "compression.lz4.level" => given.signed(1..=17).map(drop),
        "compression.zstd.level" => given.signed(-131_072..=22).map(drop),
        "internal.segment.bytes" => given.signed(i32::MIN.into()..=INT).map(drop),
        "remote.copy.lag.bytes" | "remote.copy.lag.ms" => given.signed(-1..=i64::MAX).map(drop),
        "file.delete.delay.ms"
        | "flush.messages"
        | "index.interval.bytes"
        | "segment.index.bytes"
        | "segment.jitter.ms" => given.number(0..=LONG).map(drop),
        "message.downconversion.enable"
        | "preallocate"
        | "remote.log.delete.on.disable"
        | "unclean.leader.election.enable" => given.flag().map(drop),
        "follower.replication.throttled.replicas" | "leader.replication.throttled.replicas" => {
            given.replicas()
        }
        "message.format.version" => given.version(),
        _ => return None,
    })
}

/// Whether the setting of this name is one of these.
pub fn has(name: &str) -> bool {
    // A check builds the text of its error, and this is asked for each setting of each topic that is described.
    static NAMES: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let is_checked = |name: &&str| check(Given { name, value: &mut String::new() }).is_some();
        SETTINGS.iter().map(|it| it.0).filter(is_checked).collect()
    });
    NAMES.contains(&name)
}
