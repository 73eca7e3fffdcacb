//! A directory and a bucket of format 1 go on in the current format, and lose nothing on the way.

use std::time::Duration;

use kafka_protocol::messages::IncrementalAlterConfigsRequest;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};

use super::fixture::{describe_topics, image};
use super::{Image, findings, start};
use crate::check::Mode;
use crate::io::sim::{Crash, World};
use crate::shard::simulation::at_every_step;
use crate::simulation::broker::{Broker, beside, restore, tiny_limits};
use crate::simulation::transactions::Harness;

const YEAR_MS: i64 = 365 * 86_400_000;

/// Those of the fixture whose records time alone does not change.
fn describe(world: &World) -> String {
    let mut text = String::new();
    let is_steady = |name: &str| ["plain", "many", "remote", "mirrored"].contains(&name);
    describe_topics(world, is_steady, &mut text).unwrap();
    text
}

fn count(harness: &mut Harness, topic: &str) -> usize {
    let start = harness.client.fetch(&mut harness.broker, topic, 0, 0).unwrap();
    if start.error == 0 { harness.consume(topic, 0, &[].into()).records.len() } else { 0 }
}

#[test]
fn a_power_cut_at_any_step_of_the_first_start_loses_nothing() {
    let image = image(1);
    let expected = describe(&image.load(1));
    let attempt = |step: u64| {
        let world = image.load(step);
        let stop_at = world.state().disk_steps + step;
        world.state().stop_at = Some(stop_at);
        let was_over = Broker::start(&world, 2, tiny_limits())
            .is_ok_and(|mut broker| broker.idle(Duration::from_secs(3)));
        world.crash(Crash::PowerCut);
        assert_eq!(describe(&world), expected);
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 400);
}

#[test]
fn old_batches_are_as_old_as_the_upgrade_whatever_their_timestamps() {
    let (world, topics) = (image(1).load(1), ["plain", "remote", "mirrored"]);
    world.state().clock_skew_ms = YEAR_MS;
    let mut harness = start(&world).unwrap();
    let counts = topics.map(|topic| count(&mut harness, topic));
    assert!(!counts.contains(&0));
    let retention = AlterableConfig::default()
        .with_name("retention.ms".into())
        .with_value(Some("80000".into()));
    let resource = |topic: &'static str| {
        AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(topic.into())
            .with_configs(vec![retention.clone()])
    };
    harness.call(
        &IncrementalAlterConfigsRequest::default().with_resources(topics.map(resource).into()),
    );
    harness.wait(40);
    let mut harness = start(&world).unwrap();
    harness.wait(35);
    assert_eq!(topics.map(|topic| count(&mut harness, topic)), counts);
    harness.wait(20);
    assert_eq!(topics.map(|topic| count(&mut harness, topic)), [0; 3]);
    assert!(!world.state().bucket.objects.keys().any(|key| key.ends_with(".object")));
}

#[test]
fn old_and_new_objects_serve_one_partition_and_the_old_directory_is_then_refused() {
    let old = image(1);
    let world = old.load(1);
    let mut harness = start(&world).unwrap();
    let before = count(&mut harness, "remote");
    for number in 0..3_u32 {
        harness.client.produce(&mut harness.broker, "remote", &number.to_le_bytes()).unwrap();
    }
    harness.wait(30);
    assert!(harness.broker.stop());
    world.crash(Crash::Kill);
    assert_eq!(findings(&world, Mode::Check), []);

    let restored = beside(&world);
    restore(&restored).unwrap();
    for world in [&world, &restored] {
        assert_eq!(count(&mut start(world).unwrap(), "remote"), before + 3);
    }
    let stale = Image { objects: Image::of(&world).objects, ..old }.load(1);
    assert!(start(&stale).err().unwrap().to_string().contains("is behind the bucket"));
}
