//! DescribeLogDirs, v1 to v4. A partition's size is that of the batches that it serves from
//! the local disk. Partitions that do not exist or cannot be read are left out.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::kafka::authorize;
use crate::mail::Task;
use crate::replica;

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
    let mut asked = BTreeMap::<String, BTreeSet<i32>>::new();
    match topics {
        Some(topics) => topics
            .into_iter()
            .for_each(|it| asked.entry(it.topic.to_string()).or_default().extend(it.partitions)),
        None => asked.extend(
            context
                .catalog
                .topics()
                .map(|it| (it.stored.name.clone(), (0..it.partition_count() as i32).collect())),
        ),
    }
    let asked = Vec::from_iter(asked.into_iter().map(|(name, partitions)| {
        let handles = Vec::from_iter(partitions.into_iter().filter_map(|index| {
            let route = context.catalog.named(&name)?.route(index)?;
            Some((index, context.tasks.push(Task::log(route, replica::Request::placement()))))
        }));
        (name, handles)
    }));
    let directory =
        DescribeLogDirsResult::default().with_log_dir(kafka.identity.data_dir.clone().into());
    Ok(Pending::array_of(
        request.version,
        asked.into_iter().filter(|(_, it)| !it.is_empty()),
        |(name, partitions), outcomes, _| {
            let partitions = partitions.into_iter().filter_map(|(index, handle)| {
                let all = outcomes.take(handle).ok()?;
                Some(
                    DescribeLogDirsPartition::default()
                        .with_partition_index(index)
                        .with_partition_size(all.local_bytes as i64),
                )
            });
            DescribeLogDirsTopic::default()
                .with_name(TopicName(name.into()))
                .with_partitions(partitions.collect())
        },
        move |topics| {
            DescribeLogDirsResponse::default()
                .with_results(vec![directory.clone().with_topics(topics)])
        },
    ))
}
