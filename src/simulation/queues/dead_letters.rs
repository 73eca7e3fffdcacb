//! Where failed messages go, and who may send them there.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, delete_acls_request};

use super::{GROUP, TOPIC, Worker, configure, lag, send, site};
use crate::simulation::share::{self, REJECT};
use crate::simulation::site::{Site, seconds};

const NAMED: (&str, &str) = ("errors.deadletterqueue.topic.name", "dlq.t");
const TAKES: (&str, &str) = ("errors.deadletterqueue.group.enable", "true");

fn create(site: &mut Site, settings: &[(&'static str, &'static str)]) {
    assert_eq!(site.operator.create(&mut site.broker, NAMED.1, 1, settings), Some(0));
}

fn reject_one(site: &mut Site, mut worker: Worker) {
    send(site, [None]);
    let [(offset, 1)] = worker.take(site, 1)[..] else { panic!("it does not come") };
    assert_eq!(worker.answer(site, &[(offset, REJECT)]), 0);
}

/// The group's lag and the number of dead letters, after a while.
fn outcome(site: &mut Site) -> (Option<i64>, usize) {
    site.pass(seconds(20));
    (lag(site), site.operator.read_all(&mut site.broker, NAMED.1, 0).unwrap().records.len())
}

#[test]
fn a_failed_message_waits_for_a_topic_that_takes_it_through_power_cuts_and_retention() {
    let mut site = site(&[("retention.ms", "5000"), ("segment.ms", "1000")], &[NAMED]);
    let worker = Worker::join(&mut site, 1);
    reject_one(&mut site, worker);
    site.pass(seconds(200));
    let mut site = site.cut_power();
    create(&mut site, &[]);
    assert_eq!(outcome(&mut site), (Some(1), 0));
    assert_eq!(Worker::join(&mut site, 2).take(&mut site, 1), []);
    site.delete_topic(NAMED.1);
    create(&mut site, &[TAKES]);
    assert_eq!(outcome(&mut site), (Some(0), 1));
}

#[test]
fn a_failed_message_is_dropped_once_the_group_has_no_dead_letter_topic() {
    let mut site = site(&[], &[NAMED]);
    let worker = Worker::join(&mut site, 1);
    reject_one(&mut site, worker);
    configure(&mut site, &[(NAMED.0, "")]);
    create(&mut site, &[TAKES]);
    assert_eq!(outcome(&mut site), (Some(0), 0));
}

#[test]
fn dead_letters_are_read_and_written_with_the_rights_of_whoever_has_named_their_topic() {
    const READ: i8 = 3;
    const WRITE: i8 = 4;
    const ALTER_CONFIGS: i8 = 11;
    let allow = |site: &mut Site, kind, name: &'static str, operation| {
        let acl = AclCreation::default()
            .with_resource_type(kind)
            .with_resource_name(name.into())
            .with_resource_pattern_type(3)
            .with_principal("User:ann".into())
            .with_host("*".into())
            .with_operation(operation)
            .with_permission_type(3);
        assert_eq!(
            site.operate(&CreateAclsRequest::default().with_creations(vec![acl])).results[0]
                .error_code,
            0
        );
    };
    let mut site = site(&[], &[]);
    create(&mut site, &[TAKES]);
    let (worker, ann) =
        (Worker::join_on(site.log_in("operator"), &mut site, 1), site.log_in("ann"));
    allow(&mut site, 3, GROUP, ALTER_CONFIGS);
    let name = |site: &mut Site| {
        site.call(&ann, &share::configure_request(GROUP, &[NAMED])).responses[0].error_code
    };
    assert_eq!(name(&mut site), Code::TopicAuthorizationFailed.code());
    allow(&mut site, 2, NAMED.1, WRITE);
    assert_eq!(name(&mut site), 0);
    reject_one(&mut site, worker);
    assert_eq!(outcome(&mut site), (Some(1), 0));

    let any = delete_acls_request::DeleteAclsFilter::default()
        .with_resource_type_filter(2)
        .with_pattern_type_filter(1)
        .with_operation(1)
        .with_permission_type(1);
    let any =
        any.with_resource_name_filter(None).with_principal_filter(None).with_host_filter(None);
    site.operate(&DeleteAclsRequest::default().with_filters(vec![any]));
    allow(&mut site, 2, TOPIC, READ);
    assert_eq!(outcome(&mut site), (Some(1), 0));
    allow(&mut site, 2, NAMED.1, WRITE);
    assert_eq!(outcome(&mut site), (Some(0), 1));
}
