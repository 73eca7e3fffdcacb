//! Changes to the broker's own settings, and to the levels of its loggers.

use kafka_protocol::ResponseError as Code;

use crate::base::ids::NodeId;
use crate::base::log_level::{LogLevel, Logger};
use crate::kafka::audit;
use crate::kafka::error::Refusal;
use crate::kafka::identity::is_own_id;
use crate::meta::{Alteration, Command, Edit};
use crate::net::Context;

/// An empty `name` stands for all brokers.
pub fn command(
    name: &str,
    alteration: Alteration,
    only_validates: bool,
    context: &Context,
) -> Result<Command, Refusal> {
    let node = (!name.is_empty()).then(|| require_own_id(name, context)).transpose()?;
    let (edits, replaces) = alteration.into_edits().expect("only a topic is asked for partitions");
    Ok(Command::AlterBroker { node, edits, replaces, only_validates })
}

/// The levels last until the broker stops, as in Kafka.
pub fn set_levels(
    name: &str,
    alteration: Alteration,
    only_validates: bool,
    context: &Context,
) -> Result<(), Refusal> {
    require_own_id(name, context)?;
    let Alteration::Edits(edits) = alteration else {
        return Err(Refusal::new(
            Code::InvalidRequest,
            "a logger's level is set with IncrementalAlterConfigs",
        ));
    };
    let interpret = |(name, edit): &(String, Edit)| {
        let (_, logger) = Logger::ALL
            .into_iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                format!(
                    "there is no logger {name:.64}, but {}",
                    Logger::ALL.map(|it| it.0).join(", ")
                )
            })?;
        match edit {
            Edit::Set(level) => Ok((logger, Some(level.parse::<LogLevel>()?))),
            Edit::Delete => Ok((logger, None)),
            Edit::Append(_) | Edit::Subtract(_) => {
                Err("a logger's level is not a list".to_string())
            }
        }
    };
    let levels: Vec<_> = edits
        .iter()
        .map(interpret)
        .collect::<Result<_, _>>()
        .map_err(|it| Refusal::new(Code::InvalidConfig, it))?;
    if !only_validates {
        // First, since it may turn the audit log off.
        audit::note_levels(&edits, context);
        levels.into_iter().for_each(|(logger, level)| logger.set(level));
    }
    Ok(())
}

pub fn require_own_id(name: &str, context: &Context) -> Result<NodeId, Refusal> {
    let own = context.catalog.own_node();
    is_own_id(name, context)
        .then_some(own)
        .ok_or_else(|| Refusal::new(Code::InvalidRequest, format!("this broker is {own}")))
}
