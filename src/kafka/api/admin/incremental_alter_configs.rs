//! IncrementalAlterConfigs, v0 and v1. It changes the settings that it names, all or none.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::AlterableConfig;

use super::{Context, Kafka, Pending, ProtocolError, Request, alter_settings, each_once, guard};
use crate::kafka::error::Refusal;
use crate::meta::{Alteration, Edit};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let IncrementalAlterConfigsRequest { resources, validate_only, .. } =
        request.decode(&guard::INCREMENTAL_ALTER_CONFIGS, kafka)?;
    let changes = resources.iter().map(|resource| {
        let names = each_once(resource.configs.iter().map(|it| it.name.as_str()));
        let edits = names.and_then(|()| resource.configs.iter().map(interpret).collect());
        let alteration = edits.map(Alteration::Edits);
        ((resource.resource_type, resource.resource_name.clone()), alteration)
    });
    // The two requests have the same reply, but this one is flexible a version sooner.
    let layout = request.version + 1;
    Ok(alter_settings(changes.collect(), validate_only, layout, context))
}

fn interpret(config: &AlterableConfig) -> Result<(String, Edit), Refusal> {
    let edit = match (config.config_operation, config.value.as_ref().map(ToString::to_string)) {
        (0, Some(value)) => Edit::Set(value),
        (1, _) => Edit::Delete,
        (2, Some(value)) => Edit::Append(value),
        (3, Some(value)) => Edit::Subtract(value),
        _ => {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "the operation is unknown, or lacks its value",
            ));
        }
    };
    Ok((config.name.to_string(), edit))
}
