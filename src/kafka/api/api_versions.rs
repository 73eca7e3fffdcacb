//! ApiVersions, v0 to v4: the dispatch table, as it is.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{APIS, Api, Context, Kafka, Pending, Request, Violation, guard};

pub fn begin(kafka: &mut Kafka, request: &Request, _: &mut Context) -> Result<Pending, Violation> {
    let _: ApiVersionsRequest = request.decode(&guard::API_VERSIONS, kafka)?;
    Ok(Pending::reply(request.version, response()))
}

/// For a version that is too new: a v0 body, from which the client learns what to ask again with.
pub fn refuse() -> Pending {
    Pending::reply(0, response().with_error_code(Code::UnsupportedVersion.code()))
}

fn response() -> ApiVersionsResponse {
    let describe = |api: &Api| {
        ApiVersion::default()
            .with_api_key(api.key)
            .with_min_version(*api.versions.start())
            .with_max_version(*api.versions.end())
    };
    ApiVersionsResponse::default().with_api_keys(APIS.iter().map(describe).collect())
}
