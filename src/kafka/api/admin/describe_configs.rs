//! DescribeConfigs, v1 to v4. The broker describes itself by the few of Kafka's settings that tools
//! look for, none of which can be altered.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::broker_settings::TOPIC_DEFAULTS;
use super::{
    BROKER, Context, DEFAULT, Encoder, GROUP, Kafka, Pending, ProtocolError, Request, SET_ON_GROUP,
    SET_ON_TOPIC, Streamed, TOPIC, guard, require,
};
use crate::auth::Operation;
use crate::kafka::Creation;
use crate::kafka::api::groups::settings::{Described, SettingsTask};
use crate::kafka::error::Refusal;
use crate::kafka::identity::is_own_id;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::meta::{Kind, NO_EFFECT, REMOTE, SETTINGS, Topic, WITHOUT_EFFECT, check_name};

/// Whose settings are described.
enum Subject {
    Topic(Arc<Topic>),
    Group(Described),
    /// The defaults that operators have set for all brokers.
    AllBrokers,
    Broker {
        rack: Option<String>,
        replication_factor: usize,
    },
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeConfigsRequest { mut resources, include_synonyms, include_documentation, .. } =
        request.decode(&guard::DESCRIBE_CONFIGS, kafka)?;
    // Each is described once, or a small request could ask for a huge reply.
    let mut seen = BTreeSet::new();
    resources.retain(|it| seen.insert((it.resource_type, it.resource_name.clone())));
    let submit = |resource: &DescribeConfigsResource| {
        let (kind, name) = (resource.resource_type, &resource.resource_name);
        require(context, Operation::DescribeConfigs, kind, name)
            .map(|()| (kind == GROUP).then(|| SettingsTask::read(context, name)))
    };
    let tasks: Vec<_> = resources.iter().map(submit).collect();
    let creation = kafka.identity.creation;
    Ok(Streamed::array_of(
        request.version,
        resources.into_iter().zip(tasks),
        |(resource, task), outcomes, context| {
            let subject = task.and_then(|task| match task {
                Some(task) => task.answer(outcomes).map(Subject::Group),
                None => find(&resource, context),
            });
            (resource, subject)
        },
        move |(resource, subject)| {
            let configs = subject.as_ref().map(|it| describe(it, creation, include_documentation));
            Encoder::whole(result(resource, configs.map_err(Clone::clone), include_synonyms))
        },
        |results| DescribeConfigsResponse::default().with_results(results),
    )
    .into())
}

fn find(resource: &DescribeConfigsResource, context: &Context) -> Result<Subject, Refusal> {
    match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => {
            check_name(name)?;
            let topic = find_topic(context, TopicRef::Name(name), Operation::DescribeConfigs)?;
            Ok(Subject::Topic(Arc::clone(topic)))
        }
        (BROKER, "") => Ok(Subject::AllBrokers),
        (BROKER, node) if is_own_id(node, context) => {
            let cluster = context.catalog.cluster.as_ref();
            Ok(Subject::Broker {
                rack: cluster.and_then(|it| it.own().registration.as_ref()?.rack.clone()),
                replication_factor: cluster
                    .map_or(1, |it| it.staying().count().min(crate::meta::DEFAULT_REPLICAS)),
            })
        }
        _ => Err(Refusal::new(
            Code::InvalidRequest,
            format!(
                "only topics, groups and broker {} have settings here",
                context.catalog.own_node()
            ),
        )),
    }
}

fn result(
    resource: &DescribeConfigsResource,
    configs: Result<Vec<DescribeConfigsResourceResult>, Refusal>,
    include_synonyms: bool,
) -> DescribeConfigsResult {
    let ((error_code, message), mut configs) = (Refusal::of(&configs), configs.unwrap_or_default());
    let keys = resource.configuration_keys.as_deref().unwrap_or_default();
    configs.retain(|it| keys.is_empty() || keys.contains(&it.name));
    for config in configs.iter_mut().filter(|_| include_synonyms) {
        let itself = DescribeConfigsSynonym::default()
            .with_name(config.name.clone())
            .with_value(config.value.clone());
        config.synonyms = vec![itself.with_source(config.config_source)];
    }
    DescribeConfigsResult::default()
        .with_resource_type(resource.resource_type)
        .with_resource_name(resource.resource_name.clone())
        .with_error_code(error_code)
        .with_error_message(message)
        .with_configs(configs)
}

fn describe_group(
    settings: &Described,
    include_documentation: bool,
) -> Vec<DescribeConfigsResourceResult> {
    let entries = settings.all().map(|(name, kind, value, is_given)| {
        entry(name, kind, &value)
            .with_config_source(if is_given { SET_ON_GROUP } else { DEFAULT })
            .with_documentation(
                (include_documentation && name == WITHOUT_EFFECT).then(|| NO_EFFECT.into()),
            )
    });
    entries.collect()
}

fn describe(
    subject: &Subject,
    creation: Creation,
    include_documentation: bool,
) -> Vec<DescribeConfigsResourceResult> {
    match subject {
        Subject::Group(settings) => describe_group(settings, include_documentation),
        Subject::Topic(topic) => {
            let given = &topic.stored.settings;
            let settings =
                SETTINGS.iter().filter_map(|&(name, kind, default)| match given.get(name) {
                    Some(value) => Some(entry(name, kind, value).with_config_source(SET_ON_TOPIC)),
                    None if name == REMOTE => {
                        Some(entry(name, kind, &topic.settings.is_remote_by_default().to_string()))
                    }
                    None => Some(entry(name, kind, default?)),
                });
            let documented = settings.map(|it| {
                let is_noted = include_documentation && !topic.settings.has_effect(&it.name);
                it.with_documentation(is_noted.then(|| NO_EFFECT.into()))
            });
            documented.collect()
        }
        Subject::AllBrokers => Vec::new(),
        Subject::Broker { rack, replication_factor } => {
            let defaults = TOPIC_DEFAULTS.into_iter().filter_map(|(name, of)| {
                SETTINGS
                    .iter()
                    .find(|it| it.0 == of)
                    .and_then(|&(_, kind, it)| Some((name, kind, it?)))
            });
            let partitions = creation.default_partitions.to_string();
            let creates = creation.is_automatic.to_string();
            let factor = replication_factor.to_string();
            let facts = [
                ("auto.create.topics.enable", Kind::Flag, creates.as_str()),
                ("default.replication.factor", Kind::Int, factor.as_str()),
                ("delete.topic.enable", Kind::Flag, "true"),
                ("num.partitions", Kind::Int, partitions.as_str()),
            ];
            let rack = rack.as_deref().map(|it| ("broker.rack", Kind::Word, it));
            let all = facts.into_iter().chain(rack).chain(defaults);
            all.map(|(name, kind, value)| entry(name, kind, value).with_read_only(true)).collect()
        }
    }
}

fn entry(name: &'static str, kind: Kind, value: &str) -> DescribeConfigsResourceResult {
    let config_type = match kind {
        Kind::Flag => 1,
        Kind::Word => 2,
        Kind::Int => 3,
        Kind::Long => 5,
        Kind::Ratio => 6,
        Kind::List => 7,
    };
    DescribeConfigsResourceResult::default()
        .with_name(name.into())
        .with_value(Some(value.to_string().into()))
        .with_config_source(DEFAULT)
        .with_config_type(config_type)
        .with_documentation(None)
}
