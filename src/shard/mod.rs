//! A shard: one thread's share of the broker. It owns its parts, runs their loop, and routes mail between them.
//!
//! ```text
//! sockets ⇄ processor ─ tasks ─→ engine, lookup, queues, coordinators, controller
//!               ↑─────── outcomes ───────┘
//! ```
//!
//! An embedded [`Service`] sends tasks as the processor does. A task or an outcome for another shard goes
//! through the [`mailbox`]. Nothing on a shard blocks, and only the look-up of a quota takes a lock.
//! [`Shard::turn`] gets the operations
//! that have completed, and submits those that follow from them. Each part does only a bounded amount of
//! [work](crate::base::work) in a turn, and leaves the rest for the next.

mod boot;
mod controller;
mod high_water;
mod mailbox;
mod membership;
mod memory;
mod peers;
mod recorder;
mod remote;
mod routing;
mod run;
mod service;
#[cfg(test)]
pub mod simulation;
mod stalls;
mod stats;
mod stopping;
mod stored_bytes;
mod threads;
mod turn_times;

use uuid::Uuid;

use self::controller::Controller;
use self::high_water::HighWater;
use self::mailbox::Mailbox;
use self::recorder::Recorder;
use self::remote::RemoteTasks;
use self::stopping::Phase;
use self::stored_bytes::StoredBytes;
use self::turn_times::TurnTimes;
use crate::auth::Policy;
use crate::backup::{self, Backup};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, LogId, ShardId, Ticket};
use crate::base::limits::Limits;
use crate::base::time::{Moment, Now, earliest};
use crate::cluster::{self, Member, Transport};
use crate::coordinator::Coordinators;
use crate::coordinator::txn::Grants;
use crate::engine::Engine;
use crate::format::cluster::Start;
use crate::format::layout::Layout;
use crate::io::{Completion, Io};
use crate::job::JobSender;
use crate::lookup::Lookup;
use crate::mail::{ConnectionSlots, Mail, Turn};
use crate::maintenance::Scheduler;
use crate::meta::{Catalog, ClusterView, Writer};
use crate::net::{Listener, Ports, Processor, Protocol, Reports};
use crate::queue::Queues;
use crate::storage::{Journal, OpenLog, SmallCommits};
use crate::tier::{Contents, Mirror};
use crate::trace::Part;

pub use self::boot::{ServeOptions, boot};
pub use self::mailbox::ShardControl;
pub use self::membership::{found_cluster, is_empty, store_welcome};
pub use self::service::{Service, ServiceFactory};
pub use self::stalls::HostQuestion;
pub use self::stopping::Unclean;
pub use self::threads::{ShardThreads, ThreadsError};

/// All that a shard starts from.
pub struct Plan {
    pub id: ShardId,
    pub limits: Limits,
    pub layout: Layout,
    pub epoch: Epoch,
    pub journal: Journal,
    pub small_commits: SmallCommits,
    pub reports: Reports,
    /// The memory for topics, groups and other [state](crate::meta::Room), which all shards share.
    pub state: Budget,
    /// Some log, on any shard, has batches in a bucket.
    pub has_objects: bool,
    pub logs: Vec<OpenLog>,
    pub catalog: Catalog,
    /// For the first shard.
    pub writer: Option<Writer>,
    pub service: Option<ServiceFactory>,
    pub ports: Option<Ports>,
    pub policy: Policy,
    pub cluster: Uuid,
    /// For a member of a cluster: its directory's latest starts, and how it reaches the other nodes.
    pub starts: Vec<Start>,
    pub peers: Option<(cluster::Settings, Transport)>,
}

pub struct Shard<P: Protocol> {
    id: ShardId,
    processor: Processor<P>,
    engine: Engine,
    maintenance: Scheduler,
    lookup: Lookup,
    service: Option<Box<dyn Service>>,
    coordinators: Coordinators,
    queues: Queues,
    catalog: Catalog,
    controller: Option<Controller>,
    mirror: Option<Mirror>,
    backup: Option<Backup>,
    /// `None` on a single node.
    member: Option<Box<Member>>,
    remote_tasks: RemoteTasks,
    grants: Grants,
    listener: Option<Listener>,
    mailbox: Mailbox,
    /// What the parts have sent during this turn.
    outbox: Vec<(ShardId, Mail)>,
    /// Deleted logs whose files are still in use.
    dropping: Vec<LogId>,
    /// The requests for the disk's space, each with the measurement that it waits for.
    awaiting_disk: Vec<(Ticket, u64)>,
    phase: Phase,
    /// It is part of a single node with a backup, which no other node would bring up to date after a stop.
    backs_up_at_stop: bool,
    turn_times: TurnTimes,
    recorder: Recorder,
    stored_bytes: StoredBytes,
    high_water: HighWater,
    /// This shard's share of the program's pages that are beyond what is set aside for them.
    excess_code_bytes: usize,
    /// What the flight recorder held at the last sample.
    event_bytes: usize,
}

impl<P: Protocol> Shard<P> {
    pub fn new(
        plan: Plan,
        mailbox: Mailbox,
        job_sender: JobSender,
        protocol: P,
        now: Moment,
    ) -> Self {
        let Plan {
            id,
            limits,
            layout,
            epoch,
            journal,
            small_commits,
            reports,
            state,
            has_objects,
            logs,
            catalog,
            writer,
            service,
            ports,
            policy,
            cluster,
            starts,
            peers,
        } = plan;
        let mirror = writer.as_ref().filter(|_| layout.may_upload()).map(|writer| {
            Mirror::new(
                job_sender.clone(),
                has_objects,
                &writer.deleted_in_bucket,
                backup::round_period(limits.backup_interval),
            )
        });
        let backs_up_at_stop = layout.may_upload() && peers.is_none();
        let backup = mirror.as_ref().map(|_| Backup::new(job_sender.clone(), limits));
        let service = service.map(|embed| embed(job_sender.clone(), &catalog));
        let lookup = Lookup::new(
            id,
            epoch,
            catalog.cluster.as_ref().map(|it| it.node),
            limits,
            job_sender.clone(),
        );
        let maintenance = Scheduler::new(job_sender, limits, layout.may_upload());
        let mut engine = Engine::new(layout.clone(), limits, epoch, journal, small_commits, now);
        let member = peers.map(|(settings, transport)| {
            engine.join_cluster();
            Member::new(id, mailbox.shards(), cluster, starts, settings, transport, &catalog).into()
        });
        logs.into_iter().for_each(|log| engine.open_log(log));
        Self {
            id,
            processor: Processor::new(id, limits, reports, protocol),
            engine,
            maintenance,
            lookup,
            service,
            coordinators: Coordinators::new(id, epoch, &limits, &state),
            queues: Queues::new(id, policy, &limits, &catalog),
            catalog,
            controller: writer.map(|writer| Controller::new(writer, layout, mailbox.shards())),
            mirror,
            backup,
            member,
            remote_tasks: RemoteTasks::default(),
            grants: Grants::new(id),
            listener: ports.map(|it| {
                Listener::new(it, ConnectionSlots::new(mailbox.shards(), limits.connections))
            }),
            mailbox,
            outbox: Vec::new(),
            dropping: Vec::new(),
            awaiting_disk: Vec::new(),
            phase: Phase::Running,
            backs_up_at_stop,
            turn_times: TurnTimes::default(),
            recorder: Recorder::new(),
            stored_bytes: StoredBytes::default(),
            high_water: HighWater::new(limits.call_bytes / 4),
            excess_code_bytes: 0,
            event_bytes: 0,
        }
    }

    /// Returns whether any operation had completed, or a call had reached the embedded service.
    pub fn turn(&mut self, io: &mut dyn Io, completions: &mut Vec<Completion>, now: Now) -> bool {
        let has_completions = !completions.is_empty();
        self.recorder.parts.start(io.coarse_moment());
        self.processor.begin_turn(io, now.moment);
        self.engine.begin_turn();
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        self.coordinators.begin_turn(turn);
        for completion in completions.drain(..) {
            self.handle(completion, io, now);
        }
        self.begin_cluster_turn(io, now);
        // Acknowledgements reach their connections before those use up the turn.
        self.collect_outcomes();
        self.mailbox.receive(self.id, &mut self.outbox);
        self.route(io, now);
        if let Some(listener) = &mut self.listener
            && self.member.as_ref().is_none_or(|it| it.takes_clients(&self.catalog))
        {
            let admitted = listener.poll(io, &self.catalog, now.moment);
            self.outbox.extend(admitted.map(|(slot, socket, incoming)| {
                (slot.shard(), Mail::Connection(slot, socket, incoming))
            }));
        }
        if self.mailbox.stop_is_requested() {
            self.advance_stop(now);
        }
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        let has_callers = self.service.as_mut().is_some_and(|service| service.admit(turn));
        if let (Some(backup), Some(mirror)) = (&mut self.backup, &self.mirror) {
            backup.poll(mirror.mirrored_version(), turn);
        }
        while self.poll_parts(io, now) {}
        self.flush_links(io, now);
        self.stored_bytes.poll(self.id, &self.catalog, &self.engine, now.moment);
        self.give_memory_back(now.moment);
        self.poll_mirror(now.moment);
        self.finish_stop(now.moment);
        self.mailbox.flush(now.moment);
        self.recorder.parts.lap(io.coarse_moment(), || Part::Background);
        has_completions || has_callers
    }

    /// Polls each part once. Returns whether that has given any part more to do.
    fn poll_parts(&mut self, io: &mut dyn Io, now: Now) -> bool {
        self.recorder.parts.lap(io.coarse_moment(), || Part::Completions);
        // Requests are all taken in before the engine is polled, so that they share a commit.
        self.processor
            .poll(io, &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox });
        self.recorder.parts.lap(io.coarse_moment(), || Part::Connections);
        self.controller
            .iter_mut()
            .for_each(|controller| controller.poll(io, now.moment, &mut self.outbox));
        self.poll_metadata_group(io, now);
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        self.service.iter_mut().for_each(|service| service.poll(turn));
        self.coordinators.poll(turn);
        let had_local_mail = self.route(io, now);
        self.queues.poll(
            &mut self.engine,
            &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox },
        );
        let other_bytes = self.bytes_beside_engine();
        self.high_water.note(other_bytes);
        self.recorder.parts.lap(io.coarse_moment(), || Part::Tasks);
        self.engine.poll(io, now, other_bytes);
        self.recorder.parts.lap(io.coarse_moment(), || Part::Storage);
        let has_more = self.maintenance.poll(&mut self.engine, now)
            | self.lookup.poll(&mut self.engine, io, now.moment)
            | self.poll_member(io, now);
        self.release_dropped_logs();
        self.report_disk();
        self.collect_outcomes();
        self.route(io, now) || had_local_mail || has_more || !self.outbox.is_empty()
    }

    #[inline]
    fn poll_mirror(&mut self, now: Moment) {
        let (Some(mirror), Some(controller)) = (&mut self.mirror, &mut self.controller) else {
            return;
        };
        let (catalog, sequence) = (&self.catalog, controller.published().0 as u64);
        let follows_changes =
            catalog.cluster.as_ref().is_none_or(|it| it.metadata_leader().node == Some(it.node));
        let contents = || Contents {
            sequence,
            topics: catalog.stored_topics().map(|it| it.stored.clone()).collect(),
            access: catalog.access.stored().collect(),
            share_groups: catalog.share_groups.stored().collect(),
            dynamic_settings: catalog.broker_settings.dynamic().clone(),
            configured_settings: catalog.broker_settings.configured().clone(),
            last_id_block: catalog.cluster.as_ref().and_then(ClusterView::last_id_block),
        };
        mirror.poll(
            follows_changes.then_some(catalog.stored_version()),
            contents,
            controller.deleted_in_bucket(),
            now,
        );
    }

    pub fn deadline(&self) -> Option<Moment> {
        let listener = self.listener.as_ref().and_then(Listener::deadline);
        earliest([
            self.processor.deadline(),
            self.engine.deadline(),
            self.maintenance.deadline(),
            self.lookup.deadline(),
            self.coordinators.deadline(),
            self.queues.deadline(),
            self.service.as_ref().and_then(|service| service.deadline()),
            self.mirror.as_ref().and_then(Mirror::deadline),
            self.controller.as_ref().and_then(Controller::deadline),
            self.member.as_ref().and_then(|member| member.deadline()),
            self.mailbox.deadline(),
            self.stored_bytes.deadline(),
            self.high_water.deadline(),
            listener,
            self.stop_deadline(),
        ])
    }
}
