//! keelmq's own request, v0: how much of each of a topic's partitions is local and how much remote.

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::auth::Operation;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::{self, Reader, TopicRef};
use crate::mail::Task;
use crate::replica;

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let id = Reader::new(&request.body, false).uuid()?;
    let topic = find_topic(context, TopicRef::Id(id), Operation::Describe).ok();
    let routes = (0..).map_while(|partition| topic?.route(partition));
    let submit = |route| context.tasks.push(Task::log(route, replica::Request::placement()));
    let handles = Vec::from_iter(routes.map(submit));
    Ok(Pending::Other(Some(Box::new(move |outcomes, _, out| {
        let known = (0..)
            .zip(handles)
            .filter_map(|(partition, handle)| Some((partition, outcomes.take(handle).ok()?)));
        wire::placement::encode(&Vec::from_iter(known), out);
        Ok(())
    }))))
}
