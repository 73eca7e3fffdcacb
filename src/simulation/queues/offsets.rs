//! Where a group starts, and how an operator changes that.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic;
use kafka_protocol::messages::*;

use super::{GROUP, TOPIC, Worker, configure, counted, lag, send, site};
use crate::simulation::client::{name, produce_request, produced};
use crate::simulation::share::{self, ACCEPT};
use crate::simulation::site::{Site, seconds};

fn leave(site: &mut Site, member: u64) {
    assert_eq!(
        site.operate(&share::join_request(GROUP, member, TOPIC).with_member_epoch(-1)).error_code,
        0
    );
}

#[test]
fn a_group_starts_where_its_setting_says_and_stays_there_after_a_power_cut() {
    for (reset, first) in [("earliest", 0), ("by_duration:PT1M", 1), ("latest", 2)] {
        let mut site = site(&[], &[]);
        configure(&mut site, &[("share.auto.offset.reset", reset)]);
        for _ in 0..2 {
            site.pass(seconds(100));
            send(&mut site, [None]);
        }
        Worker::join(&mut site, 1).take(&mut site, 9);
        send(&mut site, [None]);
        let mut site = site.cut_power();
        assert_eq!(
            Worker::join(&mut site, 2).take(&mut site, 9),
            Vec::from_iter((first..3).map(|it| (it, 1))),
            "{reset}"
        );
    }
}

#[test]
fn a_partition_that_is_added_later_is_read_from_its_start() {
    let mut site = site(&[], &[]);
    configure(&mut site, &[("share.auto.offset.reset", "latest")]);
    let mut worker = Worker::join(&mut site, 1);
    assert_eq!(worker.take(&mut site, 1), []);
    let grown = CreatePartitionsTopic::default()
        .with_name(name(TOPIC))
        .with_count(2)
        .with_assignments(None);
    assert_eq!(
        site.operate(&CreatePartitionsRequest::default().with_topics(vec![grown])).results[0]
            .error_code,
        0
    );
    assert_eq!(produced(&site.operate(&produce_request(TOPIC, 1, -1, &[vec![1]], None))), Ok(0));
    let response = site.call(
        &worker.client,
        &worker.session.fetch(1, &[], 9).with_min_bytes(1).with_max_wait_ms(500),
    );
    assert_eq!(Vec::from_iter(share::partitions(response).flat_map(|it| counted(&it))), [(0, 1)]);
}

#[test]
fn only_an_empty_group_is_reset_or_deleted_and_it_then_forgets_its_progress() {
    let id = || GroupId(GROUP.into());
    let alter = |site: &mut Site| {
        let partition = AlterShareGroupOffsetsRequestPartition::default().with_start_offset(1);
        let topic = AlterShareGroupOffsetsRequestTopic::default()
            .with_topic_name(name(TOPIC))
            .with_partitions(vec![partition]);
        site.operate(
            &AlterShareGroupOffsetsRequest::default().with_group_id(id()).with_topics(vec![topic]),
        )
        .error_code
    };
    let delete_offsets = |site: &mut Site| {
        let topic = DeleteShareGroupOffsetsRequestTopic::default().with_topic_name(name(TOPIC));
        site.operate(
            &DeleteShareGroupOffsetsRequest::default().with_group_id(id()).with_topics(vec![topic]),
        )
        .error_code
    };
    let delete = |site: &mut Site| {
        site.operate(&DeleteGroupsRequest::default().with_groups_names(vec![id()])).results[0]
            .error_code
    };
    type Change<'a> = &'a dyn Fn(&mut Site) -> i16;
    let changes: [(Change, _); 3] = [(&alter, 1), (&delete_offsets, 0), (&delete, 0)];
    for (change, first) in changes {
        let mut site = site(&[], &[]);
        send(&mut site, [None; 2]);
        let mut worker = Worker::join(&mut site, 1);
        assert_eq!(worker.take(&mut site, 9).len(), 2);
        assert_eq!(worker.answer(&mut site, &[(0, ACCEPT), (1, ACCEPT)]), 0);
        assert_eq!(change(&mut site), Code::NonEmptyGroup.code());
        assert_eq!(lag(&mut site), Some(0));
        leave(&mut site, 1);
        assert_eq!(change(&mut site), 0);
        let mut site = site.cut_power();
        assert_eq!(
            Worker::join(&mut site, 2).take(&mut site, 9),
            Vec::from_iter((first..2).map(|it| (it, 1)))
        );
    }
}

#[test]
fn a_group_is_listed_and_described_with_its_members_and_after_them() {
    let state = |site: &mut Site| {
        let listed = site
            .operate(&ListGroupsRequest::default().with_types_filter(vec!["share".into()]))
            .groups;
        let request =
            ShareGroupDescribeRequest::default().with_group_ids(vec![GroupId(GROUP.into())]);
        let described =
            site.operator.call_as(&mut site.broker, &request, 1).unwrap().groups.remove(0);
        assert_eq!(
            Vec::from_iter(listed.iter().map(|it| (&**it.group_id, &it.group_state))),
            [(GROUP, &described.group_state)]
        );
        (described.group_state.to_string(), described.members.len())
    };
    let mut site = site(&[], &[("share.session.timeout.ms", "6000")]);
    Worker::join(&mut site, 1);
    assert_eq!(state(&mut site), ("Stable".into(), 1));
    site.pass(seconds(8));
    assert_eq!(state(&mut site), ("Empty".into(), 0));
    assert_eq!(state(&mut site.cut_power()), ("Empty".into(), 0));
}
