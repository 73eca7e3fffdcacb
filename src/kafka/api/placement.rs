//! keelmq's own request, v0: how much of each of a topic's partitions is local and how much remote.

use super::{Context, Kafka, Pending, Request, Violation};
use crate::auth::Operation;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::{self, Reader, TopicRef};
use crate::replica::{self, Answer, Question};
use crate::shard::Task;

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let id = Reader::new(&request.body, false).uuid()?;
    let topic = find_topic(context, TopicRef::Id(id), Operation::Describe).ok();
    let routes = (0..).map_while(|partition| topic?.route(partition));
    context
        .tasks
        .extend(routes.map(|route| Task::Log(route, replica::Request::Query(Question::Placement))));
    let count = topic.map_or(0, |topic| topic.partition_count() as i32);
    Ok(Pending::Other(Some(Box::new(move |outcomes, _, out| {
        let known = (0..count).filter_map(|partition| match outcomes.next_answer() {
            Ok(Answer::Placement(placement)) => Some((partition, placement)),
            _ => None,
        });
        wire::placement::encode(&Vec::from_iter(known), out);
        Ok(())
    }))))
}
