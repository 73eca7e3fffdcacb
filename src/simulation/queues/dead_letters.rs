//! Where failed messages go.

use super::{Worker, configure, lag, send, site};
use crate::simulation::share::REJECT;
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
