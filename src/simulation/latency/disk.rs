//! Small commits go before bulk ones, and both make progress.

use std::cell::Cell;
use std::rc::Rc;

use super::{Producer, Rhythm, ms, run, us};
use crate::base::limits::Limits;
use crate::base::units::{KIB, MIB};
use crate::io::sim::Device;
use crate::simulation::broker::{Broker, new_world};
use crate::simulation::client::{Client, start};

#[test]
fn a_light_producer_stays_quick_beside_bulk_ones_which_keep_their_rate() {
    for (shards, round_trip, most) in [(1, ms(0), ms(6)), (2, ms(0), ms(6)), (1, ms(3), ms(40))] {
        let world = new_world(1);
        let limits = Limits { shards, ..Limits::new(128 * MIB, 64) };
        let mut broker = Broker::start(&world, shards, limits).unwrap();
        for topic in ["light", "bulk"] {
            assert_eq!(Client::connect(&world).create(&mut broker, topic, 1, &[]), Some(0));
        }
        // It takes 20 ms for all that the bulk producers have in flight.
        world.state().device =
            Some(Device { per_op: us(20), per_kib: us(8), round_trip, ..Device::default() });
        assert_eq!(Client::connect(&world).produce(&mut broker, "light", b"first"), Ok(0));
        let bulk = || Producer::new(&world, "bulk", 128 * KIB, Rhythm::Depth(5));
        let mut producers = Vec::from_iter(std::iter::repeat_with(bulk).take(4));
        let batches = |producers: &[Producer]| {
            producers[..4].iter().map(|it| it.latencies.len()).sum::<usize>()
        };
        run(&mut broker, &mut producers, ms(300));
        let alone = batches(&producers);
        producers.push(Producer::new(&world, "light", 100, Rhythm::Every(ms(1))));
        run(&mut broker, &mut producers, ms(300));
        run(&mut broker, &mut producers, ms(300));
        let (beside, p99) = (batches(&producers), producers[4].percentile(99));
        assert!(p99 < most, "{shards} shard(s), {round_trip:?}: {p99:?}");
        assert!(
            beside * 100 >= alone * 85,
            "{shards} shard(s), {round_trip:?}: {beside} of {alone}"
        );
    }
}

#[test]
fn idle_logs_are_checkpointed_beside_a_producer_without_syncing_the_whole_file_system() {
    let (world, mut broker, client) = start(Limits::new(256 * MIB, 4096), 201);
    (1..=200).for_each(|it| assert_eq!(client.produce(&mut broker, &it.to_string(), b"x"), Ok(0)));
    let asked = Rc::new(Cell::new(0));
    let count = Rc::clone(&asked);
    world.state().disk.skipped_syncs = Some(Box::new(move |kind, _| {
        count.update(|it| it + u32::from(kind == "file system"));
        false
    }));
    run(&mut broker, &mut [Producer::new(&world, "0", 10, Rhythm::Every(ms(20)))], ms(65_000));
    let files = world.state().disk.files();
    let segments = files.iter().filter(|it| it.extension().is_some_and(|it| it == "segment"));
    assert_eq!((segments.count(), asked.get()), (201, 0));
}
