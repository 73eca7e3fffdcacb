//! The flight recorder follows a request through the stages in which it really waits.

use std::time::Duration;

use crate::base::limits::Limits;
use crate::simulation::broker::tiny_limits;
use crate::simulation::client::{Client, produce_request, produced};
use crate::simulation::site::Site;
use crate::trace::{Cause, Spike, Stage, spikes};

const STALL: Duration = Duration::from_millis(300);

fn found(site: &mut Site) -> Vec<Spike> {
    spikes(&[site.broker.trace()], None, 9).0
}

#[test]
fn a_stalled_disk_shows_in_the_commit_of_one_request_and_in_the_pacing_of_the_next() {
    for (topic, has_durable_writes) in [("0", false), ("1", false), ("0", true)] {
        let mut site = Site::new(2, Limits { has_durable_writes, ..tiny_limits() });
        let commit = if has_durable_writes { Stage::Sync } else { Stage::Write };
        let [first, second]: [Client; 2] = ["first", "second"].map(|it| site.connect(it));
        let request = produce_request(topic, 0, -1, &[vec![7; 100]], None);
        for client in [&first, &second] {
            produced(&site.call(client, &request)).unwrap();
        }
        assert_eq!(found(&mut site), []);

        site.world.state().disk_is_busy = true;
        for client in [&first, &second] {
            client.send(&request);
            site.pass(STALL);
        }
        site.world.state().disk_is_busy = false;
        site.pass(STALL);
        let trace = site.broker.trace();
        let time_of = |id: &str, stage| {
            let request =
                trace.events.iter().filter_map(|it| it.request()).find(|it| &*it.client.id == id);
            request.unwrap().time_in(stage) / 100_000
        };
        assert_eq!([time_of("first", commit), time_of("second", Stage::Pacing)], [6, 3]);
        let [spike] = &found(&mut site)[..] else { panic!("{trace:?}") };
        assert_eq!((spike.cause, spike.requests), (Cause::SlowSync, 2));
        assert!(spike.worst_us.abs_diff(spike.path_us.values().sum()) < 20, "{spike:?}");
    }
}
