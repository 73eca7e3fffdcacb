//! Reads and changes a topic's settings.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use serde::Serialize;

use super::directory::BOOTSTRAP;
use super::error::only;
use super::{ClientError, Cluster};
use crate::meta::NO_EFFECT;

const TOPIC_RESOURCE: i8 = 2;
const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Serialize)]
pub struct Setting {
    pub name: String,
    /// `None` if the setting has no value, or is a secret.
    pub value: Option<String>,
    pub source: Source,
    /// False only if keelmq says so.
    pub has_effect: bool,
}

/// Who chose a setting's value.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Topic,
    Broker,
    Default,
}

impl Source {
    fn from_code(code: i8) -> Self {
        match code {
            1 => Self::Topic,
            2..=4 => Self::Broker,
            _ => Self::Default,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Broker => "broker",
            Self::Default => "default",
        }
    }
}

impl Cluster {
    /// Every setting of a topic, in order of name.
    pub fn settings(&mut self, topic: &str) -> Result<Vec<Setting>, ClientError> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.to_owned().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let subject = || format!("topic {topic}");
        let reply = self.with_retries(|cluster| {
            let version = cluster.on(BOOTSTRAP, |it| it.version::<DescribeConfigsRequest>())?;
            cluster.call(BOOTSTRAP, &request.clone().with_include_documentation(version >= 3))
        })?;
        let result = only(reply.results, subject)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
        let settings = result.configs.into_iter().map(|config| Setting {
            name: config.name.to_string(),
            value: config.value.map(|value| value.to_string()),
            source: Source::from_code(config.config_source),
            has_effect: config.documentation.as_deref() != Some(NO_EFFECT),
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(settings)
    }

    /// Makes all of the changes or none. Settings that are not named stay as they are.
    pub fn alter_settings(
        &mut self,
        topic: &str,
        set: &[(String, String)],
        deleted: &[String],
    ) -> Result<(), ClientError> {
        let change = |operation, name: &String, value: Option<&String>| {
            AlterableConfig::default()
                .with_config_operation(operation)
                .with_name(name.clone().into())
                .with_value(value.map(|value| value.clone().into()))
        };
        let changes = (set.iter().map(|(name, value)| change(SET, name, Some(value))))
            .chain(deleted.iter().map(|name| change(DELETE, name, None)));
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic.to_owned().into())
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let subject = || format!("topic {topic}");
        self.administer(|cluster, controller| {
            let result = only(cluster.call(controller, &request)?.responses, subject)?;
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })
    }
}
