//! One shard's side of the cluster, as its loop drives it.

mod connections;
mod node;
mod packets;
mod upkeep;

use std::collections::BTreeMap;
use std::time::Duration;

use uuid::Uuid;

use self::upkeep::Upkeep;
use super::calls::{Caller, Calls};
use super::incoming::Incoming;
use super::link::Links;
use super::liveness::Liveness;
use super::metadata::{MetadataGroup, Request};
use super::outgoing::Outgoing;
use super::replacement::Transfers;
use super::transport::Transport;
use crate::auth::Amendment;
use crate::base::ids::{LogId, NodeId, Requester, ShardId, Ticket};
use crate::base::time::{Moment, Now, Throttle, earliest};
use crate::cluster::scrub::Scrub;
use crate::engine::Engine;
use crate::format::cluster::{HostPort, Start};
use crate::format::peer::{Channel, Greeting, NodeState};
use crate::io::{Completion, Io, Slice};
use crate::mail::{ClusterMail, FIRST_SHARD, Mail, Turn};
use crate::meta::{Catalog, ClusterView, Command, NodeCommand, Operation};
use crate::partition::LogError;
use crate::replica::{Answer, ReplicaEvent};
use crate::storage::LogSpec;

/// Pings go out, and silence is counted, at this interval. After a pause of the process there is one tick, not many.
const TICK: Duration = Duration::from_millis(100);
/// Other shards do not say when they have let go of a link's buffer.
const BUFFER_RETRY: Duration = Duration::from_micros(500);

/// A node that has just started knows no leader, and clients remember such an answer. So they wait for this long at most.
const START_TICKS: usize = 10;

/// What the operator has chosen for this node.
#[derive(Clone)]
pub struct Settings {
    /// Where the other nodes reach it.
    pub address: HostPort,
    /// Where the other nodes may be, if they are not where they were.
    pub seeds: Vec<HostPort>,
    pub rack: Option<String>,
    /// Where clients reach it, for each listener.
    pub listeners: Vec<HostPort>,
    /// The replicas of a node that has been down for this long are rebuilt elsewhere.
    pub rebuild_after: Option<Duration>,
    /// It takes clients by the users and ACLs that it has, although no quorum has confirmed those.
    pub trusts_stored_access: bool,
    /// What its flags ask of the users, such as an administrator's password.
    pub amendments: Vec<Amendment>,
}

pub struct Member {
    /// To any node, on either channel.
    greeting: Greeting,
    /// Until the start has been submitted for registration.
    unregistered: Option<Settings>,
    transport: Transport,
    links: Links,
    outgoing: BTreeMap<NodeId, Outgoing>,
    seeds: Vec<HostPort>,
    /// While there is no quorum, those at which no node is known.
    spare_seeds: Vec<HostPort>,
    incoming: Incoming,
    liveness: Liveness,
    transfers: Transfers,
    scrub: Scrub,
    upkeep: Upkeep,
    calls: Calls,
    /// On the first shard.
    metadata: Option<MetadataGroup>,
    joiners: usize,
    tick_at: Moment,
    /// An incoming link waits for a buffer until then, or has bytes left in its tunnel.
    receive_at: Option<Moment>,
    /// The set of nodes that are up has changed since it was last taken.
    has_news: bool,
    /// For each node, why it was last said to be out of reach.
    logged: BTreeMap<NodeId, String>,
    leaderless_ticks: usize,
    /// Clients wait for so many more ticks, unless all nodes are up before.
    start_ticks: usize,
    trusts_stored_access: bool,
    /// The start that has last been refused as a second process of its node, and since when.
    duplicate: Option<(Start, Moment)>,
    warnings: Throttle,
    /// Why this directory may not go on.
    expulsion: Option<String>,
}

impl Member {
    pub fn new(
        shard: ShardId,
        shards: usize,
        cluster: Uuid,
        starts: Vec<Start>,
        settings: Settings,
        transport: Transport,
        catalog: &Catalog,
    ) -> Self {
        let view = view(catalog);
        let (from, token) = (view.node, starts.last().map_or(0, |it| it.token));
        let address = settings.address.clone();
        let mut member = Self {
            greeting: Greeting {
                cluster,
                from,
                to: from,
                address,
                starts,
                shard: shard.0,
                shards: shards as u16,
                channel: Channel::Control,
            },
            scrub: Scrub::new(shard, token),
            upkeep: Upkeep::new(settings.rebuild_after),
            seeds: settings.seeds.clone(),
            spare_seeds: Vec::new(),
            trusts_stored_access: settings.trusts_stored_access,
            unregistered: (shard == FIRST_SHARD).then_some(settings),
            transport,
            links: Links::default(),
            outgoing: BTreeMap::new(),
            incoming: Incoming::default(),
            liveness: Liveness::default(),
            transfers: Transfers::new(shard, token),
            calls: Calls::new(shard, token),
            metadata: (shard == FIRST_SHARD).then(|| MetadataGroup::new(view.log)),
            joiners: 0,
            tick_at: Moment::default(),
            receive_at: None,
            has_news: false,
            logged: BTreeMap::new(),
            leaderless_ticks: 0,
            start_ticks: START_TICKS,
            duplicate: None,
            warnings: Throttle::default(),
            expulsion: (!view.own().is_member())
                .then(|| view.check(from, &[]).err())
                .flatten()
                .map(|it| it.to_string()),
        };
        view.members()
            .filter(|it| it.id != from)
            .for_each(|it| member.learn_address(it.id, &it.address));
        member
    }

    pub fn submit(&mut self, ticket: Ticket, command: Command) {
        self.metadata().submit(Request::Command(ticket, command));
    }

    pub fn amend(&mut self, ticket: Ticket, amendment: Amendment) {
        self.metadata().submit(Request::Amendment(Some(ticket), amendment));
    }

    pub fn operate(&mut self, ticket: Ticket, operation: Operation, is_dry_run: bool) {
        self.metadata().submit(Request::Operation(ticket, operation, is_dry_run));
    }

    pub fn call(
        &mut self,
        ticket: Ticket,
        node: NodeId,
        task: Slice,
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        self.calls.send(ticket, node, task, engine.peers(), turn);
    }

    pub fn take_calls(&mut self) -> Vec<(Caller, Slice)> {
        std::mem::take(&mut self.calls.received)
    }

    /// Takes the answer to a request that it has given to the engine.
    pub fn on_answer(
        &mut self,
        ticket: Ticket,
        answer: Result<Answer, LogError>,
        engine: &mut Engine,
        now: Now,
    ) {
        let own = self.greeting.from;
        match ticket.requester {
            Requester::MetadataGroup => {
                self.metadata().on_answer(ticket.part, answer, own, engine, now)
            }
            Requester::Scrub => self.scrub.on_answer(answer, engine),
            _ => self.transfers.on_answer(ticket, answer, engine, now),
        }
    }

    pub fn on_replacement_io(&mut self, key: usize, completion: Completion) {
        self.transfers.handle(key, completion);
    }

    pub fn alter_log(&mut self, spec: &LogSpec) {
        self.transfers.alter_log(spec);
    }

    /// Returns true once it is done with a deleted log; call it again until then.
    pub fn drop_log(&mut self, log: LogId) -> bool {
        self.transfers.drop_log(log)
    }

    /// Call it once in each turn, after the completions. `is_applying` while the metadata is being changed.
    pub fn begin_turn(
        &mut self,
        is_applying: bool,
        engine: &mut Engine,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) {
        self.take_arrivals(engine, io, turn);
        self.metadata.iter_mut().for_each(|it| it.on_time(turn));
        if self.tick_at <= turn.now.moment {
            self.tick_at = turn.now.moment + TICK;
            self.tick_links(engine, turn.catalog);
            self.transfers.tick(engine, io);
            self.calls.tick();
            self.calls.give_up_lost(engine.peers(), turn);
            self.scrub.tick(engine, turn.now);
            self.abort_orphans(engine, turn);
            if self.metadata.is_some() {
                self.tick_upkeep(is_applying, engine, turn);
            }
            self.report_waiting(engine, turn.catalog);
            let (cluster, is_running) =
                (view(turn.catalog), engine.peers().own_state() == NodeState::Running);
            let is_informed = is_running && cluster.brokers().all(|it| cluster.is_up(it.0));
            self.start_ticks = if is_informed { 0 } else { self.start_ticks.saturating_sub(1) };
        }
        self.spread_news(turn);
    }

    /// Call it after each poll of the engine. `release` drops a log from all parts of the shard, and says whether
    /// they are done with it. Returns whether the engine may have more to do.
    pub fn poll(
        &mut self,
        engine: &mut Engine,
        release: &mut dyn FnMut(&mut Engine, LogId) -> bool,
        io: &mut dyn Io,
        turn: &mut Turn,
    ) -> bool {
        let events = engine.take_replica_events();
        let has_events = !events.is_empty();
        let mut report = |command: NodeCommand| {
            turn.outbox.push((FIRST_SHARD, Mail::Cluster(ClusterMail::Report(command).into())))
        };
        for (log, event) in events {
            match event {
                ReplicaEvent::Load { follower, position, bytes } => {
                    self.transfers.load(log, follower, position, bytes, engine, turn.now)
                }
                ReplicaEvent::Copy(follower) => {
                    self.transfers.copy(log, follower, log == view(turn.catalog).log)
                }
                ReplicaEvent::Retired(replica) => report(NodeCommand::Reincarnate(log, replica)),
                ReplicaEvent::Damaged(replica) => report(NodeCommand::Replace(log, replica)),
                ReplicaEvent::Settled(version) => report(NodeCommand::Settle(log, version)),
                ReplicaEvent::Elected => engine.tally.elections += 1,
                ReplicaEvent::LeaderChanged { since, leader } => {
                    engine.note_election(log, leader, since, turn.now.moment)
                }
                ReplicaEvent::Released => engine.reconsider_retention(log, false),
                ReplicaEvent::Altered => engine.reconsider_retention(log, true),
                ReplicaEvent::Serves => engine.note_leading(log),
            }
        }
        for (node, error) in engine.take_peer_faults() {
            self.warn(turn.now.moment, format_args!("a packet of node {node} is dropped: {error}"));
        }
        self.transfers.poll(engine, release, io, turn.now) || has_events
    }

    pub fn deadline(&self) -> Option<Moment> {
        let metadata = self.metadata.as_ref().and_then(MetadataGroup::deadline);
        let has_news = (!self.incoming.news.is_empty()).then(Moment::default);
        earliest([
            Some(self.tick_at),
            self.receive_at,
            self.transfers.deadline(),
            metadata,
            has_news,
        ])
    }

    pub fn takes_clients(&self, catalog: &Catalog) -> bool {
        self.start_ticks == 0 && (self.trusts_stored_access || !catalog.has_stale_access())
    }

    pub fn memory_bytes(&self) -> usize {
        self.links.memory_bytes()
    }

    fn metadata(&mut self) -> &mut MetadataGroup {
        self.metadata.as_mut().expect("what is for the metadata group goes to the first shard")
    }

    fn warn(&self, now: Moment, what: std::fmt::Arguments) {
        if self.warnings.lets_through(now) {
            tracing::warn!("{what}");
        }
    }
}

fn view(catalog: &Catalog) -> &ClusterView {
    catalog.cluster.as_ref().expect("a member's catalog has the cluster")
}
