//! Puts what has been recorded into words.

use super::cause::{Cause, cause_of_stall};
use super::event::{Client, Event, HostUse, Owner, Part, Request, ThreadUse, Trace, What};
use super::path::Stage;
use super::spike::Wait;
use crate::base::ids::NodeId;
use crate::base::numbers::format_micros;

fn time(us: impl Into<u64>) -> String {
    format_micros(us.into() as f64)
}

/// `event` shows the cause.
pub fn of_cause(cause: Cause, event: Option<&Event>, wait: &Wait) -> String {
    let Some(event) = event else {
        let longest = wait.generator_stalls.iter().map(|it| it.end.abs_diff(it.start)).max();
        return format!("the generator's thread was late by {}", time(longest.unwrap_or(0)));
    };
    let (shard, length) = (event.shard, time(event.length_us));
    match &event.what {
        What::Stall(thread) => of_stall(cause, event, thread),
        What::Load(thread) if cause == Cause::CpuContention => {
            format!(
                "shard {shard} waited {} of {length} for its CPU, which another thread had",
                time(thread.run_queue_us)
            )
        }
        What::Load(thread) => format!(
            "shard {shard} was busy for {} of {length}{}",
            time(thread.cpu_us),
            of_owner(thread)
        ),
        What::Commit { write_us } => {
            let sync = time(event.length_us.saturating_sub(*write_us));
            format!(
                "a commit of shard {shard} took {length}: {} to write and {sync} to sync",
                time(*write_us)
            )
        }
        What::Memory(budget) => {
            format!("shard {shard} had no room in its budget {budget:?} for {length}")
        }
        What::Send(client) => {
            format!("replies waited {length} for {} to take them", of_client(client))
        }
        What::Election { leader, topic } => of_election(event, *leader, topic),
        What::Paced => format!("shard {shard} paced its commits for {length}"),
        What::Request(request) => of_request(cause, request),
        What::Throttled(_) | What::Checkpoint | What::Maintenance => cause.to_string(),
    }
}

pub fn of_election(event: &Event, leader: NodeId, topic: &str) -> String {
    format!(
        "a log of topic {topic:?} had no leader for {}, until node {leader} was elected",
        time(event.length_us)
    )
}

fn of_stall(cause: Cause, stall: &Event, thread: &ThreadUse) -> String {
    let (shard, length, HostUse { throttled_us, steal_us }) =
        (stall.shard, time(stall.length_us), thread.host.unwrap_or_default());
    let ThreadUse { run_queue_us, minor_faults, major_faults, .. } = *thread;
    match cause {
        Cause::CpuQuota => {
            format!(
                "shard {shard} did not run for {length}, and its control group was throttled for {}",
                time(throttled_us)
            )
        }
        Cause::CpuContention => format!(
            "shard {shard} waited {} for its CPU, which another thread had",
            time(run_queue_us)
        ),
        Cause::PageFaults => {
            format!(
                "shard {shard} had {major_faults} major and {minor_faults} minor page faults in {length}"
            )
        }
        Cause::Paused if steal_us >= stall.length_us / 2 => {
            format!(
                "shard {shard} did not run for {length}, and around then the hypervisor took {} from its CPU",
                time(steal_us)
            )
        }
        Cause::Paused => {
            format!("shard {shard} did not run for {length}, and did not wait for a CPU either")
        }
        _ => format!("one turn of shard {shard} took {length}{}", of_owner(thread)),
    }
}

fn of_owner(thread: &ThreadUse) -> String {
    let work = match &thread.owner {
        None => return String::new(),
        Some(Owner::Client(client)) => &of_client(client),
        Some(Owner::Part(Part::Completions)) => "finished I/O",
        Some(Owner::Part(Part::Connections)) => "many connections",
        Some(Owner::Part(Part::Tasks)) => "appends, coordinators and other tasks",
        Some(Owner::Part(Part::Storage)) => "commits, checkpoints and reads",
        Some(Owner::Part(Part::Background)) => "maintenance, the key index or the cluster",
    };
    format!(", mostly for {work}")
}

fn of_client(Client { user, id, topic, .. }: &Client) -> String {
    let topic = topic.as_ref().map(|it| format!(" on topic {it:?}")).unwrap_or_default();
    format!("client {id:?} of user {user:?}{topic}")
}

fn of_request(cause: Cause, request: &Request) -> String {
    let (api, time_in) = (&request.api, |stage| time(request.time_in(stage)));
    match (cause, request.follower) {
        (Cause::SlowSync, _) => {
            format!(
                "a {api} took {} to write and {} to sync",
                time_in(Stage::Write),
                time_in(Stage::Sync)
            )
        }
        (Cause::SlowFollower, Some(node)) => {
            format!("a {api} waited {} for the follower on node {node}", time_in(Stage::Followers))
        }
        (Cause::SlowFollower, None) => {
            format!("a {api} waited {} for followers", time_in(Stage::Followers))
        }
        (Cause::SlowRead, _) => format!(
            "a {api} waited {} for the disk, the bucket or the memory to read into",
            time_in(Stage::Read)
        ),
        (Cause::ClientQuota, _) => format!(
            "a quota held back {} for {}",
            of_client(&request.client),
            time_in(Stage::Throttle)
        ),
        _ => format!(
            "a {api} of {} took {} to arrive",
            of_client(&request.client),
            time_in(Stage::Socket)
        ),
    }
}

/// What the follower's own recorder has of that time.
pub fn of_follower(trace: &Trace, wait: &Wait) -> Option<String> {
    let events = Vec::from_iter(trace.events.iter().filter(|it| it.overlap_us(&wait.time) > 0));
    let longest = |event: &&&Event| event.overlap_us(&wait.time);
    let stall = events.iter().filter(|it| matches!(it.what, What::Stall(_))).max_by_key(longest);
    let commit =
        events.iter().filter(|it| matches!(it.what, What::Commit { .. })).max_by_key(longest);
    let event = stall
        .into_iter()
        .chain(commit)
        .find(|it| 2 * longest(it) >= wait.time.end - wait.time.start)?;
    let cause = match &event.what {
        What::Stall(thread) => cause_of_stall(event, thread, |_| false),
        _ => Cause::SlowSync,
    };
    Some(format!("on node {}, {}", trace.node, of_cause(cause, Some(event), wait)))
}

/// A stall counts for the stage that the request was in.
pub fn of_path(event: &Event, request: &Request, has_stalled: bool) -> String {
    let is_notable = |it: &&(Stage, u32)| it.1 >= event.length_us / 100;
    let stages = request
        .path
        .iter()
        .filter(is_notable)
        .map(|&(stage, us)| format!("{} {}", stage.name(), time(us)));
    let (api, client, stages) =
        (&request.api, of_client(&request.client), Vec::from_iter(stages).join(", "));
    let stall = if has_stalled { ", with the stall" } else { "" };
    format!("a {api} of {client} took {} in the broker{stall}: {stages}", time(event.length_us))
}

/// Such work may share the disk with a slow commit, but that alone does not make it a cause.
pub fn of_background(events: &[&Event], wait: &Wait) -> Option<String> {
    let least_us = (wait.time.end - wait.time.start) / 10;
    let has = |what: What| {
        events.iter().any(|it| it.what == what && it.overlap_us(&wait.time) >= least_us)
    };
    let work = match (has(What::Checkpoint), has(What::Maintenance)) {
        (true, true) => "a checkpoint and a job of retention, compaction or uploading",
        (true, false) => "a checkpoint",
        (false, true) => "a job of retention, compaction or uploading",
        (false, false) => return None,
    };
    Some(format!("meanwhile the node ran {work}"))
}
