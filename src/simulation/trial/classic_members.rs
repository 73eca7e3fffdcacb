//! Members of one classic group on the first topic. They read as the other [`members`](super::members) do.

use std::rc::Rc;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::connection::Connection;
use super::members::{GROUP, read};

pub const ASSIGNED: &str = "assignments in a classic group";

#[derive(Default)]
struct Member {
    id: StrBytes,
    /// Its generation and its partitions, unless it has to join.
    assignment: Option<(i32, Vec<i32>)>,
}

pub async fn run(mut connection: Connection) {
    let (topic, mut member) =
        (Rc::clone(&connection.context.topics.borrow()[0]), Member::default());
    while connection.context.goes_on().await {
        let outcome = match &member.assignment {
            Some(_) if connection.context.one_in(40) => {
                let leaving =
                    MemberIdentity::default().with_member_id(std::mem::take(&mut member).id);
                let request =
                    LeaveGroupRequest::default().with_group_id(group()).with_members(vec![leaving]);
                connection.call(&request).await.map(|_| Ok(()))
            }
            Some((generation, owned)) => {
                read(&mut connection, &topic, owned, (&member.id, *generation)).await;
                let beat = HeartbeatRequest::default()
                    .with_group_id(group())
                    .with_member_id(member.id.clone())
                    .with_generation_id(*generation);
                connection.call(&beat).await.and_then(|it| connection.outcome(it.error_code))
            }
            None => member.join(&mut connection, topic.partitions).await,
        };
        match outcome {
            Some(Ok(())) => {}
            Some(Err(
                Code::RebalanceInProgress | Code::IllegalGeneration | Code::MemberIdRequired,
            )) => member.assignment = None,
            Some(Err(Code::UnknownMemberId)) => member = Member::default(),
            Some(Err(code)) => {
                return connection.context.fail(format!("a classic member got {code:?}"));
            }
            None => connection.context.back_off().await,
        }
    }
}

fn group() -> GroupId {
    GroupId(GROUP.into())
}

impl Member {
    /// An assignment has a byte for each partition. `None` is worth a retry.
    async fn join(
        &mut self,
        connection: &mut Connection,
        partitions: i32,
    ) -> Option<Result<(), Code>> {
        let join = JoinGroupRequest::default()
            .with_group_id(group())
            .with_member_id(self.id.clone())
            .with_session_timeout_ms(6_000)
            .with_rebalance_timeout_ms(1_000)
            .with_protocol_type("trial".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("turns".into())]);
        let joined = connection.call(&join).await?;
        let outcome = connection.outcome(joined.error_code)?;
        if matches!(outcome, Ok(()) | Err(Code::MemberIdRequired)) {
            self.id = joined.member_id;
        }
        if outcome.is_err() {
            return Some(outcome);
        }
        let assignments = joined.members.iter().zip(0..).map(|(member, first)| {
            let owned = Vec::from_iter((first..partitions as u8).step_by(joined.members.len()));
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(owned.into())
        });
        let sync = SyncGroupRequest::default()
            .with_group_id(group())
            .with_member_id(self.id.clone())
            .with_generation_id(joined.generation_id)
            .with_assignments(assignments.collect());
        let synced = connection.call(&sync).await?;
        Some(connection.outcome(synced.error_code)?.map(|()| {
            connection.context.count(ASSIGNED);
            self.assignment = Some((
                joined.generation_id,
                synced.assignment.iter().map(|&it| it.into()).collect(),
            ));
        }))
    }
}
