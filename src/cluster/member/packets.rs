//! Gets each packet to the shard and the part that it is for.

use std::sync::Arc;

use super::{Member, view};
use crate::base::ids::{NodeId, ShardId};
use crate::base::leadership::Leader;
use crate::cluster::calls::Caller;
use crate::cluster::metadata::{Asker, Request};
use crate::engine::{Engine, Inbound};
use crate::format::peer::{LogPacket, Packet};
use crate::io::Slice;
use crate::mail::{ClusterMail, Mail, Turn};
use crate::meta::{Catalog, NodeCommand, Topic};

impl Member {
    pub fn on_mail(&mut self, mail: ClusterMail, engine: &mut Engine, turn: &mut Turn) {
        match mail {
            ClusterMail::Packet(from, packet, payload) => {
                self.route(from, packet, payload, engine, turn)
            }
            ClusterMail::Heard { node, start, shard, shards, state } => {
                self.liveness.note(node, start, shard, shards, state);
                self.outgoing
                    .get_mut(&node)
                    .filter(|_| state.is_some())
                    .into_iter()
                    .for_each(|it| it.hurry());
                self.review_peer(node, engine);
                self.calls.give_up_lost(engine.peers(), turn);
            }
            ClusterMail::Report(NodeCommand::Reincarnate(log, _))
                if log == view(turn.catalog).log =>
            {
                self.expulsion = Some("this directory's copy of the cluster's metadata lacks what it has confirmed, as if it came from a backup. To use this machine again, start it with an empty --data-dir".into());
            }
            ClusterMail::Report(NodeCommand::Replace(log, replica)) => {
                self.upkeep.note_damage(log, replica)
            }
            ClusterMail::Report(command) => {
                self.metadata().submit(Request::Node(Asker::ThisNode, command))
            }
        }
    }

    pub(super) fn read_packets(&mut self, key: usize, engine: &mut Engine, turn: &mut Turn) {
        let Some(from) = self.incoming.sender(key) else { return };
        loop {
            match self.links.get(key).next() {
                Ok(Some((Packet::Ping(state), _))) => self.incoming.on_ping(key, state),
                Ok(Some((packet, payload))) => self.route(from, packet, payload, engine, turn),
                Ok(None) if !self.links.get(key).has_ended() => return,
                Ok(None) => break,
                Err(error) => {
                    break self.warn(
                        turn.now.moment,
                        format_args!("closing a link from node {from}: {error}"),
                    );
                }
            }
        }
        self.incoming.close(key, &mut self.links);
    }

    /// Asks the replicas of this shard's logs that have no known leader. Only those on `node`, if one is given.
    pub(super) fn ask_for_leaders<'a>(
        &self,
        topics: impl Iterator<Item = &'a Arc<Topic>>,
        node: Option<NodeId>,
        engine: &mut Engine,
        catalog: &Catalog,
    ) {
        for (address, assignment) in
            topics.flat_map(|it| it.addresses().zip(&it.stored.assignments))
        {
            if address.shard.0 == self.greeting.shard
                && view(catalog).locate(address.log).is_some_and(|(_, it)| it.get().node.is_none())
            {
                let asked =
                    assignment.replicas.iter().filter(|it| node.is_none_or(|node| it.node == node));
                asked.for_each(|it| {
                    engine.peers().send(it.node, &Packet::Log(address.log, LogPacket::WhoLeads))
                });
            }
        }
    }

    /// A packet for a log that this node has yet to hear of is dropped. It asks who leads when it does.
    #[inline]
    fn route(
        &mut self,
        from: NodeId,
        packet: Packet,
        payload: Option<Slice>,
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        let cluster = view(turn.catalog);
        let log = match packet {
            Packet::Log(log, _) | Packet::Copy(log, _) => log,
            Packet::Metadata(_) | Packet::Ping(_) => cluster.log,
            Packet::Call(id) => {
                return self.calls.received.push((
                    Caller::Peer(from, id),
                    Slice::copy_of(payload.as_deref().unwrap_or_default()),
                ));
            }
            Packet::Reply(id) if id.shard == self.greeting.shard => {
                return self.calls.on_reply(from, id.number, payload, turn);
            }
            Packet::Reply(id) => {
                let mail = Mail::Cluster(ClusterMail::Packet(from, packet, payload).into());
                return turn.outbox.extend(
                    (id.shard < self.greeting.shards).then_some((ShardId(id.shard), mail)),
                );
            }
        };
        let Some((shard, leadership)) = cluster.locate(log) else { return };
        match packet {
            Packet::Log(_, LogPacket::Leads { epoch, in_sync }) => {
                return leadership.announce(Leader { epoch, node: Some(from), in_sync });
            }
            Packet::Log(_, LogPacket::Resigned(epoch)) => leadership.lose(epoch),
            _ => {}
        }
        let bytes = payload.as_deref().unwrap_or_default();
        match packet {
            _ if shard.0 != self.greeting.shard => turn
                .outbox
                .push((shard, Mail::Cluster(ClusterMail::Packet(from, packet, payload).into()))),
            Packet::Log(_, packet) => {
                engine.receive(Inbound { from, log, packet, payload }, turn.now)
            }
            Packet::Copy(_, packet) => {
                self.transfers.receive(from, log, packet, bytes, engine, turn.now)
            }
            Packet::Metadata(packet) => {
                self.metadata().receive(from, packet, bytes, engine, turn.now)
            }
            Packet::Ping(_) | Packet::Call(_) | Packet::Reply(_) => {}
        }
    }
}
