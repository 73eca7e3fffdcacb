//! One member of a classic consumer group, subscribed to one topic.
//!
//! It has no thread of its own: its owner calls [`Member::heartbeat`] well within the session's
//! time-out. Rebalances are eager, so every partition is given up before [`Member::join`].

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

use super::assignment::{self, ASSIGNOR, PROTOCOL_TYPE};
use super::groups::{check, group_id};
use super::topic::NodeId;
use super::{ClientError, Cluster, Offsets};

const SESSION_TIMEOUT_MS: i32 = 10_000;
const REBALANCE_TIMEOUT_MS: i32 = 60_000;
/// A rebalance waits for the slowest member, which stock clients allow five minutes.
const LONGEST_REBALANCE: Duration = Duration::from_secs(310);
const RECOUNT_EVERY: Duration = Duration::from_secs(5);
const INTERRUPT_CHECK_MS: u16 = 100;

pub struct Member {
    group: String,
    topic: String,
    /// Empty until the broker assigns a member id.
    id: StrBytes,
    generation: i32,
    /// The partition counts that this member shared out, if it leads the group.
    shared_out: BTreeMap<String, i32>,
    counted_at: Instant,
}

impl Member {
    pub fn new(group: &str, topic: &str) -> Self {
        Self {
            group: group.to_owned(),
            topic: topic.to_owned(),
            id: StrBytes::default(),
            generation: -1,
            shared_out: BTreeMap::new(),
            counted_at: Instant::now(),
        }
    }

    /// Takes part in a rebalance, and returns this member's partitions; `None` if interrupted.
    pub fn join(&mut self, cluster: &mut Cluster) -> Result<Option<Vec<i32>>, ClientError> {
        let group = self.group.clone();
        while !cluster.is_interrupted() {
            let Some(bytes) = cluster.coordinated(&group, |c, node| self.rebalance(c, node))?
            else {
                continue;
            };
            let subject = format!("a readable assignment from the leader of group {group}");
            let assigned = assignment::decode_assignment(&bytes);
            let mut assigned = assigned.ok_or(ClientError::Incomplete { subject })?;
            let partitions = assigned.remove(&self.topic).unwrap_or_default();
            // The leader may have heard of new partitions before this member's broker has.
            cluster.with_retries(|cluster| {
                match (cluster.topic(&self.topic), partitions.last()) {
                    (Ok(topic), Some(&last)) if last >= topic.partitions().end => {
                        let code = ResponseError::LeaderNotAvailable.code();
                        ClientError::check(code, None, || topic.describe(last))
                    }
                    _ => Ok(()),
                }
            })?;
            return Ok(Some(partitions));
        }
        Ok(None)
    }

    /// Keeps the session alive. Returns whether the assignment still holds; if not, join again.
    pub fn heartbeat(&mut self, cluster: &mut Cluster) -> Result<bool, ClientError> {
        let request = HeartbeatRequest::default()
            .with_group_id(group_id(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        let code = cluster.coordinated(&self.group, |cluster, node| {
            let code = cluster.call(node, &request)?.error_code;
            check(code, &self.group).or_else(unless_rebalance).map(|()| code)
        })?;
        Ok(code == 0 && !self.topics_have_changed(cluster)?)
    }

    /// Where the group left off in this member's topic.
    pub fn committed(&self, cluster: &mut Cluster) -> Result<Offsets, ClientError> {
        Ok(cluster.fetch_offsets(&self.group, true)?.remove(&self.topic).unwrap_or_default())
    }

    pub fn commit(&self, cluster: &mut Cluster, offsets: &Offsets) -> Result<(), ClientError> {
        cluster.commit_as(&self.group, (self.generation, &self.id), &self.topic, offsets)
    }

    /// Frees this member's partitions now, instead of when its session ends. That is all that a
    /// failure costs, so the request is not retried.
    pub fn leave(&self, cluster: &mut Cluster) {
        if !self.id.is_empty() {
            let request = LeaveGroupRequest::default().with_group_id(group_id(&self.group));
            let request = request.with_member_id(self.id.clone());
            let _ = cluster.coordinator(&self.group).and_then(|node| cluster.call(node, &request));
        }
    }

    /// One round of JoinGroup and SyncGroup. `None` if another is needed.
    fn rebalance(
        &mut self,
        cluster: &mut Cluster,
        node: NodeId,
    ) -> Result<Option<Bytes>, ClientError> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR.into())
            .with_metadata(assignment::encode_subscription(&self.topic));
        let request = JoinGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_member_id(self.id.clone())
            .with_protocol_type(PROTOCOL_TYPE.into())
            .with_protocols(vec![protocol]);
        let Some(joined) = call_and_wait(cluster, node, &request)? else { return Ok(None) };
        match ResponseError::try_from_code(joined.error_code) {
            None | Some(ResponseError::MemberIdRequired) => self.id = joined.member_id,
            Some(ResponseError::UnknownMemberId) if !self.id.is_empty() => {
                self.id = StrBytes::default()
            }
            Some(ResponseError::RebalanceInProgress) => {}
            Some(_) => check(joined.error_code, &self.group)?,
        }
        if joined.error_code != 0 {
            return Ok(None);
        }
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(group_id(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_protocol_type(Some(PROTOCOL_TYPE.into()))
            .with_protocol_name(Some(ASSIGNOR.into()))
            .with_assignments(self.share_out(cluster, joined.members)?);
        let Some(synced) = call_and_wait(cluster, node, &request)? else { return Ok(None) };
        check(synced.error_code, &self.group).or_else(unless_rebalance)?;
        Ok((synced.error_code == 0).then_some(synced.assignment))
    }

    /// Assigns every topic that any member reads. Only the leader is told of any members.
    fn share_out(
        &mut self,
        cluster: &mut Cluster,
        mut members: Vec<JoinGroupResponseMember>,
    ) -> Result<Vec<SyncGroupRequestAssignment>, ClientError> {
        // Java's order, in which a static member keeps its place when its id changes.
        members.sort_by_cached_key(|it| {
            (it.group_instance_id.is_none(), it.group_instance_id.clone(), it.member_id.clone())
        });
        let subscriptions: Vec<_> = (members.iter())
            .map(|member| assignment::decode_subscription(&member.metadata).unwrap_or_default())
            .collect();
        self.shared_out = subscriptions.iter().flatten().map(|topic| (topic.clone(), 0)).collect();
        self.shared_out = self.count_partitions(cluster)?;
        let shares = assignment::assign_ranges(&subscriptions, &self.shared_out);
        let entries = members.into_iter().zip(shares).map(|(member, share)| {
            let entry = SyncGroupRequestAssignment::default().with_member_id(member.member_id);
            entry.with_assignment(assignment::encode_assignment(&share))
        });
        Ok(entries.collect())
    }

    /// On the classic protocol it is the leader, not the broker, that notices new partitions.
    fn topics_have_changed(&mut self, cluster: &mut Cluster) -> Result<bool, ClientError> {
        let is_due = self.counted_at.elapsed() >= RECOUNT_EVERY;
        Ok(is_due && self.count_partitions(cluster)? != self.shared_out)
    }

    fn count_partitions(
        &mut self,
        cluster: &mut Cluster,
    ) -> Result<BTreeMap<String, i32>, ClientError> {
        self.counted_at = Instant::now();
        let count = |name: &String| {
            cluster.with_retries(|cluster| match cluster.topic(name) {
                Ok(topic) => Ok((name.clone(), topic.partitions().end)),
                // Another member may ask for a topic that is missing, forbidden or misnamed.
                Err(error) if error.refusal().is_some() => Ok((name.clone(), 0)),
                Err(error) => Err(error),
            })
        };
        self.shared_out.keys().map(count).collect()
    }
}

fn unless_rebalance(error: ClientError) -> Result<(), ClientError> {
    if error.is_rebalance() { Ok(()) } else { Err(error) }
}

/// Makes a request that the broker holds until the other members are ready, which may take far
/// longer than the cluster's time-out. `None` if the wait was given up.
fn call_and_wait<R: Request>(
    cluster: &mut Cluster,
    node: NodeId,
    request: &R,
) -> Result<Option<R::Response>, ClientError> {
    let ticket = cluster.on(node, |connection| connection.send(request))?;
    let sent_at = Instant::now();
    while !cluster.on(node, |connection| Ok(connection.is_readable(INTERRUPT_CHECK_MS)))? {
        if cluster.is_interrupted() || sent_at.elapsed() > LONGEST_REBALANCE {
            cluster.hang_up(node);
            return Ok(None);
        }
    }
    cluster.on(node, |connection| connection.receive(ticket)).map(Some)
}
