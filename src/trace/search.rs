//! Finds the spikes in the nodes' own traces.

use super::event::{Client, Event, Trace, What};
use super::explain::explain;
use super::path::Stage;
use super::spike::{Spike, Wait, threshold_us};

/// The latest `max` spikes that the nodes themselves have seen, the latest first, and how many others there are. The
/// traces are on one clock.
pub fn spikes(
    traces: &[Trace],
    given_threshold_us: Option<u64>,
    max: usize,
) -> (Vec<Spike>, usize) {
    let of_node = |trace| groups(trace, given_threshold_us).into_iter().map(move |it| (it, trace));
    let mut found = Vec::from_iter(traces.iter().flat_map(of_node));
    found.sort_by_key(|it| std::cmp::Reverse(it.0[0].start_us));
    let spikes = found.iter().take(max).map(|(events, trace)| spike_of(events, trace, traces));
    (spikes.collect(), found.len().saturating_sub(max))
}

/// The events that make a spike together, each group in the order of their starts.
fn groups(trace: &Trace, given_threshold_us: Option<u64>) -> Vec<Vec<&Event>> {
    let threshold_us = given_threshold_us.unwrap_or(threshold_us(trace.usual_us.into()));
    // Kinds are kept apart, since one client that is throttled, or one log without a leader, could join all spikes into one.
    let kind_of = |event: &Event| match &event.what {
        // However short it is, clients are refused and pause.
        What::Election { .. } => Some(0),
        _ if u64::from(event.length_us) < threshold_us => None,
        What::Request(it) if 2 * it.time_in(Stage::Throttle) >= event.length_us.into() => Some(1),
        What::Request(_) | What::Stall(_) => Some(2),
        _ => None,
    };
    let mut slow = Vec::from_iter(trace.events.iter().filter_map(|it| Some((kind_of(it)?, it))));
    slow.sort_by_key(|it| (it.0, it.1.start_us));
    let (mut groups, mut reached) = (Vec::<Vec<_>>::new(), (0, i64::MIN));
    for (kind, event) in slow {
        match groups.last_mut().filter(|_| (kind, event.start_us) <= reached) {
            Some(group) => group.push(event),
            None => groups.push(vec![event]),
        }
        reached = reached.max((kind, event.end_us()));
    }
    groups
}

fn spike_of(events: &[&Event], trace: &Trace, all: &[Trace]) -> Spike {
    let worst = events.iter().max_by_key(|it| it.length_us).expect("a spike has an event");
    let requests = events.iter().filter_map(|it| Some((it, &it.request()?.client)));
    // The request that has made a turn long is slow too. The one that waited for it is another client's.
    let is_busy =
        |client| events.iter().filter_map(|it| it.busy_client()).any(|it| it.is_same(client));
    let waiter = requests.clone().max_by_key(|it| (!is_busy(it.1), it.0.length_us)).map(|it| it.1);
    let is_election = matches!(worst.what, What::Election { .. });
    let wait = Wait {
        time: worst.start_us..worst.end_us().max(worst.start_us.saturating_add(1)),
        is_own: &|client: &Client| waiter.is_some_and(|it| it.is_same(client)),
        is_own_topic: &|topic| {
            is_election || waiter.is_some_and(|it| it.topic.as_deref() == Some(topic))
        },
        is_of_client: false,
        generator_stalls: &[],
    };
    let end_us = events.iter().map(|it| it.end_us()).fold(worst.end_us(), i64::max);
    Spike {
        unix_us: events[0].start_us,
        length_us: end_us.abs_diff(events[0].start_us),
        requests: requests.map(|it| u64::from(it.0.count)).sum(),
        ..explain(&wait, Some(trace), all)
    }
}
