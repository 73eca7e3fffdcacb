//! An operator who moves partitions, changes their number of replicas, and drains and removes nodes.
//!
//! Every partition keeps three replicas at least, since a trial may lose any one node.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use rand::seq::SliceRandom;

use super::connection::Connection;
use super::context::TrialContext;
use crate::base::ids::NodeId;
use crate::kafka::wire::nodes;
use crate::meta::Operation;
use crate::simulation::client::{Client, move_request};

pub const MOVED: &str = "reassignments accepted";
pub const OPERATED: &str = "drains and rebalances accepted";

pub async fn run(mut connection: Connection) {
    let context = Rc::clone(&connection.context);
    while context.goes_on().await {
        let mut nodes = running_nodes(&context);
        nodes.shuffle(&mut *context.random());
        match context.within(0..8) {
            _ if nodes.len() < 3 => {}
            0..4 => {
                reassign(&mut connection, &nodes[..context.pick(&[3, 3, 4]).min(nodes.len())]).await
            }
            4 | 5 => {
                operate(
                    &context,
                    Operation::Drain {
                        node: nodes[0],
                        removes: context.one_in(2),
                        allows_fewer: false,
                    },
                )
                .await
            }
            6 => operate(&context, Operation::Undrain(nodes[0])).await,
            _ => operate(&context, Operation::Rebalance).await,
        }
        context
            .wait(Duration::from_millis(1 << context.within(4..12)), || context.is_calm.get())
            .await;
    }
}

fn running_nodes(context: &TrialContext) -> Vec<NodeId> {
    context.cluster.as_ref().unwrap().borrow().nodes.iter().filter_map(|it| it.id()).collect()
}

async fn reassign(connection: &mut Connection, nodes: &[NodeId]) {
    let (topic, brokers) = (
        connection.context.any_partition().topic,
        Vec::from_iter(nodes.iter().map(|it| it.0.into())),
    );
    let brokers = Some(&brokers[..]).filter(|_| !connection.context.one_in(4));
    let Some(response) =
        connection.call(&move_request(&topic.topic, 0..topic.partitions, brokers)).await
    else {
        return;
    };
    match connection.outcome(response.responses[0].partitions[0].error_code) {
        Some(Ok(())) => connection.context.count(MOVED),
        None
        | Some(Err(
            Code::NoReassignmentInProgress
            | Code::InvalidReplicaAssignment
            | Code::UnknownTopicOrPartition,
        )) => {}
        Some(Err(code)) => connection.context.fail(format!("a reassignment got {code:?}")),
    }
}

async fn operate(context: &TrialContext, operation: Operation) {
    let index = context.within(0..3);
    let Some((world, life)) = context.machine(index) else { return };
    let (client, is_there) =
        (Client::connect(world), || context.machine(index).is_some_and(|it| it.1 == life));
    client.send_operation(&nodes::Request {
        operation: Some(operation),
        is_dry_run: context.one_in(8),
    });
    context.wait(Duration::from_secs(2), || !is_there() || client.has_reply()).await;
    if is_there() {
        if client.has_reply() && client.take_operation_reply().is_ok() {
            context.count(OPERATED);
        }
        client.close();
    }
}
