//! Neither an older copy of a data directory nor a broker that has been replaced harms the bucket.

use std::io::ErrorKind;
use std::time::Duration;

use super::*;
use crate::format::layout::CLAIMS;
use crate::shard::simulation::at_every_step;
use crate::simulation::broker::{Broker, beside, copy_of, layout, restore};
use crate::simulation::client::Client;

/// Starts `world` on the bucket of `other`, and stops it after a minute.
fn run_on_bucket_of(other: &World, world: &World) -> Result<(), String> {
    let bucket = other.state().bucket.clone();
    world.state().bucket = bucket;
    world.crash(Crash::Kill);
    let mut broker = Broker::start(world, 1, tiny_limits()).map_err(|it| it.to_string())?;
    assert!(broker.idle(Duration::from_secs(60)));
    Ok(())
}

fn forget_claims(world: &World) {
    world.state().disk.delete(&layout().root().join(CLAIMS));
}

/// What a broker does after its directory has been copied.
const SEQUELS: [fn(&mut Ledger); 4] = [
    |ledger| _ = ledger.fill(0, 5, 1000),
    |ledger| {
        ledger.stop();
        ledger.fill(0, 100, 1000);
    },
    |ledger| _ = ledger.trim(0, 90),
    |ledger| {
        let Ledger { client, broker, .. } = ledger;
        client.create(broker, "later", 1, &[NOTHING_LOCAL]);
        client.produce(broker, "later", b"only in the bucket").unwrap();
    },
];

#[test]
fn a_directory_that_is_behind_its_bucket_is_refused_however_often_it_is_started() {
    for (sequel, has_claims) in SEQUELS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut ledger = remote();
        let stale = copy_of(&ledger.world);
        if !has_claims {
            forget_claims(&stale);
        }
        sequel(&mut ledger);
        ledger.idle(30);
        for _ in 0..3 {
            stale.state().disk.history.clear();
            let refusal = run_on_bucket_of(&ledger.world, &stale).unwrap_err();
            assert!(refusal.contains("is behind the bucket") && refusal.contains("--restore"));
            assert!(stale.state().bucket.objects == ledger.world.state().bucket.objects);
            let history = &stale.state().disk.history;
            assert!(history.iter().all(|(verb, _)| !["write", "remove"].contains(verb)));
        }
    }
}

#[test]
fn a_stale_directory_that_starts_during_an_outage_changes_nothing_afterwards() {
    for (sequel, has_claims) in SEQUELS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let mut ledger = remote();
        let stale = copy_of(&ledger.world);
        if !has_claims {
            forget_claims(&stale);
        }
        sequel(&mut ledger);
        ledger.idle(30);
        let bucket = ledger.world.state().bucket.clone();
        stale.state().bucket = bucket.clone();
        stale.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
        let (mut broker, client) =
            (Broker::start(&stale, 1, tiny_limits()).unwrap(), Client::connect(&stale));
        for _ in 0..200 {
            client.produce(&mut broker, TOPIC, &[0; 1000]).unwrap();
        }
        stale.state().bucket.health = Health::Good;
        assert!(broker.idle(Duration::from_secs(200)));

        assert!(stale.state().bucket.objects == bucket.objects);
        assert!(run_on_bucket_of(&ledger.world, &stale).unwrap_err().contains("is behind"));
    }
}

#[test]
fn a_directory_without_claims_that_starts_during_an_outage_uploads_afterwards() {
    let mut ledger = remote();
    forget_claims(&ledger.world);
    ledger.world.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
    ledger.restart(Crash::PowerCut);
    ledger.fill(0, 100, 1000);
    ledger.world.state().bucket.health = Health::Good;
    ledger.idle(90);
    assert_eq!(ledger.seek(0, EARLIEST_LOCAL), 200);
}

#[test]
fn a_log_whose_inventory_cannot_be_replaced_holds_up_no_other() {
    let mut ledger = remote();
    let key = objects(&ledger, "manifest").remove(0);
    let make_newer = |bytes: &mut Vec<u8>| (bytes[4], bytes[12]) = (9, !bytes[12]);
    make_newer(ledger.world.state().bucket.objects.get_mut(&key).unwrap());
    ledger.restart(Crash::Kill);
    ledger.idle(200);
    let before = objects(&ledger, ".object").len();
    let Ledger { client, broker, .. } = &mut ledger;
    client.create(broker, "other", 1, &[SMALL_SEGMENTS]);
    (0..200).for_each(|_| _ = client.produce(broker, "other", &[0; 1000]));
    ledger.idle(130);
    assert!(objects(&ledger, ".object").len() >= before + 6);
}

#[test]
fn a_copy_from_any_moment_starts_on_the_bucket_of_that_moment_or_is_refused_without_harm() {
    let attempt = |step: u64| {
        let mut ledger = tiered(2, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
        (0..4).for_each(|turn| _ = ledger.fill(turn % 2, 3, 7000));
        let (until, timeout) = {
            let state = ledger.world.state();
            (state.disk_steps + 3 * step, state.now + Duration::from_secs(20))
        };
        let is_late = |world: &World| world.state().now >= timeout;
        assert!(
            ledger
                .broker
                .run_until(|it| is_late(&it.world) || it.world.state().disk_steps >= until)
        );
        let (was_over, copies) = (is_late(&ledger.world), [(); 2].map(|()| copy_of(&ledger.world)));
        if step.is_multiple_of(2) {
            copies.iter().for_each(forget_claims);
        }
        run_on_bucket_of(&ledger.world, &copies[0])?;
        ledger.idle(20);
        let started = run_on_bucket_of(&ledger.world, &copies[1]);
        let world = beside(&copies[1]);
        restore(&world).unwrap();
        assert_eq!(ledger.move_to(world), [6, 6], "{started:?}");
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 30);
}

#[test]
fn a_broker_that_is_replaced_at_any_step_harms_nothing_of_its_successors() {
    let attempt = |step: u64| {
        let mut ledger = tiered(1, &[SMALL_SEGMENTS, NOTHING_LOCAL]);
        ledger.fill(0, 10, 7000);
        ledger.idle(15);
        // Now it has both an upload and a deletion to make.
        ledger.fill(0, 6, 7000);
        ledger.trim(0, 6);
        let (old, requests) = (ledger.world.clone(), ledger.world.state().bucket.requests + step);
        let timeout = old.state().now + Duration::from_secs(20);
        let is_late = |world: &World| world.state().now >= timeout;
        assert!(
            ledger.broker.run_until(|_| is_late(&old) || old.state().bucket.requests >= requests)
        );
        let was_over = is_late(&old);

        // It stands still while its successor restores, uploads and comes to rest.
        let world = beside(&old);
        restore(&world).unwrap();
        let idle = Broker::start(&new_world(3), 1, tiny_limits()).unwrap();
        let mut replaced = std::mem::replace(&mut ledger.broker, idle);
        ledger.move_to(world);
        ledger.fill(0, 10, 7000);
        ledger.idle(20);
        old.state().bucket = ledger.world.state().bucket.clone();
        assert!(replaced.idle(Duration::from_secs(100)));
        ledger.world.state().bucket = old.state().bucket.clone();

        ledger.restart(Crash::Kill);
        ledger.check();
        let (end, world) = (ledger.span(0).1, beside(&ledger.world));
        restore(&world).unwrap();
        assert_eq!(ledger.move_to(world), [end]);
        ledger.check();
        Ok(was_over)
    };
    assert!(at_every_step(attempt).unwrap() > 20);
}

#[test]
fn objects_that_no_record_says_have_ended_are_left_alone() {
    let mut ledger = remote();
    let first = objects(&ledger, ".object").remove(0);
    let log = &first[..first.rfind('/').unwrap()];
    let foreign = [
        format!("{log}/0000000099.object"),
        format!("{log}/0000000000-99.object"),
        format!("logs/{}/0000000000-1.object", uuid::Uuid::from_u128(7)),
    ];
    ledger.world.state().bucket.objects.extend(foreign.clone().map(|key| (key, vec![1])));
    ledger.restart(Crash::Kill);
    ledger.set("retention.ms", "1000");
    ledger.idle(30);
    assert_eq!(BTreeSet::from_iter(objects(&ledger, ".object")), foreign.into());
}

#[test]
fn a_topic_that_is_deleted_while_the_bucket_is_out_of_reach_loses_its_objects_later() {
    for is_given in [true, false] {
        let mut ledger = remote();
        ledger.world.state().bucket.is_given = is_given;
        ledger.world.state().bucket.health = Health::Failing(ErrorKind::TimedOut);
        ledger.restart(Crash::Kill);
        ledger.client.send_delete(TOPIC);
        ledger.client.reply::<DeleteTopicsRequest>(&mut ledger.broker).unwrap();
        ledger.stop();
        ledger.stop();
        ledger.world.state().bucket.is_given = true;
        ledger.world.state().bucket.health = Health::Good;
        ledger.restart(Crash::PowerCut);
        ledger.idle(20);
        ledger.idle(700);
        assert_eq!(objects(&ledger, ""), EMPTY_BUCKET);
    }
}

#[test]
fn a_start_that_has_nothing_to_change_writes_only_the_owner_and_an_idle_broker_nothing() {
    let mut ledger = remote();
    let rest = |ledger: &Ledger| {
        let mut objects = ledger.world.state().bucket.objects.clone();
        (objects.remove("owner"), objects)
    };
    let (_, before) = rest(&ledger);
    ledger.stop();
    let (owner, _) = rest(&ledger);
    (0..8).for_each(|_| _ = ledger.idle(500));
    assert!(rest(&ledger) == (owner, before));
}
