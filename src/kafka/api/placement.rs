//! keelmq's own request, v0: how much of each of a topic's partitions is local and how much remote.

use std::rc::Rc;
use std::sync::Arc;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed};
use crate::auth::Operation;
use crate::kafka::targets::find_topic;
use crate::kafka::wire::{self, Reader, TopicRef, Writer};
use crate::mail::{Task, TaskHandle};
use crate::meta::Topic;
use crate::net::NoRoomForReport;
use crate::partition::LogError;
use crate::replica::{self, Placement};

/// A task takes far more memory than its outcome, so only this many partitions are asked at once.
const PARTITIONS_PER_ROUND: usize = 128;
const TASK_BYTES: usize = 1024;

/// A topic, one of its partitions, and where that lies.
pub type Placed = (Arc<Topic>, i32, Placement);

pub fn begin(
    _: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let id = Reader::new(&request.body, false).uuid()?;
    let topic = find_topic(context, TopicRef::Id(id), Operation::Describe).ok().cloned();
    let count = topic.as_ref().map_or(0, |topic| topic.partition_count());
    let version = request.version;
    let respond = move |placed: Rc<[Placed]>| {
        let mut head = Vec::new();
        Writer::new(&mut head, false).count(placed.len());
        let encode = |it: &Placed, out: &mut _| wire::placement::encode(it.1, it.2, out);
        Streamed::single(version, |_, _| placed, move |it| Encoder::own(head.clone(), it, encode))
    };
    Ok(gather(topic.into_iter().flat_map(all_partitions), count, context, respond)?)
}

pub fn all_partitions(topic: Arc<Topic>) -> impl Iterator<Item = (Arc<Topic>, i32)> {
    (0..topic.partition_count() as i32).map(move |index| (Arc::clone(&topic), index))
}

/// Asks where each of `count` partitions lies, and gives `respond` those that exist and can be read.
pub fn gather(
    mut partitions: impl Iterator<Item = (Arc<Topic>, i32)> + 'static,
    count: usize,
    context: &mut Context,
    respond: impl FnOnce(Rc<[Placed]>) -> Streamed + 'static,
) -> Result<Pending, NoRoomForReport> {
    let bytes = 2 * count * size_of::<Placed>() + count.min(PARTITIONS_PER_ROUND) * TASK_BYTES;
    let mut report = context.reserve_report(bytes)?;
    report.resize(bytes);
    let mut placed = Vec::with_capacity(count);
    let mut asked = Vec::<(_, _, TaskHandle<Result<Placement, LogError>>)>::new();
    let mut rest = Some((respond, report));
    Ok(Pending::InRounds(Box::new(move |outcomes, context| {
        for (topic, index, handle) in asked.drain(..) {
            placed.extend(outcomes.take(handle).ok().map(|it| (topic, index, it)));
        }
        let known = partitions.by_ref().filter_map(|it| Some((it.0.route(it.1)?, it)));
        for (route, (topic, index)) in known.take(PARTITIONS_PER_ROUND) {
            let task = Task::log(route, replica::Request::placement());
            asked.push((topic, index, context.tasks.push(task)));
        }
        let (respond, report) = rest.take_if(|_| asked.is_empty())?;
        Some(respond(std::mem::take(&mut placed).into()).charged_to(report).into())
    })))
}
