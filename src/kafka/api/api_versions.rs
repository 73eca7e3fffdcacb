//! ApiVersions, v0 to v4: the dispatch table, as it is.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};
use kafka_protocol::protocol::StrBytes;

use super::{APIS, Api, Context, Kafka, Pending, Request, Violation, guard};

/// It tells clients that they may use KIP-890: a new epoch for each transaction, and no adding.
const TRANSACTION_VERSION: i16 = 2;

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    let _: ApiVersionsRequest = request.decode(&guard::API_VERSIONS, kafka)?;
    Ok(reply(request.version))
}

pub fn reply(asked_version: i16) -> Pending {
    let (version, response) = response(asked_version);
    Pending::reply(version, response)
}

/// With the version to write it in. One that is too new gets a v0 body, from which the client learns
/// what to ask again with.
pub fn response(asked_version: i16) -> (i16, ApiVersionsResponse) {
    match guard::API_VERSIONS.versions.contains(&asked_version) {
        true => (asked_version, table()),
        false => (0, table().with_error_code(Code::UnsupportedVersion.code())),
    }
}

fn table() -> ApiVersionsResponse {
    let describe = |api: &Api| {
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    };
    let name = StrBytes::from_static_str("transaction.version");
    let supported = SupportedFeatureKey::default()
        .with_name(name.clone())
        .with_min_version(1)
        .with_max_version(TRANSACTION_VERSION);
    let finalized = FinalizedFeatureKey::default()
        .with_name(name)
        .with_min_version_level(TRANSACTION_VERSION)
        .with_max_version_level(TRANSACTION_VERSION);
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(describe).collect())
        .with_supported_features(vec![supported])
        .with_finalized_features_epoch(1)
        .with_finalized_features(vec![finalized])
}
