//! DescribeConfigs, v1 to v4: the settings of topics, groups and this broker, and the levels of its loggers.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use kafka_protocol::protocol::StrBytes;

use super::broker_settings::require_own_id;
use super::{
    BROKER, Context, Encoder, GROUP, Kafka, LOGGERS, Pending, ProtocolError, Request, Streamed,
    TOPIC, guard, require,
};
use crate::auth::Operation;
use crate::base::log_level::Logger;
use crate::kafka::Identity;
use crate::kafka::api::groups::settings::{GroupSettings, SettingsTask};
use crate::kafka::error::Refusal;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::TopicRef;
use crate::meta::{
    BrokerSettings, DEFAULT_REPLICAS, Described, Kind, Level, NO_EFFECT, Source, Topic, check_name,
};

/// Whose settings are described. Those of many topics or groups would be large, so they are listed only when they are encoded.
enum Subject {
    Topic(Arc<Topic>, Arc<BrokerSettings>),
    Group(GroupSettings),
    Listed(Vec<Described>),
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
    let identity = Rc::clone(&kafka.identity);
    Ok(Streamed::array_of(
        request.version,
        resources.into_iter().zip(tasks),
        move |(resource, task), outcomes, context| {
            let subject = task.and_then(|task| match task {
                Some(task) => task.answer(outcomes).map(Subject::Group),
                None => find(&resource, &identity, context),
            });
            (resource, subject)
        },
        move |(resource, subject)| {
            let (error_code, message) = Refusal::of(subject);
            let mut settings = match subject {
                Ok(Subject::Topic(topic, broker)) => {
                    broker.describe_topic(&topic.stored.settings, &topic.settings)
                }
                Ok(Subject::Group(settings)) => settings.describe(),
                Ok(Subject::Listed(settings)) => settings.clone(),
                Err(_) => Vec::new(),
            };
            let keys = resource.configuration_keys.as_deref().unwrap_or_default();
            settings.retain(|it| keys.is_empty() || keys.iter().any(|key| key.as_str() == it.name));
            let entries =
                settings.into_iter().map(|it| entry(it, include_synonyms, include_documentation));
            Encoder::whole(
                DescribeConfigsResult::default()
                    .with_resource_type(resource.resource_type)
                    .with_resource_name(resource.resource_name.clone())
                    .with_error_code(error_code)
                    .with_error_message(message)
                    .with_configs(entries.collect()),
            )
        },
        |results| DescribeConfigsResponse::default().with_results(results),
    )
    .into())
}

fn find(
    resource: &DescribeConfigsResource,
    identity: &Identity,
    context: &Context,
) -> Result<Subject, Refusal> {
    let broker = &context.catalog.broker_settings;
    Ok(Subject::Listed(match (resource.resource_type, resource.resource_name.as_str()) {
        (TOPIC, name) => {
            check_name(name)?;
            let topic = find_topic(context, TopicRef::Name(name), Operation::DescribeConfigs)?;
            return Ok(Subject::Topic(Arc::clone(topic), Arc::clone(broker)));
        }
        (BROKER, "") => {
            let mut all = broker.describe();
            all.iter_mut()
                .for_each(|it| it.values.retain(|it| it.2 == Source::Broker(Level::Cluster)));
            all.into_iter().filter(|it| !it.values.is_empty()).collect()
        }
        (BROKER, node) => {
            require_own_id(node, context)?;
            let mut all = Vec::from_iter(facts(identity, context).chain(broker.describe()));
            all.sort_by_key(|it| it.name);
            all
        }
        (LOGGERS, node) => {
            require_own_id(node, context)?;
            Logger::ALL
                .map(|(name, it)| {
                    Described::new(name, Kind::Word, it.level().name(), Source::Logger)
                })
                .into()
        }
        _ => {
            return Err(Refusal::new(
                Code::InvalidRequest,
                "only topics, groups, the broker and its loggers have settings",
            ));
        }
    }))
}

/// The settings by which tools learn about a broker. None of them can be altered.
fn facts(identity: &Identity, context: &Context) -> impl Iterator<Item = Described> {
    let (cluster, node) = (context.catalog.cluster.as_ref(), context.catalog.own_node());
    let retention_ms = context
        .catalog
        .broker_settings
        .describe()
        .into_iter()
        .find(|it| it.name == "log.retention.ms");
    let hours = retention_ms
        .and_then(|it| it.value().parse::<i64>().ok())
        .map(|ms| ms.div_euclid(3_600_000));
    let rack = cluster.and_then(|it| it.own().registration.as_ref()?.rack.clone());
    let factor = cluster.map_or(1, |it| it.staying().count().min(DEFAULT_REPLICAS));
    let given = [
        ("auto.create.topics.enable", Kind::Flag, identity.creation.is_automatic.to_string()),
        ("broker.id", Kind::Int, node.to_string()),
        ("node.id", Kind::Int, node.to_string()),
        ("num.partitions", Kind::Int, identity.creation.default_partitions.to_string()),
        ("process.roles", Kind::List, "broker,controller".into()),
    ];
    let given = given
        .into_iter()
        .chain(rack.map(|it| ("broker.rack", Kind::Word, it)))
        .chain(identity.facts.iter().cloned());
    let implied = [
        ("default.replication.factor", Kind::Int, factor.to_string()),
        ("delete.topic.enable", Kind::Flag, "true".into()),
        ("offsets.topic.replication.factor", Kind::Int, factor.to_string()),
        ("transaction.state.log.replication.factor", Kind::Int, factor.to_string()),
    ];
    let implied = implied
        .into_iter()
        .chain(hours.map(|it| ("log.retention.hours", Kind::Int, it.to_string())));
    (given
        .map(|it| (it, Source::Broker(Level::Configured)))
        .chain(implied.map(|it| (it, Source::Default))))
    .map(|((name, kind, value), source)| Described {
        is_read_only: true,
        ..Described::new(name, kind, value, source)
    })
}

pub fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::Broker(Level::Node) => 2,
        Source::Broker(Level::Cluster) => 3,
        Source::Broker(Level::Configured) => 4,
        Source::Default => 5,
        Source::Logger => 6,
        Source::Group => 8,
    }
}

fn entry(
    setting: Described,
    has_synonyms: bool,
    has_documentation: bool,
) -> DescribeConfigsResourceResult {
    let config_type = match setting.kind {
        Kind::Flag => 1,
        Kind::Word => 2,
        Kind::Int => 3,
        Kind::Long => 5,
        Kind::Ratio => 6,
        Kind::List => 7,
    };
    let text = |value: &Cow<'static, str>| match value {
        Cow::Borrowed(built_in) => StrBytes::from_static_str(built_in),
        Cow::Owned(given) => given.clone().into(),
    };
    let synonyms = setting.values.iter().filter(|_| has_synonyms).map(|(name, value, source)| {
        DescribeConfigsSynonym::default()
            .with_name((*name).into())
            .with_value(Some(text(value)))
            .with_source(source_code(*source))
    });
    DescribeConfigsResourceResult::default()
        .with_name(setting.name.into())
        .with_value(Some(text(&setting.values[0].1)))
        .with_read_only(setting.is_read_only)
        .with_config_source(source_code(setting.source()))
        .with_config_type(config_type)
        .with_synonyms(synonyms.collect())
        .with_documentation((has_documentation && !setting.has_effect).then(|| NO_EFFECT.into()))
}
