//! DescribeLogDirs, v1 to v4. A partition's size is that of the batches that it serves from
//! the local disk. Partitions that do not exist or cannot be read are left out.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard};
use crate::auth::Operation;
use crate::io::DiskSpace;
use crate::kafka::api::placement::{Placed, all_partitions, gather};
use crate::kafka::authorize;
use crate::mail::{FIRST_SHARD, Outcomes, StatsRequest, Task};

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let DescribeLogDirsRequest { topics, .. } = request.decode(&guard::DESCRIBE_LOG_DIRS, kafka)?;
    if let Err(denial) = authorize::require_on_cluster(context, Operation::Describe) {
        let response = DescribeLogDirsResponse::default().with_error_code(denial.code());
        return Ok(Pending::reply(request.version, response));
    }
    let version = request.version;
    let directory =
        DescribeLogDirsResult::default().with_log_dir(kafka.identity.data_dir.clone().into());
    let space = Rc::new(Cell::new(None));
    let measured = Rc::clone(&space);
    let respond = move |placed: Rc<[Placed]>| {
        let bytes = |of: fn(DiskSpace) -> u64| {
            space.get().filter(|_| version >= 4).map_or(-1, |it| of(it) as i64)
        };
        let directory = directory
            .with_total_bytes(bytes(|it| it.size_bytes))
            .with_usable_bytes(bytes(|it| it.free_bytes));
        let (all, mut start) = (Rc::clone(&placed), 0);
        let next = move |_: &mut Outcomes, _: &Context| {
            let run = all[start..].chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)).next()?;
            start += run.len();
            Some(start - run.len()..start)
        };
        let around = move |topics| {
            DescribeLogDirsResponse::default()
                .with_results(vec![directory.clone().with_topics(topics)])
        };
        Streamed::array(version, next, move |run| describe(&placed, run.clone()), around)
    };
    let gathering = match topics {
        None => {
            let topics = Vec::from_iter(context.catalog.topics().cloned());
            let count = topics.iter().map(|topic| topic.partition_count()).sum();
            gather(topics.into_iter().flat_map(all_partitions), count, context, respond)?
        }
        Some(topics) => {
            let named =
                topics.iter().flat_map(|it| it.partitions.iter().map(|&index| (&it.topic, index)));
            let find = |(name, index): (&TopicName, i32)| {
                Some((Arc::clone(context.catalog.named(name)?), index))
            };
            let known = Vec::from_iter(BTreeSet::from_iter(named).into_iter().filter_map(find));
            let count = known.len();
            gather(known.into_iter(), count, context, respond)?
        }
    };
    let disk = context.tasks.push(Task::stats(FIRST_SHARD, StatsRequest::disk()));
    Ok(Pending::in_two_rounds(move |outcomes, _| {
        measured.set(outcomes.take(disk).0.space);
        gathering
    }))
}

/// `run` are the partitions of one topic.
fn describe(placed: &Rc<[Placed]>, run: Range<usize>) -> Encoder<DescribeLogDirsTopic> {
    let name = TopicName(placed[run.start].0.stored.name.clone().into());
    let around =
        move |all| DescribeLogDirsTopic::default().with_name(name.clone()).with_partitions(all);
    let placed = Rc::clone(placed);
    Encoder::array(around, run.len(), move |at| {
        let (_, index, placement) = placed[run.start + at];
        let partition = DescribeLogDirsPartition::default().with_partition_index(index);
        Encoder::whole(partition.with_partition_size(placement.local_bytes as i64))
    })
}
