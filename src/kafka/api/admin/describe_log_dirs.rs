//! DescribeLogDirs, v1 to v4. A partition's size is that of the batches that it serves from
//! the local disk. Partitions that do not exist or cannot be read are left out.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::{Context, Kafka, Pending, Request, Violation, guard};
use crate::auth::Operation;
use crate::kafka::rights;
use crate::replica::{self, Answer, Question};
use crate::shard::Task;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, Violation> {
    let DescribeLogDirsRequest { topics, .. } = request.decode(&guard::DESCRIBE_LOG_DIRS, kafka)?;
    if let Err(denial) = rights::require_on_cluster(context, Operation::Describe) {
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
                .into_iter()
                .map(|it| (it.stored.name.clone(), (0..it.partition_count() as i32).collect())),
        ),
    }
    for (name, partitions) in &mut asked {
        partitions.retain(|&index| {
            let route = context.catalog.named(name).and_then(|topic| topic.route(index));
            context.tasks.extend(
                route.map(|route| Task::Log(route, replica::Request::Query(Question::Placement))),
            );
            route.is_some()
        });
    }
    let directory =
        DescribeLogDirsResult::default().with_log_dir(kafka.identity.data_dir.clone().into());
    Ok(Pending::after_tasks(request.version, |outcomes, _| {
        let topics =
            asked.into_iter().filter(|(_, it)| !it.is_empty()).map(|(name, partitions)| {
                let partitions = partitions.into_iter().filter_map(|index| {
                    let Ok(Answer::Placement(all)) = outcomes.next_answer() else { return None };
                    Some(
                        DescribeLogDirsPartition::default()
                            .with_partition_index(index)
                            .with_partition_size(all.local_bytes as i64),
                    )
                });
                DescribeLogDirsTopic::default()
                    .with_name(TopicName(name.into()))
                    .with_partitions(partitions.collect())
            });
        DescribeLogDirsResponse::default()
            .with_results(vec![directory.with_topics(topics.collect())])
    }))
}
