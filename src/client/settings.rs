//! Reads and changes the settings of a topic, a group or the brokers.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::directory::BOOTSTRAP;
use super::error::only;
use super::topic::NodeId;
use super::{ClientError, Cluster};
use crate::meta::NO_EFFECT;

const SET: i8 = 0;
const DELETE: i8 = 1;

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Topic(&'a str),
    Group(&'a str),
    /// What has been set for all brokers while they ran.
    Brokers,
    Broker(NodeId),
    Loggers(NodeId),
}

impl Resource<'_> {
    fn code_and_name(self) -> (i8, StrBytes) {
        match self {
            Self::Topic(name) => (2, name.to_owned().into()),
            Self::Group(name) => (32, name.to_owned().into()),
            Self::Brokers => (4, StrBytes::default()),
            Self::Broker(node) => (4, node.to_string().into()),
            Self::Loggers(node) => (8, node.to_string().into()),
        }
    }

    fn subject(self) -> String {
        match self {
            Self::Topic(name) => format!("topic {name}"),
            Self::Group(name) => format!("group {name}"),
            Self::Brokers => "the brokers' settings".into(),
            Self::Broker(node) | Self::Loggers(node) => format!("broker {node}"),
        }
    }

    /// The only one that can be asked about it.
    fn node(self) -> Option<NodeId> {
        match self {
            Self::Broker(node) | Self::Loggers(node) => Some(node),
            Self::Topic(_) | Self::Group(_) | Self::Brokers => None,
        }
    }
}

#[derive(Serialize)]
pub struct Setting {
    pub name: String,
    /// `None` if the setting has no value, or is a secret.
    pub value: Option<String>,
    pub source: Source,
    /// False only if keelmq says so.
    pub has_effect: bool,
    /// What it would be if it were deleted.
    #[serde(skip)]
    pub default: Option<String>,
    /// It has been set for one running broker.
    #[serde(skip)]
    pub is_of_one_broker: bool,
}

/// Who chose a setting's value.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Topic,
    Group,
    Broker,
    Default,
}

impl Source {
    fn from_code(code: i8) -> Self {
        match code {
            1 => Self::Topic,
            8 => Self::Group,
            2..=4 | 6 => Self::Broker,
            _ => Self::Default,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Topic => "topic",
            Self::Group => "group",
            Self::Broker => "broker",
            Self::Default => "default",
        }
    }
}

impl Cluster {
    /// All of them, in order of name.
    pub fn settings(&mut self, of: Resource) -> Result<Vec<Setting>, ClientError> {
        let (code, name) = of.code_and_name();
        let resource = DescribeConfigsResource::default()
            .with_resource_type(code)
            .with_resource_name(name)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default()
            .with_resources(vec![resource])
            .with_include_synonyms(true);
        let (subject, node) = (|| of.subject(), of.node().unwrap_or(BOOTSTRAP));
        let reply = self.with_retries(|cluster| {
            let version = cluster.on(node, |it| it.version::<DescribeConfigsRequest>())?;
            cluster.call(node, &request.clone().with_include_documentation(version >= 3))
        })?;
        let result = only(reply.results, subject)?;
        ClientError::check(result.error_code, result.error_message.as_ref(), subject)?;
        let settings = result.configs.into_iter().map(|config| Setting {
            default: config
                .synonyms
                .iter()
                .find(|it| !matches!(Source::from_code(it.source), Source::Topic | Source::Group))
                .and_then(|it| Some(it.value.as_ref()?.to_string())),
            name: config.name.to_string(),
            value: config.value.map(|value| value.to_string()),
            source: Source::from_code(config.config_source),
            is_of_one_broker: config.config_source == 2,
            has_effect: config.documentation.as_deref() != Some(NO_EFFECT),
        });
        let mut settings: Vec<_> = settings.collect();
        settings.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(settings)
    }

    /// Makes all of the changes or none. Settings that are not named stay as they are.
    pub fn alter_settings(
        &mut self,
        of: Resource,
        set: &[(String, String)],
        deleted: &[String],
    ) -> Result<(), ClientError> {
        self.ask_to_alter(of, set, deleted, false)
    }

    /// With `check_only`, it only asks whether it could.
    pub fn ask_to_alter(
        &mut self,
        of: Resource,
        set: &[(String, String)],
        deleted: &[String],
        check_only: bool,
    ) -> Result<(), ClientError> {
        let change = |operation, name: &String, value: Option<&String>| {
            AlterableConfig::default()
                .with_config_operation(operation)
                .with_name(name.clone().into())
                .with_value(value.map(|value| value.clone().into()))
        };
        let changes = (set.iter().map(|(name, value)| change(SET, name, Some(value))))
            .chain(deleted.iter().map(|name| change(DELETE, name, None)));
        let (code, name) = of.code_and_name();
        let resource = AlterConfigsResource::default()
            .with_resource_type(code)
            .with_resource_name(name)
            .with_configs(changes.collect());
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource])
            .with_validate_only(check_only);
        let subject = || of.subject();
        self.administer(|cluster, controller| {
            let result =
                only(cluster.call(of.node().unwrap_or(controller), &request)?.responses, subject)?;
            ClientError::check(result.error_code, result.error_message.as_ref(), subject)
        })
    }
}
