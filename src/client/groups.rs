//! Administers consumer groups: lists, descriptions and deletion.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, GroupId,
    ListGroupsRequest, ShareGroupDescribeRequest,
};
use kafka_protocol::protocol::StrBytes;
use serde::Serialize;

use super::assignment::{Assignment, PROTOCOL_TYPE, decode_assignment};
use super::error::only;
use super::topic::NodeId;
use super::{ClientError, Cluster};

const CLASSIC: &str = "classic";
const SHARE: &str = "share";

#[derive(Serialize)]
pub struct GroupSummary {
    pub group: String,
    /// `classic`, `consumer` for the protocol of KIP-848, or `share`. Kafka has further kinds.
    pub protocol: String,
    /// `None` in a list from a broker older than Kafka 2.6.
    pub state: Option<String>,
}

#[derive(Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub summary: GroupSummary,
    pub assignor: Option<String>,
    /// In order of id.
    pub members: Vec<GroupMember>,
}

#[derive(Serialize)]
pub struct GroupMember {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// Empty if the member is not a consumer.
    pub assignment: Assignment,
}

impl Group {
    pub fn is_queue(&self) -> bool {
        self.summary.protocol == SHARE
    }
}

impl Cluster {
    /// Every broker's groups, in order of name.
    pub fn groups(&mut self) -> Result<Vec<GroupSummary>, ClientError> {
        // The groups of a broker that has died are another's by the time that it is no longer listed.
        let listed = self.with_retries(|cluster| {
            let mut listed = Vec::new();
            for node in cluster.brokers()? {
                let reply = cluster.call(node, &ListGroupsRequest::default())?;
                ClientError::check(reply.error_code, None, || "the list of groups".to_owned())?;
                listed.extend(reply.groups);
            }
            Ok(listed)
        })?;
        let mut groups = Vec::from_iter(listed.into_iter().map(|group| GroupSummary {
            group: group.group_id.to_string(),
            protocol: given(&group.group_type).map_or(CLASSIC.into(), |it| it.to_lowercase()),
            state: given(&group.group_state),
        }));
        groups.sort_by(|a, b| a.group.cmp(&b.group));
        groups.dedup_by(|a, b| a.group == b.group);
        Ok(groups)
    }

    /// Describes a group of any of those protocols. A missing one is refused with `GroupIdNotFound`.
    pub fn group(&mut self, name: &str) -> Result<Group, ClientError> {
        let mut group = self.coordinated(name, |cluster, node| {
            if let Some(group) = cluster.describe_consumer_group(node, name)? {
                return Ok(group);
            }
            match cluster.describe_share_group(node, name)? {
                Some(group) => Ok(group),
                None => cluster.describe_classic_group(node, name),
            }
        })?;
        group.members.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(group)
    }

    pub fn delete_group(&mut self, name: &str) -> Result<(), ClientError> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(name)]);
        self.coordinated(name, |cluster, node| {
            check(only(cluster.call(node, &request)?.results, subject(name))?.error_code, name)
        })
    }

    /// `None` unless the broker has a group of that name on the protocol of KIP-848.
    fn describe_consumer_group(
        &mut self,
        node: NodeId,
        name: &str,
    ) -> Result<Option<Group>, ClientError> {
        if !self.on(node, |c| Ok(c.version::<ConsumerGroupDescribeRequest>().is_ok()))? {
            return Ok(None);
        }
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(name)]);
        let group = only(self.call(node, &request)?.groups, subject(name))?;
        if !is_found(group.error_code, name)? {
            return Ok(None);
        }
        let members = group.members.into_iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.as_ref().and_then(given),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: (member.assignment.topic_partitions.into_iter())
                .map(|mut topic| {
                    topic.partitions.sort_unstable();
                    (topic.topic_name.to_string(), topic.partitions)
                })
                .collect(),
        });
        let state = given(&group.group_state);
        Ok(Some(Group {
            summary: GroupSummary { group: name.into(), protocol: "consumer".into(), state },
            assignor: given(&group.assignor_name),
            members: members.collect(),
        }))
    }

    /// `None` unless the broker has a share group of that name.
    fn describe_share_group(
        &mut self,
        node: NodeId,
        name: &str,
    ) -> Result<Option<Group>, ClientError> {
        if !self.on(node, |c| Ok(c.version::<ShareGroupDescribeRequest>().is_ok()))? {
            return Ok(None);
        }
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![group_id(name)]);
        let group = only(self.call(node, &request)?.groups, subject(name))?;
        if !is_found(group.error_code, name)? {
            return Ok(None);
        }
        let members = group.members.into_iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: None,
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: member
                .assignment
                .topic_partitions
                .into_iter()
                .map(|it| (it.topic_name.to_string(), it.partitions))
                .collect(),
        });
        let state = given(&group.group_state);
        Ok(Some(Group {
            summary: GroupSummary { group: name.into(), protocol: SHARE.into(), state },
            assignor: given(&group.assignor_name),
            members: members.collect(),
        }))
    }

    fn describe_classic_group(&mut self, node: NodeId, name: &str) -> Result<Group, ClientError> {
        let request = DescribeGroupsRequest::default().with_groups(vec![group_id(name)]);
        let group = only(self.call(node, &request)?.groups, subject(name))?;
        check(group.error_code, name)?;
        // How a group is said to be missing before version 6.
        if group.group_state.as_str() == "Dead" {
            check(ResponseError::GroupIdNotFound.code(), name)?;
        }
        let has_consumers = group.protocol_type.as_str() == PROTOCOL_TYPE;
        let members = group.members.into_iter().map(|member| GroupMember {
            id: member.member_id.to_string(),
            instance_id: member.group_instance_id.as_ref().and_then(given),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assignment: (decode_assignment(&member.member_assignment))
                .filter(|_| has_consumers)
                .unwrap_or_default(),
        });
        let state = given(&group.group_state);
        Ok(Group {
            summary: GroupSummary { group: name.into(), protocol: CLASSIC.into(), state },
            assignor: given(&group.protocol_data),
            members: members.collect(),
        })
    }
}

fn is_found(code: i16, group: &str) -> Result<bool, ClientError> {
    match ResponseError::try_from_code(code) {
        Some(ResponseError::GroupIdNotFound | ResponseError::UnsupportedVersion) => Ok(false),
        _ => check(code, group).map(|()| true),
    }
}

pub(super) fn group_id(name: &str) -> GroupId {
    GroupId(name.to_owned().into())
}

pub(super) fn check(code: i16, group: &str) -> Result<(), ClientError> {
    ClientError::check(code, None, subject(group))
}

fn subject(group: &str) -> impl FnOnce() -> String {
    move || format!("group {group}")
}

fn given(text: &StrBytes) -> Option<String> {
    (!text.is_empty()).then(|| text.to_string())
}
