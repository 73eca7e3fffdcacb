//! AlterConfigs, v0 to v2. It replaces all of a topic's settings.

use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};

use super::{Asked, Context, Kafka, Pending, Request, Violation, each_once, guard};
use crate::kafka::error::Refusal;
use crate::meta::Alteration;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let AlterConfigsRequest { resources, validate_only, .. } =
        request.decode(&guard::ALTER_CONFIGS, kafka)?;
    let changes = resources.iter().map(|resource| {
        let names = each_once(resource.configs.iter().map(|it| it.name.as_str()));
        let given = resource
            .configs
            .iter()
            .filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())));
        let alteration = names.map(|()| Alteration::Settings(given.collect()));
        ((resource.resource_type, resource.resource_name.as_str()), alteration)
    });
    let asked = Asked::new(changes.collect(), validate_only, context);
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let results =
            resources.into_iter().zip(asked.results(outcomes)).map(|(resource, result)| {
                let (error_code, message) = Refusal::of(&result);
                AlterConfigsResourceResponse::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name)
                    .with_error_code(error_code)
                    .with_error_message(message)
            });
        AlterConfigsResponse::default().with_responses(results.collect())
    }))
}
