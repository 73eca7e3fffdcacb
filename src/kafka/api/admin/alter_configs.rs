//! AlterConfigs, v0 to v2. It replaces all of a topic's or a group's settings.

use kafka_protocol::messages::AlterConfigsRequest;

use super::{Context, Kafka, Pending, ProtocolError, Request, alter_settings, each_once, guard};
use crate::meta::Alteration;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let AlterConfigsRequest { resources, validate_only, .. } =
        request.decode(&guard::ALTER_CONFIGS, kafka)?;
    let changes = resources.iter().map(|resource| {
        let names = each_once(resource.configs.iter().map(|it| it.name.as_str()));
        let given = resource
            .configs
            .iter()
            .filter_map(|it| Some((it.name.to_string(), it.value.as_ref()?.to_string())));
        let alteration = names.map(|()| Alteration::Settings(given.collect()));
        ((resource.resource_type, resource.resource_name.clone()), alteration)
    });
    Ok(alter_settings(changes.collect(), validate_only, request.version, context))
}
