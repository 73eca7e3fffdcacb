//! Names the cause of one long wait.
//!
//! It looks at many instants of the wait, and asks for each what held the client up then. A stalled shard comes first, since it
//! makes everything else look slow. Next is a stalled generator, and then the stage that the client's own request was in.
//! The cause of at least half of the instants is the cause of the wait.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::cause::{Cause, cause_of_stall};
use super::event::{Client, Event, Owner, Request, Trace, What};
use super::evidence;
use super::path::Stage;
use super::spike::{Spike, Wait};

const INSTANTS: i64 = 200;
/// A further cause is mentioned if it has so many of them.
const MENTIONED_INSTANTS: usize = 20;
/// The pacer's longest interval, and a late wake-up. A longer wait for a commit to start has another cause.
const MAX_PACED_US: u32 = 30_000;

/// A cause, with the event that shows it. The generator has none.
type Finding<'a> = (Cause, Option<&'a Event>);

/// The events of the shards through which the wait may have gone.
struct Scene<'a> {
    wait: &'a Wait<'a>,
    /// The longest first.
    events: Vec<&'a Event>,
}

/// `trace` is that of the node that was waited for, if it has one. The others only add to the evidence.
pub fn explain(wait: &Wait, trace: Option<&Trace>, all: &[Trace]) -> Spike {
    let is_relevant = |event: &&Event| {
        event.overlap_us(&wait.time) > 0
            && match &event.what {
                What::Request(request) => (wait.is_own)(&request.client),
                What::Send(client) => (wait.is_own)(client),
                What::Election { topic, .. } => (wait.is_own_topic)(topic),
                _ => true,
            }
    };
    let mut events = Vec::from_iter(trace.iter().flat_map(|it| &it.events).filter(is_relevant));
    events.sort_by_key(|it| std::cmp::Reverse(it.overlap_us(&wait.time)));
    let length_us = wait.time.end - wait.time.start;
    let request = events.iter().find_map(|it| Some((*it, it.request()?)));
    let request = request.filter(|it| 2 * it.0.overlap_us(&wait.time) >= length_us);
    // Without the request it is not known which shard it went to. Stalls of unrelated shards must not add up.
    let shards = match request {
        Some((event, request)) => BTreeSet::from([[event.shard, request.log_shard]]),
        None => events.iter().map(|it| [it.shard; 2]).chain([[0; 2]]).collect(),
    };
    let survey = |shards: [u16; 2]| {
        let events = events.iter().copied().filter(|it| shards.contains(&it.shard)).collect();
        Scene { wait, events }.survey()
    };
    let found = shards.into_iter().map(survey).max_by_key(|it| it.first().map(|it| it.0));
    let found = found.unwrap_or_default();

    let decided = found.first().filter(|it| 2 * it.0 >= INSTANTS as usize).map(|it| it.1);
    let (cause, event) = decided.unwrap_or_default();
    let mentioned =
        found.iter().filter(|it| it.0 >= MENTIONED_INSTANTS).map(|&(instants, (cause, event))| {
            let percent = 100 * instants / INSTANTS as usize;
            format!("{percent}% of the wait: {}", evidence::of_cause(cause, event, wait))
        });
    let mut evidence = Vec::from_iter(mentioned);
    let follower = event.and_then(Event::request).filter(|_| cause == Cause::SlowFollower);
    let follower =
        all.iter().find(|it| follower.and_then(|it| it.follower).is_some_and(|id| id.0 == it.node));
    evidence.extend(follower.and_then(|it| evidence::of_follower(it, wait)));
    let has_stalled = event.is_some_and(|it| matches!(it.what, What::Stall(_)));
    evidence.extend(request.map(|(event, request)| evidence::of_path(event, request, has_stalled)));
    evidence.extend(evidence::of_background(&events, wait));
    match trace {
        None => evidence.push("the broker gave no trace: it is no keelmq, or did not answer, or the user may not describe the cluster".into()),
        Some(it) if it.now_us < wait.time.end => evidence.push("the broker's recorder could not be read after that time".into()),
        Some(_) if evidence.is_empty() => evidence.push("the broker recorded nothing slow at that time".into()),
        Some(_) => {}
    }
    let client = event.and_then(|it| client_of(cause, it)).cloned();
    Spike {
        time_s: None,
        unix_us: wait.time.start,
        length_us: length_us as u64,
        requests: 0,
        worst_us: length_us as u64,
        cause,
        evidence,
        node: trace.map(|it| it.node),
        shard: event.or(request.map(|it| it.0)).map(|it| it.shard),
        user: client.as_ref().map(|it| it.user.to_string()),
        client_id: client.as_ref().map(|it| it.id.to_string()),
        topic: client.and_then(|it| it.topic).map(String::from),
        path_us: request.map(|it| sums(it.1)).unwrap_or_default(),
    }
}

/// The client that is to blame.
fn client_of(cause: Cause, event: &Event) -> Option<&Client> {
    match (&event.what, cause) {
        (_, Cause::BusyNeighbour | Cause::Overload | Cause::LongTurn) => event.busy_client(),
        (What::Request(request), Cause::ClientQuota | Cause::SlowClient) => Some(&request.client),
        (What::Send(client), _) => Some(client),
        _ => None,
    }
}

fn sums(request: &Request) -> BTreeMap<Stage, u64> {
    request.path.iter().map(|&(stage, _)| (stage, request.time_in(stage))).collect()
}

impl<'a> Scene<'a> {
    /// Each cause with its count of instants and its most frequent event, the commonest cause first.
    fn survey(&self) -> Vec<(usize, Finding<'a>)> {
        let Range { start, end } = self.wait.time;
        let instants = (0..INSTANTS)
            .map(|it| start + (end - start) / (2 * INSTANTS) + (end - start) * it / INSTANTS);
        let findings = Vec::from_iter(instants.filter_map(|it| self.finding_at(it)));
        let summarize = |cause| {
            let events = Vec::from_iter(findings.iter().filter(|it| it.0 == cause).map(|it| it.1));
            let is_same = |a: &Option<&Event>, b: &Option<&Event>| {
                a.map(std::ptr::from_ref) == b.map(std::ptr::from_ref)
            };
            let longest_run = events.chunk_by(is_same).max_by_key(|it| it.len());
            (events.len(), (cause, longest_run.and_then(|it| it[0])))
        };
        let causes = BTreeSet::from_iter(findings.iter().map(|it| it.0));
        let mut found = Vec::from_iter(causes.into_iter().map(summarize));
        found.sort_by_key(|it| std::cmp::Reverse(it.0));
        found
    }

    fn finding_at(&self, instant: i64) -> Option<Finding<'a>> {
        // Without a sign of a client that has waited, one that makes a turn long may be the only one.
        let has_waiter =
            self.wait.is_of_client || self.events.iter().any(|it| it.request().is_some());
        let is_neighbour = |client: &Client| has_waiter && !(self.wait.is_own)(client);
        let stall = self.first_at(instant, |event| match &event.what {
            What::Stall(thread) => Some(cause_of_stall(event, thread, is_neighbour)),
            _ => None,
        });
        let is_generator = self.wait.generator_stalls.iter().any(|it| it.contains(&instant));
        stall
            .or(is_generator.then_some((Cause::Generator, None)))
            .or_else(|| self.in_request(instant))
            .or_else(|| self.first_at(instant, |event| self.beside_requests(event)))
    }

    /// The longest event at that instant for which `cause_of` has a cause.
    fn first_at(
        &self,
        instant: i64,
        cause_of: impl Fn(&Event) -> Option<Cause>,
    ) -> Option<Finding<'a>> {
        self.at(instant).find_map(|event| Some((cause_of(event)?, Some(event))))
    }

    fn at(&self, instant: i64) -> impl Iterator<Item = &'a Event> {
        self.events.iter().copied().filter(move |it| (it.start_us..it.end_us()).contains(&instant))
    }

    fn in_request(&self, instant: i64) -> Option<Finding<'a>> {
        let stages = self
            .at(instant)
            .filter_map(|it| Some((it, it.request()?.stage_at(instant - it.start_us)?)));
        let stages = Vec::from_iter(stages);
        // A connection's replies keep their order, and a log's commits theirs. So what holds up one request holds up those behind it.
        let first_in = |wanted: &[Stage], cause| {
            stages.iter().find(|it| wanted.contains(&it.1.0)).map(|it| (cause, Some(it.0)))
        };
        let &(event, (stage, stage_us)) = stages.first()?;
        let slow_commit = || {
            self.first_at(instant, |it| {
                (matches!(it.what, What::Commit { .. }) && it.length_us >= stage_us / 4)
                    .then_some(Cause::SlowSync)
            })
        };
        let on_disk =
            || slow_commit().or_else(|| first_in(&[Stage::Write, Stage::Sync], Cause::SlowSync));
        let in_cluster = || {
            self.first_at(instant, |it| {
                matches!(it.what, What::Election { .. }).then_some(Cause::Election)
            })
        };
        let on_followers = || first_in(&[Stage::Followers], Cause::SlowFollower);
        let on_cpu = || self.first_at(instant, |it| self.of_load(it));
        match stage {
            Stage::Socket => on_cpu().or(Some((Cause::SlowClient, Some(event)))),
            Stage::Throttle => Some((Cause::ClientQuota, Some(event))),
            Stage::Admission => {
                in_cluster().or_else(slow_commit).or_else(on_followers).or_else(|| {
                    self.first_at(instant, |it| {
                        matches!(it.what, What::Memory(_)).then_some(Cause::MemoryBudget)
                    })
                })
            }
            Stage::Pacing => on_disk().or_else(|| {
                self.first_at(instant, |it| {
                    (it.what == What::Paced && stage_us <= MAX_PACED_US).then_some(Cause::Pacing)
                })
            }),
            Stage::Write | Stage::Sync => on_disk(),
            Stage::Followers => on_followers(),
            Stage::Read => on_cpu().or(Some((Cause::SlowRead, Some(event)))),
            Stage::Turn | Stage::Mailbox | Stage::Tasks | Stage::Reply => {
                first_in(&[Stage::Write, Stage::Sync], Cause::SlowSync).or_else(on_followers)
            }
        }
    }

    fn beside_requests(&self, event: &Event) -> Option<Cause> {
        match &event.what {
            What::Election { .. } => Some(Cause::Election),
            What::Send(_) => Some(Cause::SlowClient),
            _ => self.of_load(event),
        }
    }

    fn of_load(&self, event: &Event) -> Option<Cause> {
        let What::Load(thread) = &event.what else { return None };
        Some(match &thread.owner {
            // The kernel's workers for the shard share its CPU, and take less than this.
            _ if thread.run_queue_us >= event.length_us / 5 * 2 => Cause::CpuContention,
            Some(Owner::Client(client)) if !(self.wait.is_own)(client) => Cause::BusyNeighbour,
            _ => Cause::Overload,
        })
    }
}
