//! ElectLeaders, v0 to v2. A preferred replica that is in sync gets its logs back within seconds anyway; this has
//! it done now. There is no unclean election.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};

use super::{Context, Kafka, Pending, ProtocolError, Request, guard};
use crate::auth::Operation;
use crate::base::ids::LogId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::{Encoder, Streamed};
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{Outcomes, Task, TaskHandle};
use crate::meta::{MetaError, Topic};
use crate::partition::LogError;

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// A partition, and the log whose election it waits for.
type Asked = (i32, Result<LogId, Refusal>);

/// One for each log, since its partitions have one leader.
#[derive(Default)]
struct Elections {
    is_unclean: bool,
    pending: BTreeMap<LogId, TaskHandle<Remote<bool>>>,
    succeeded: BTreeMap<LogId, bool>,
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    let ElectLeadersRequest { election_type, topic_partitions, .. } =
        request.decode(&guard::ELECT_LEADERS, kafka)?;
    let allowed = authorize::require_on_cluster(context, Operation::Alter).and_then(|()| {
        let unknown =
            || Refusal::new(Code::InvalidRequest, "an election is preferred (0) or unclean (1)");
        matches!(election_type, PREFERRED | UNCLEAN).then_some(()).ok_or_else(unknown)
    });
    let report = context.reserve_report(usize::MAX)?;
    let (mut elections, catalog) = (
        Elections { is_unclean: election_type == UNCLEAN, ..Elections::default() },
        context.catalog,
    );
    let mut asked = Vec::<(TopicName, Vec<Asked>)>::new();
    if topic_partitions.is_none() && allowed.is_ok() {
        for topic in catalog.topics() {
            let all = (0..topic.partition_count() as i32)
                .map(|it| (it, elections.start(topic, it, context)));
            let is_needed = |it: &Asked| Refusal::of(&it.1).0 != Code::ElectionNotNeeded.code();
            let needed = Some(Vec::from_iter(all.filter(is_needed))).filter(|it| !it.is_empty());
            asked.extend(needed.map(|it| (TopicName(topic.stored.name.clone().into()), it)));
        }
    }
    for named in topic_partitions.into_iter().flatten() {
        let topic = allowed
            .clone()
            .and_then(|()| Ok(catalog.named(&named.topic).ok_or(MetaError::Unknown)?));
        let start =
            |&index| (index, topic.clone().and_then(|it| elections.start(it, index, context)));
        asked.push((named.topic, named.partitions.iter().map(start).collect()));
    }
    let error_code = if request.version > 0 { Refusal::of(&allowed).0 } else { 0 };
    Ok(Streamed::array_of(
        request.version,
        asked,
        move |(name, partitions), outcomes, _| {
            let results = partitions
                .into_iter()
                .map(|(index, log)| (index, log.and_then(|it| elections.result(it, outcomes))));
            (name, Rc::from_iter(results))
        },
        |(name, results): &(TopicName, Rc<[_]>)| {
            let (name, results) = (name.clone(), Rc::clone(results));
            let around = move |all| {
                ReplicaElectionResult::default().with_topic(name.clone()).with_partition_result(all)
            };
            Encoder::array(around, results.len(), move |at| Encoder::whole(describe(&results[at])))
        },
        move |all| {
            ElectLeadersResponse::default()
                .with_error_code(error_code)
                .with_replica_election_results(all)
        },
    )
    .charged_to(report)
    .into())
}

impl Elections {
    fn start(
        &mut self,
        topic: &Topic,
        partition: i32,
        context: &mut Context,
    ) -> Result<LogId, Refusal> {
        let route = topic.route(partition).ok_or(LogError::UnknownPartition)?;
        match context.catalog.leader(topic, route.partition).node {
            Some(node) if self.is_unclean || node == topic.replicas(route.partition)[0] => {
                Err(Refusal::new(Code::ElectionNotNeeded, "it has that leader already"))
            }
            Some(node) => {
                let task = RemoteTask::Elect { topic: topic.stored.id, partition };
                let ask = || context.tasks.push(Task::remote(route.shard, node, &task));
                self.pending.entry(route.log).or_insert_with(ask);
                Ok(route.log)
            }
            None if self.is_unclean => Err(Refusal::new(
                Code::EligibleLeadersNotAvailable,
                "only a majority of its replicas can elect a leader",
            )),
            None => Err(not_available()),
        }
    }

    fn result(&mut self, log: LogId, outcomes: &mut Outcomes) -> Result<(), Refusal> {
        self.succeeded
            .extend(self.pending.remove(&log).map(|it| (log, outcomes.take(it).0 == Some(true))));
        self.succeeded[&log].then_some(()).ok_or_else(not_available)
    }
}

fn not_available() -> Refusal {
    Refusal::new(Code::PreferredLeaderNotAvailable, "its preferred replica is not in sync")
}

fn describe((index, result): &(i32, Result<(), Refusal>)) -> PartitionResult {
    let (code, message) = Refusal::of(result);
    PartitionResult::default()
        .with_partition_id(*index)
        .with_error_code(code)
        .with_error_message(message)
}
