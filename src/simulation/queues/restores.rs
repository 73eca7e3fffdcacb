//! What a queue is after a restore from the bucket.

use super::*;
use crate::format::backup::BACKUP_KEY;
use crate::simulation::broker::{beside, new_world, restore};
use crate::simulation::share::ACCEPT;
use crate::simulation::site::seconds;
use crate::simulation::tier::with_bucket;

#[test]
fn a_restore_point_keeps_its_queues_although_the_log_has_since_let_go_of_that_state() {
    let mut site = Site::on(with_bucket(new_world(1)), 2, tiny_limits());
    let settings = [("segment.ms", "1000"), ("local.retention.ms", "0")];
    assert_eq!(site.operator.create(&mut site.broker, TOPIC, 1, &settings), Some(0));
    configure(&mut site, &[("share.auto.offset.reset", "earliest")]);
    let work_off = |site: &mut Site, member, count: i64| {
        let mut worker = Worker::join(site, member);
        for _ in 0..count {
            let [(offset, _)] = worker.take(site, 1)[..] else { panic!("the queue is empty") };
            assert_eq!(worker.answer(site, &[(offset, ACCEPT)]), 0);
        }
    };
    send(&mut site, [None; 100]);
    work_off(&mut site, 0, 3);
    site.pass(seconds(60));
    let mut backup = site.world.state().bucket.objects.clone();
    backup.retain(|key, _| key.starts_with(BACKUP_KEY));

    work_off(&mut site, 1, 90);
    site.pass(seconds(600));
    // As if only the uploads of segments had gone on.
    let world = beside(&site.world);
    world.state().bucket.objects.extend(backup);
    restore(&world).unwrap();
    let mut site = Site::on(world, 2, tiny_limits());
    assert_eq!(Worker::join(&mut site, 2).take(&mut site, 2), [(3, 1), (4, 1)]);
}
