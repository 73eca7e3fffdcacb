//! What a shard's loop does for a member of a cluster, beyond what it does for a single node.

use super::routing::release_files;
use super::{Phase, Shard};
use crate::base::time::Now;
use crate::engine::Engine;
use crate::format::peer::NodeState;
use crate::io::Io;
use crate::mail::Turn;
use crate::net::Protocol;

impl<P: Protocol> Shard<P> {
    pub(super) fn begin_cluster_turn(&mut self, io: &mut dyn Io, now: Now) {
        let Some(member) = &mut self.member else { return };
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        member.begin_turn(
            self.controller.as_ref().is_some_and(|it| it.is_busy()),
            &mut self.engine,
            io,
            turn,
        );
        let is_expelled = member.expulsion().is_some();
        if matches!(self.phase, Phase::Running) && (is_expelled || self.has_lost_metadata()) {
            self.mailbox.request_stop();
        }
    }

    /// Such a member would go on leading by topics and ACLs that are out of date, so it hands over and stops.
    pub(super) fn has_lost_metadata(&self) -> bool {
        let (Some(cluster), Some(controller)) = (&self.catalog.cluster, &self.controller) else {
            return false;
        };
        controller.has_failed()
            || self.engine.replica(cluster.log).is_some_and(|it| it.has_failed())
    }

    /// Call it before the engine's poll.
    pub(super) fn poll_metadata_group(&mut self, io: &mut dyn Io, now: Now) {
        let Some(member) = &mut self.member else { return };
        if let (Some(up), Some(cluster)) =
            (member.take_up(&mut self.engine), &mut self.catalog.cluster)
        {
            self.controller.iter_mut().for_each(|it| it.set_up(&up));
            (cluster.up, cluster.gone) = (up, member.gone());
        }
        self.catalog.cluster.iter_mut().for_each(|it| {
            it.has_caught_up = self.engine.peers().own_state() != NodeState::Starting;
            it.has_replicas_in_sync = member.has_replicas_in_sync();
        });
        let Some(controller) = &mut self.controller else { return };
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };

        if matches!(self.phase, Phase::Running | Phase::Preparing { .. }) {
            // Twice, since records that are void leave it nothing to wait for.
            (0..2).for_each(|_| {
                controller.adopt(|writer| member.poll_metadata(writer, &mut self.engine, io, turn))
            });
            controller.poll(io, now.moment, &mut self.outbox);
        }
    }

    /// Call it after the engine's poll. Returns whether that may have more to do.
    pub(super) fn poll_member(&mut self, io: &mut dyn Io, now: Now) -> bool {
        let Some(member) = &mut self.member else { return false };
        let turn = &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox };
        for (caller, task) in member.take_calls() {
            self.remote_tasks.start(self.id, caller, &task, &mut self.engine, turn);
        }
        let mut release = |engine: &mut Engine, log| {
            release_files(log, engine, &mut self.lookup, &self.maintenance)
        };
        member.poll(&mut self.engine, &mut release, io, turn)
    }

    pub(super) fn flush_links(&mut self, io: &mut dyn Io, now: Now) {
        let Some(member) = &mut self.member else { return };
        member.flush(
            &mut self.engine,
            io,
            &mut Turn { catalog: &self.catalog, now, outbox: &mut self.outbox },
        );
    }
}
