//! Serves the tasks of other nodes: each becomes a task of this node, and its outcome goes back encoded.

use slab::Slab;

use crate::base::ids::{Requester, ShardId, Ticket};
use crate::cluster::Caller;
use crate::coordinator::group::{self, TimingChange};
use crate::coordinator::txn;
use crate::engine::Engine;
use crate::format::transaction::Participant;
use crate::io::Slice;
use crate::mail::backup::Progress;
use crate::mail::remote::{self, RemoteTask};
use crate::mail::{FIRST_SHARD, Outcome, StatsRequest, Task, Turn};
use crate::meta::{Internal, Route};

/// Makes the reply from the outcome.
type Finish = Box<dyn FnOnce(Outcome) -> Slice>;

#[derive(Default)]
pub struct RemoteTasks(Slab<(Caller, Finish)>);

impl RemoteTasks {
    pub fn start(
        &mut self,
        shard: ShardId,
        caller: Caller,
        encoded: &[u8],
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        let Some((task, finish)) =
            postcard::from_bytes(encoded).ok().and_then(|it| localize(it, turn))
        else {
            return answer(caller, None, engine, turn);
        };
        let part = self.0.insert((caller, finish)) as u32;
        turn.ask(Ticket { shard, requester: Requester::Peer, round: 0, part }, task);
    }

    pub fn on_outcome(
        &mut self,
        key: usize,
        outcome: Outcome,
        engine: &mut Engine,
        turn: &mut Turn,
    ) {
        let (caller, finish) = self.0.remove(key);
        answer(caller, Some(finish(outcome)), engine, turn);
    }
}

fn answer(caller: Caller, reply: Option<Slice>, engine: &mut Engine, turn: &mut Turn) {
    match caller {
        // A single node has no peers.
        Caller::Own(ticket) => turn.answer(ticket, Outcome::Remote(reply)),
        Caller::Peer(..) => caller.answer(reply, engine.peers(), turn),
    }
}

/// `None` if this node has yet to hear of what the task is about.
fn localize(task: RemoteTask, turn: &Turn) -> Option<(Task, Finish)> {
    let transactions = |partition: u32| {
        Some(turn.catalog.all_coordinators(Internal::Transactions).nth(partition as usize)?.0)
    };
    let routes = |topic, partitions: Vec<i32>| {
        let topic = turn.catalog.with_id(topic)?;
        partitions.into_iter().map(|it| topic.route(it)).collect::<Option<Vec<_>>>()
    };
    Some(match task {
        RemoteTask::Grant { id, producer, to, enlists } => {
            // A coordinator takes a partition that it does not know for deleted, and would send it no marker.
            if let Participant::Partition(it) = &to {
                turn.catalog.with_id(it.topic)?.route(it.index)?;
            } else if !turn.catalog.has_coordinators(Internal::Groups) {
                return None;
            }
            let route = turn.catalog.coordinator_of(Internal::Transactions, &id)?;
            let (task, granted) =
                txn::task(route, id, txn::Ask::grant(producer, to, enlists)).split();
            (task, Box::new(|it| remote::encode(&granted.unpack(it))))
        }
        RemoteTask::Ends { topic, partitions } => {
            let routes = routes(topic, partitions)?;
            let (task, ends) =
                Task::stats(routes.first()?.shard, StatsRequest::ends(routes)).split();
            (task, Box::new(|it| remote::encode(&ends.unpack(it).0)))
        }
        RemoteTask::AlterTiming { group, heartbeat_ms, session_ms, only_validates } => {
            let route = turn.catalog.coordinator_of(Internal::Groups, &group)?;
            let change =
                group::Ask::alter_timing(TimingChange { heartbeat_ms, session_ms, only_validates });
            let (task, timing) = group::task(route, group, change).split();
            (task, Box::new(|it| remote::encode(&timing.unpack(it))))
        }
        RemoteTask::TimedGroups(partition) => {
            let route =
                turn.catalog.coordinators(Internal::Groups).find(|it| it.partition == partition)?;
            let (task, groups) =
                group::task(route, String::new(), group::Ask::list_timed()).split();
            (task, Box::new(|it| remote::encode(&groups.unpack(it))))
        }
        RemoteTask::Find { topic, logs, query } => {
            let known = Vec::from_iter(
                turn.catalog.with_id(topic)?.addresses().filter(|it| logs.contains(&it.log)),
            );
            let logs = Some(known).filter(|it| it.len() == logs.len() && query.max > 0)?;
            let (task, found) = Task::find(crate::lookup::Find { topic, logs, query }).split();
            (
                task,
                Box::new(|it| remote::encode(&found.unpack(it).map(crate::lookup::PagePart::from))),
            )
        }
        RemoteTask::Queues { topic, log, group } => {
            let address = turn.catalog.with_id(topic)?.addresses().find(|it| it.log == log)?;
            let (task, queues) =
                Task::stats(address.shard, StatsRequest::queues(log, group)).split();
            (task, Box::new(|it| remote::encode(&queues.unpack(it).0)))
        }
        RemoteTask::DeadLetters { topic, partition, batch } => {
            let (task, appended) =
                crate::queue::append_dead_letters(topic, partition, &batch, turn.catalog)?.split();
            (
                task,
                Box::new(|it| {
                    remote::encode(&appended.unpack(it).map(drop).map_err(|it| it.to_string()))
                }),
            )
        }
        RemoteTask::Quorum => {
            let log = turn.catalog.cluster.as_ref()?.log;
            let (task, quorum) = Task::stats(FIRST_SHARD, StatsRequest::quorum(log)).split();
            (task, Box::new(|it| remote::encode(&quorum.unpack(it).0)))
        }
        RemoteTask::Holdings(shard) => {
            let further = turn.catalog.shards.checked_sub(usize::from(shard) + 1)?;
            let (task, held) = Task::stats(ShardId(shard), StatsRequest::holdings()).split();
            (task, Box::new(move |it| remote::encode(&(held.unpack(it).0, further > 0))))
        }
        RemoteTask::HoldCommits { partition, hold, releases } => {
            let route = transactions(partition)?;
            let ask = if releases { txn::Ask::release(hold) } else { txn::Ask::hold(hold) };
            let (task, held) = txn::task(route, String::new(), ask).split();
            (task, Box::new(|it| remote::encode(&held.unpack(it).is_ok())))
        }
        RemoteTask::AbortTransaction { partition, producer } => {
            let (task, aborted) =
                txn::task(transactions(partition)?, String::new(), txn::Ask::abort(producer))
                    .split();
            (task, Box::new(|it| remote::encode(&aborted.unpack(it))))
        }
        RemoteTask::OpenTransactions(partition) => {
            let (task, open) =
                txn::task(transactions(partition)?, String::new(), txn::Ask::list_open()).split();
            (task, Box::new(|it| remote::encode(&open.unpack(it))))
        }
        RemoteTask::Bounds { topic, partitions } => {
            let routes = routes(topic, partitions)?;
            let (task, bounds) =
                Task::stats(routes.first()?.shard, StatsRequest::bounds(routes)).split();
            (task, Box::new(|it| remote::encode(&bounds.unpack(it).0)))
        }
        RemoteTask::Survey(shard) => {
            let shard = Some(ShardId(shard)).filter(|it| it.index() < turn.catalog.shards)?;
            let (task, survey) = Task::stats(shard, StatsRequest::survey(None)).split();
            (task, Box::new(|it| remote::encode(&survey.unpack(it).0)))
        }
        RemoteTask::BackupStatus => {
            let (task, status) = Task::stats(FIRST_SHARD, StatsRequest::backup()).split();
            (task, Box::new(|it| remote::encode(&status.unpack(it).0)))
        }
        RemoteTask::BackUp(order) => {
            let finish = |outcome| match outcome {
                Outcome::Remote(Some(progress)) => progress,
                _ => remote::encode(&Progress::Failed("it is stopping, or has no --tier".into())),
            };
            (Task::BackUp(order.into()), Box::new(finish))
        }
        RemoteTask::RecoverMetadata => {
            let route =
                Route { shard: FIRST_SHARD, log: turn.catalog.cluster.as_ref()?.log, partition: 0 };
            (Task::Log(route, crate::replica::Request::Recover), Box::new(|_| remote::encode(&())))
        }
        RemoteTask::Elect { topic, partition } => {
            let route = turn.catalog.with_id(topic)?.route(partition)?;
            let (task, elected) = Task::log(route, crate::replica::Request::elect()).split();
            (task, Box::new(|it| remote::encode(&elected.unpack(it).is_ok())))
        }
        RemoteTask::Totals(log) => {
            let (shard, _) = turn.catalog.cluster.as_ref()?.locate(log)?;
            let (task, totals) = Task::stats(shard, StatsRequest::logs(vec![log])).split();
            (task, Box::new(|it| remote::encode(&totals.unpack(it).0[0])))
        }
        RemoteTask::ScanGroups { partition, first, from, has_offsets, is_single } => {
            let (route, _) =
                turn.catalog.all_coordinators(Internal::Groups).nth(partition as usize)?;
            let scan = group::Ask::scan(group::ScanRange { from, has_offsets, is_single });
            let (task, page) = group::task(route, first, scan).split();
            (task, Box::new(|it| remote::encode(&page.unpack(it))))
        }
        RemoteTask::Mark { to, producer, verdict, number } => {
            let (task, marked) = txn::mark(to, producer, verdict, number, turn)?;
            (task, Box::new(|it| remote::encode(&marked.succeeds(it))))
        }
    })
}
