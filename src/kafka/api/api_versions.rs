//! ApiVersions, v0 to v4: the dispatch table, as it is.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ApiVersionsResponse;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::protocol::StrBytes;

use super::guard;

/// It tells clients that they may use KIP-890: a new epoch for each transaction, and no adding.
const TRANSACTION_VERSION: i16 = 2;

/// The response that lists the keys and versions of `apis`, and the version to write it in. A request that is
/// too new gets a v0 body, from which the client learns which version to ask again with.
pub fn response<'a>(
    asked_version: i16,
    apis: impl Iterator<Item = (i16, &'a RangeInclusive<i16>)>,
) -> (i16, ApiVersionsResponse) {
    match guard::API_VERSIONS.versions.contains(&asked_version) {
        true => (asked_version, list(apis)),
        false => (0, list(apis).with_error_code(Code::UnsupportedVersion.code())),
    }
}

fn list<'a>(apis: impl Iterator<Item = (i16, &'a RangeInclusive<i16>)>) -> ApiVersionsResponse {
    let describe = |(key, versions): (i16, &RangeInclusive<i16>)| {
        ApiVersion::default()
            .with_api_key(key)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    let features =
        [("group.version", 1), ("share.version", 1), ("transaction.version", TRANSACTION_VERSION)];
    let supported = features.map(|(name, level)| {
        SupportedFeatureKey::default()
            .with_name(StrBytes::from_static_str(name))
            .with_min_version(1)
            .with_max_version(level)
    });
    let finalized = features.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(StrBytes::from_static_str(name))
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    ApiVersionsResponse::default()
        .with_api_keys(apis.map(describe).collect())
        .with_supported_features(supported.into())
        .with_finalized_features_epoch(1)
        .with_finalized_features(finalized.into())
}
