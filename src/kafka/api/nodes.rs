//! keelmq's own request, v0: a cluster's nodes. Asking needs `Describe` on the cluster, and an operation `Alter`.

use std::collections::BTreeMap;
use std::rc::Rc;

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, ProtocolError, Request};
use crate::auth;
use crate::base::ids::NodeId;
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::kafka::pending::{Encoder, Streamed};
use crate::kafka::wire::nodes;
use crate::mail::remote::{Remote, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcomes, Task, TaskHandle};
use crate::meta::{NodeError, Operation, Overview, Planned, RecoveryPlan};
use crate::replica::Holdings;

const BYTES_PER_ELEMENT: usize = 64;

/// What the request has come to, or the task that will say so.
enum Asked {
    Done(Result<Planned, Refusal>),
    Task(TaskHandle<Result<Planned, NodeError>>),
}

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    // A plan grows when it is decoded.
    request.admit(request.body.len() / BYTES_PER_ELEMENT, kafka)?;
    let nodes::Request { operation, is_dry_run } = postcard::from_bytes(&request.body)?;
    let needed =
        if operation.is_some() { auth::Operation::Alter } else { auth::Operation::Describe };
    let (version, allowed) = (request.version, authorize::require_on_cluster(context, needed));
    let report = allowed.is_ok().then(|| context.reserve_urgent_report(usize::MAX)).transpose()?;
    let finish = move |asked| {
        Pending::from(report.into_iter().fold(respond(version, asked), Streamed::charged_to))
    };
    Ok(match (allowed, operation.filter(|_| context.catalog.cluster.is_some())) {
        (Ok(()), Some(Operation::Recover(agreed))) => {
            let (mut survey, mut finish) = (Survey::begin(context), Some(finish));
            Pending::InRounds(Box::new(move |outcomes, context| {
                let plan = survey.advance(outcomes, context)?;
                Some(finish.take()?(recover(plan, (!is_dry_run).then_some(&agreed), context)))
            }))
        }
        (Ok(()), Some(operation)) => {
            finish(Asked::Task(context.tasks.push(Task::operate(operation, is_dry_run))))
        }
        (allowed, _) => finish(Asked::Done(allowed.map(|()| Planned::default()))),
    })
}

/// Asks every member what it holds, a shard in each round.
struct Survey {
    survivors: BTreeMap<NodeId, Holdings>,
    shard: u16,
    asked: Vec<(NodeId, TaskHandle<Remote<ShardHoldings>>)>,
}

/// With whether its node has further shards.
type ShardHoldings = (Holdings, bool);

impl Survey {
    fn begin(context: &mut Context) -> Self {
        let mut survey = Self { survivors: BTreeMap::new(), shard: 0, asked: Vec::new() };
        let members = Vec::from_iter(
            context.catalog.cluster.iter().flat_map(|it| it.members()).map(|it| it.id),
        );
        members.into_iter().for_each(|node| survey.ask(node, context));
        survey
    }

    fn ask(&mut self, node: NodeId, context: &mut Context) {
        let task = Task::remote(FIRST_SHARD, node, &RemoteTask::Holdings(self.shard));
        self.asked.push((node, context.tasks.push(task)));
    }

    fn advance(&mut self, outcomes: &mut Outcomes, context: &mut Context) -> Option<RecoveryPlan> {
        self.shard += 1;
        for (node, handle) in std::mem::take(&mut self.asked) {
            let Some((holdings, has_more)) = outcomes.take(handle).0 else {
                self.survivors.remove(&node);
                continue;
            };
            self.survivors.entry(node).or_default().extend(holdings);
            if has_more {
                self.ask(node, context);
            }
        }
        self.asked
            .is_empty()
            .then(|| RecoveryPlan::new(context.catalog, &self.survivors).unwrap_or_default())
    }
}

/// Takes the plan's next step, if the operator has `agreed` to its losses. The metadata has to come first.
fn recover(plan: RecoveryPlan, agreed: Option<&RecoveryPlan>, context: &mut Context) -> Asked {
    match (agreed.filter(|_| plan.has_work()), plan.metadata_from) {
        (Some(agreed), _) if !plan.is_within(agreed) => {
            let reason =
                "more would be lost than was agreed to; nothing more was changed, so try again";
            return Asked::Done(Err(refusal(NodeError::Refused(reason.into()))));
        }
        (Some(_), Some(node)) => {
            _ = context.tasks.push(Task::remote::<()>(
                FIRST_SHARD,
                node,
                &RemoteTask::RecoverMetadata,
            ))
        }
        (Some(_), None) => {
            return Asked::Task(context.tasks.push(Task::operate(Operation::Recover(plan), false)));
        }
        (None, _) => {}
    }
    Asked::Done(Ok(Planned { recovery: Some(plan), ..Planned::default() }))
}

fn respond(version: i16, asked: Asked) -> Streamed {
    let answer = move |outcomes: &mut Outcomes, context: &Context| {
        let planned = match asked {
            Asked::Done(planned) => planned,
            Asked::Task(handle) => outcomes.take(handle).map_err(refusal),
        };
        let alone = || {
            Refusal::new(Code::InvalidRequest, "this is a single node, and no member of a cluster")
        };
        let answer =
            planned.and_then(|it| Ok((Overview::of(context.catalog).ok_or_else(alone)?, it)));
        let (code, message) = Refusal::of(&answer);
        Rc::<[u8]>::from(nodes::encode_response(
            code,
            &answer.map_err(|_| message.unwrap_or_default().to_string()),
        ))
    };
    Streamed::single(version, answer, |bytes| {
        Encoder::own(Vec::new(), bytes, |&byte, out| out.push(byte))
    })
}

fn refusal(error: NodeError) -> Refusal {
    Refusal::new(
        if error == NodeError::NoQuorum { Code::RequestTimedOut } else { Code::PolicyViolation },
        error,
    )
}
