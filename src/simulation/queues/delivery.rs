//! Locks, answers and sessions.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::share_acknowledge_request::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use kafka_protocol::messages::{ShareAcknowledgeRequest, ShareFetchRequest};

use super::{GROUP, TOPIC, Worker, configure, counted, lag, send, site};
use crate::simulation::client::commit_request;
use crate::simulation::share::{self, ACCEPT, REJECT, RELEASE, RENEW};
use crate::simulation::site::{ms, seconds};

#[test]
fn a_power_cut_keeps_every_answer_and_frees_what_was_held_even_in_an_async_topic() {
    for topic in [&[][..], &[("flush.mode", "async"), ("flush.ms", "60000")]] {
        let mut site = site(topic, &[]);
        send(&mut site, [None; 4]);
        let mut worker = Worker::join(&mut site, 1);
        assert_eq!(worker.take(&mut site, 9).len(), 4);
        assert_eq!(worker.answer(&mut site, &[(1, ACCEPT), (2, RELEASE), (3, REJECT)]), 0);
        let mut site = site.cut_power();
        assert_eq!(Worker::join(&mut site, 2).take(&mut site, 9), [(0, 1), (2, 2)]);
    }
}

#[test]
fn a_renewal_keeps_a_lock_unless_the_group_forbids_it() {
    let mut site = site(&[], &[("share.record.lock.duration.ms", "1000")]);
    send(&mut site, [None; 2]);
    let [mut slow, mut other] = [1, 2].map(|it| Worker::join(&mut site, it));
    assert_eq!(slow.take(&mut site, 2).len(), 2);
    for _ in 0..2 {
        site.pass(ms(700));
        assert_eq!(slow.answer(&mut site, &[(0, RENEW)]), 0);
    }
    assert_eq!(other.take(&mut site, 2), [(1, 2)]);
    let refused = Code::InvalidRecordState.code();
    assert_eq!(slow.answer(&mut site, &[(0, ACCEPT), (1, ACCEPT)]), refused);
    configure(&mut site, &[("share.renew.acknowledge.enable", "false")]);
    assert_eq!(slow.answer(&mut site, &[(0, RENEW)]), refused);
    assert_eq!(slow.answer(&mut site, &[(0, ACCEPT)]), 0);
}

#[test]
fn the_end_of_a_connection_frees_its_messages_for_a_worker_that_waits() {
    let mut site = site(&[], &[]);
    send(&mut site, [None]);
    let [mut gone, mut other] = [1, 2].map(|it| Worker::join(&mut site, it));
    assert_eq!(gone.take(&mut site, 1), [(0, 1)]);
    gone.client.close();
    assert_eq!(other.take_within(&mut site, 1, 500), [(0, 2)]);
}

#[test]
fn each_new_message_goes_to_one_of_the_workers_that_wait() {
    let mut site = site(&[], &[]);
    let mut workers = [1, 2, 3].map(|it| Worker::join(&mut site, it));
    for worker in &mut workers {
        let request = worker.request(1, 60_000);
        worker.client.send(&request);
    }
    site.pass(seconds(1));
    for offset in 0..3 {
        send(&mut site, [None]);
        site.pass(ms(50));
        let replies = workers
            .iter()
            .filter(|it| it.client.has_reply())
            .filter_map(|it| it.client.take_reply::<ShareFetchRequest>());
        assert_eq!(
            Vec::from_iter(replies.flat_map(share::partitions).flat_map(|it| counted(&it))),
            [(offset, 1)]
        );
    }
}

#[test]
fn a_fetch_takes_whole_batches_unless_its_limit_is_strict_and_none_beyond_the_groups_limit() {
    let mut site = site(&[], &[("share.partition.max.record.locks", "8")]);
    (0..3).for_each(|_| send(&mut site, [None; 4]));
    let mut worker = Worker::join(&mut site, 1);
    let whole = worker.request(1, 200).with_share_acquire_mode(0);
    assert_eq!(counted(&site.call(&worker.client, &whole).responses[0].partitions[0]).len(), 4);
    assert_eq!(worker.take(&mut site, 1), [(4, 1)]);
    assert_eq!(worker.take(&mut site, 99).len(), 3);
    assert_eq!(worker.take(&mut site, 99), []);
    assert_eq!(worker.answer(&mut site, &[(1, ACCEPT)]), 0);
    assert_eq!(worker.take(&mut site, 1), [(8, 1)]);
    assert_eq!(lag(&mut site), Some(11));
}

#[test]
fn a_request_outside_its_session_is_refused_at_both_versions() {
    for version in [1, 2] {
        let mut site = site(&[], &[]);
        send(&mut site, [None]);
        let mut worker = Worker::join(&mut site, 1);
        let open = worker.request(1, 200).with_share_acquire_mode(0);
        let batch = AcknowledgementBatch::default().with_acknowledge_types(vec![ACCEPT]);
        let partition = AcknowledgePartition::default().with_acknowledgement_batches(vec![batch]);
        let topic = AcknowledgeTopic::default()
            .with_topic_id(open.topics[0].topic_id)
            .with_partitions(vec![partition]);
        let accept = ShareAcknowledgeRequest::default()
            .with_group_id(open.group_id.clone())
            .with_member_id(open.member_id.clone())
            .with_topics(vec![topic]);
        let accept_in = |site: &mut _, epoch| {
            let request = accept.clone().with_share_session_epoch(epoch);
            Code::try_from_code(worker.client.call_as(site, &request, version).unwrap().error_code)
        };
        assert_eq!(accept_in(&mut site.broker, 1), Some(Code::ShareSessionNotFound));
        let opened = worker.client.call_as(&mut site.broker, &open, version).unwrap();
        assert_eq!(counted(&opened.responses[0].partitions[0]), [(0, 1)]);
        for epoch in [0, 2] {
            assert_eq!(accept_in(&mut site.broker, epoch), Some(Code::InvalidShareSessionEpoch));
        }
        assert_eq!(accept_in(&mut site.broker, -1), None);
        assert_eq!(accept_in(&mut site.broker, 1), Some(Code::ShareSessionNotFound));
        assert_eq!(lag(&mut site), Some(0));
    }
}

#[test]
fn a_fetch_that_waits_learns_that_its_topic_is_gone() {
    let mut site = site(&[], &[]);
    let mut worker = Worker::join(&mut site, 1);
    let request = worker.request(1, 60_000);
    worker.client.send(&request);
    site.pass(seconds(1));
    site.delete_topic(TOPIC);
    site.pass(seconds(1));
    let response = worker.client.take_reply::<ShareFetchRequest>().unwrap();
    assert_eq!(response.responses[0].partitions[0].error_code, Code::UnknownTopicId.code());
}

#[test]
fn a_name_belongs_to_one_kind_of_group() {
    let mut site = site(&[], &[]);
    let _member = Worker::join(&mut site, 1);
    let commit = |group| commit_request(group, TOPIC, 1, 0, 0);
    assert_eq!(
        site.operate(&commit(GROUP)).topics[0].partitions[0].error_code,
        Code::GroupIdNotFound.code()
    );
    assert_eq!(site.operate(&commit("other")).topics[0].partitions[0].error_code, 0);
    assert_eq!(
        site.operate(&share::join_request("other", 2, TOPIC)).error_code,
        Code::GroupIdNotFound.code()
    );
}

#[test]
fn a_quota_slows_a_worker_down() {
    let mut site = site(&[], &[]);
    (0..20).for_each(|_| send(&mut site, [None; 20]));
    site.set_quota(&[("client-id", Some("slow"))], "consumer_byte_rate", 4000.0);
    let (mut worker, began, mut taken) =
        (Worker::join_on(site.connect("slow"), &mut site, 1), site.now(), 0);
    while taken < 400 {
        taken += worker.take(&mut site, 500).len();
    }
    assert!(site.now() - began > seconds(7), "{:?}", site.now() - began);
}
