//! What the metadata group's leader does for the nodes: it appends their proposals, and says where the log ends.

use slab::Slab;

use super::reader::ticket;
use crate::base::ids::{LogId, NodeId};
use crate::base::position::Offset;
use crate::base::time::Now;
use crate::engine::Engine;
use crate::format::batch::{BatchBuilder, Codec};
use crate::format::peer::MetadataPacket;
use crate::partition::LogError;
use crate::replica::{Answer, Append, Isolation, ReadRequest, Replica, Request, Seek};

/// The part of the ticket of an append or a trim, whose answer nobody needs: the nodes read the log.
pub const UNANSWERED: u32 = u32::MAX - 1;

#[derive(Default)]
pub struct Appender {
    /// The nodes that have asked for the end, each with its nonce.
    asking: Slab<(NodeId, u64)>,
}

impl Appender {
    /// A proposal that would be void is not worth a place in the log.
    pub fn propose(
        &mut self,
        log: LogId,
        at: Offset,
        proposal: &[u8],
        engine: &mut Engine,
        now: Now,
    ) {
        let is_next = |it: &Replica| {
            !it.has_waiting() && it.replication().is_some_and(|it| it.proposed_end(0) == at)
        };
        let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
        if engine.replica(log).is_some_and(is_next) {
            builder.push(now.unix_ms, None, Some(proposal), &[]);
            if builder.finish(None, &mut batch).is_ok() {
                engine.submit(
                    ticket(UNANSWERED),
                    log,
                    0,
                    Request::Append(Append::own(&batch)),
                    now,
                );
            }
        }
    }

    pub fn ask_end(&mut self, log: LogId, node: NodeId, nonce: u64, engine: &mut Engine, now: Now) {
        let request = Request::Query(ReadRequest::Seek(Seek::Latest, Isolation::Uncommitted));
        engine.submit(ticket(self.asking.insert((node, nonce)) as u32), log, 0, request, now);
    }

    /// The node that has asked, and its answer.
    pub fn on_answer(
        &mut self,
        part: u32,
        answer: Result<Answer, LogError>,
    ) -> Option<(NodeId, MetadataPacket)> {
        let (node, nonce) = self.asking.try_remove(part as usize)?;
        let Ok(Answer::Found(Some((end, _)))) = answer else { return None };
        Some((node, MetadataPacket::End(nonce, end)))
    }
}
