//! Runs the group coordinators whose logs are on this shard.
//!
//! Each partition of the groups' topic has one. It is loaded by reading the partition through, and
//! what it yields is appended there, through the same group commit as any batch. Its replies are held
//! until that is synced. If the log fails, the coordinator is out of use until the next start.

use std::collections::{BTreeMap, VecDeque};
use std::mem::take;
use std::time::Duration;

use super::calls::COORDINATOR;
use super::mail::Mail;
use super::{Outcome, Task};
use crate::base::budget::Budget;
use crate::base::ids::{Epoch, ShardId, Ticket, TopicId};
use crate::base::position::Offset;
use crate::base::time::{Moment, Now, earliest};
use crate::base::units::KIB;
use crate::format::batch::{self, BatchBuilder, BatchHeader, Codec, HEADER_BYTES, RecordReader};
use crate::format::group;
use crate::group::{Coordinator, GroupError, Reply, Request, Topics};
use crate::io::Slice;
use crate::log::{self, Answer, Append, Durability, LogError, Question, Records, Seek};
use crate::meta::{Catalog, Route};

const READ_BYTES: usize = 256 * KIB;
const BATCH_BYTES: usize = 1024 * KIB;
/// A request that comes during the load waits this long for it, before the client is told to retry.
const PATIENCE: Duration = Duration::from_secs(2);

type Outbox = Vec<(ShardId, Mail)>;
type Replies = Vec<(Ticket, Result<Reply, GroupError>)>;

enum State {
    /// The offsets that are left to read, once they are known.
    Loading(Option<std::ops::Range<Offset>>),
    Running,
    Closed,
}

struct Host {
    route: Route,
    state: State,
    coordinator: Coordinator,
    early: VecDeque<(Moment, Ticket, Box<Request>)>,
    /// For each append in flight, the replies that wait for it.
    held: VecDeque<Replies>,
}

pub struct Groups {
    shard: ShardId,
    epoch: Epoch,
    budget: Budget,
    /// By partition.
    hosts: BTreeMap<u32, Host>,
    has_started: bool,
}

impl Groups {
    pub fn new(shard: ShardId, epoch: Epoch, limit_bytes: usize) -> Self {
        Self {
            shard,
            epoch,
            budget: Budget::new(limit_bytes),
            hosts: BTreeMap::new(),
            has_started: false,
        }
    }

    pub fn memory_bytes(&self) -> usize {
        self.budget.used_bytes()
    }

    pub fn submit(
        &mut self,
        ticket: Ticket,
        partition: u32,
        request: Box<Request>,
        catalog: &Catalog,
        now: Now,
        outbox: &mut Outbox,
    ) {
        self.start(catalog, outbox);
        match self.hosts.get_mut(&partition) {
            Some(Host { state: State::Running, coordinator, .. }) => {
                coordinator.handle(ticket, *request, catalog, now)
            }
            Some(Host { state: State::Loading(_), early, .. }) => {
                early.push_back((now.moment + PATIENCE, ticket, request))
            }
            Some(Host { state: State::Closed, .. }) | None => {
                send([(ticket, Err(GroupError::Unavailable))], outbox)
            }
        }
    }

    /// Takes the answer to a task whose ticket has [`COORDINATOR`].
    pub fn on_answer(
        &mut self,
        ticket: Ticket,
        answer: Result<Answer, LogError>,
        catalog: &Catalog,
        now: Now,
        outbox: &mut Outbox,
    ) {
        let host = self.hosts.get_mut(&ticket.part).expect("it has asked");
        let progress = match (answer, &host.state) {
            (Ok(Answer::Appended(_)), _) => {
                return send(host.held.pop_front().unwrap_or_default(), outbox);
            }
            (_, State::Closed) | (Err(LogError::Stopping), _) => Err(None),
            (Ok(Answer::Found(Some((end, _)))), _) => Ok(Offset(0)..end),
            (Ok(Answer::Records(records)), State::Loading(Some(left))) => {
                load(&mut host.coordinator, &records)
                    .map(|next| next.unwrap_or(left.start)..left.end)
                    .map_err(Some)
            }
            (Ok(_), _) => unreachable!("it asks for nothing else"),
            (Err(error), _) => Err(Some(error.into())),
        };
        match progress {
            Ok(left) if left.start < left.end => {
                host.ask(
                    log::Request::Query(Question::Read {
                        offset: left.start,
                        limit_bytes: READ_BYTES,
                    }),
                    outbox,
                );
                host.state = State::Loading(Some(left));
            }
            Ok(_) => {
                host.state = State::Running;
                host.coordinator.start(catalog, now);
                for (_, ticket, request) in take(&mut host.early) {
                    host.coordinator.handle(ticket, *request, catalog, now);
                }
            }
            Err(error) => {
                if let Some(error) = error {
                    tracing::error!(
                        "some consumer groups are out of use until the next start: {error}"
                    );
                }
                host.close(catalog, now, outbox);
                refuse(host.held.drain(..).flatten().map(|(ticket, _)| ticket), outbox);
            }
        }
    }

    pub fn poll(&mut self, catalog: &Catalog, now: Now, outbox: &mut Outbox) {
        self.start(catalog, outbox);
        for host in self.hosts.values_mut() {
            while let Some((_, ticket, _)) = host.early.pop_front_if(|(due, ..)| *due <= now.moment)
            {
                send([(ticket, Err(GroupError::Loading))], outbox);
            }
            if let State::Running = host.state {
                host.coordinator.poll(catalog, now);
                host.store(now, outbox);
            }
        }
    }

    pub fn deadline(&self) -> Option<Moment> {
        earliest(self.hosts.values().map(|host| match host.state {
            State::Running => host.coordinator.deadline(),
            _ => host.early.front().map(|(due, ..)| *due),
        }))
    }

    /// Refuses all but the requests whose records are on their way.
    pub fn stop(&mut self, catalog: &Catalog, now: Now, outbox: &mut Outbox) {
        self.has_started = true;
        self.hosts.values_mut().for_each(|host| host.close(catalog, now, outbox));
    }

    /// Begins to load, once the groups' topic exists.
    fn start(&mut self, catalog: &Catalog, outbox: &mut Outbox) {
        if self.has_started || catalog.coordinators().next().is_none() {
            return;
        }
        self.has_started = true;
        for route in catalog.coordinators().filter(|route| route.shard == self.shard) {
            let coordinator = Coordinator::new(self.epoch, self.budget.clone());
            let host = Host {
                route,
                state: State::Loading(None),
                coordinator,
                early: VecDeque::new(),
                held: VecDeque::new(),
            };
            host.ask(log::Request::Query(Question::Seek(Seek::Latest)), outbox);
            self.hosts.insert(route.partition, host);
        }
    }
}

impl Host {
    fn ask(&self, request: log::Request, outbox: &mut Outbox) {
        let ticket = Ticket {
            shard: self.route.shard,
            call: COORDINATOR,
            round: 0,
            part: self.route.partition,
        };
        outbox.push((self.route.shard, Mail::Task(ticket, Task::Log(self.route, request))));
    }

    /// Appends what the coordinator has yielded, as one batch unless that is huge.
    fn store(&mut self, now: Now, outbox: &mut Outbox) {
        let effects = take(&mut self.coordinator.effects);
        let mut records = effects.records.into_iter().peekable();
        while records.peek().is_some() {
            let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
            while let Some((key, value)) = records.next_if(|_| builder.size_bytes() < BATCH_BYTES) {
                let value = value.as_ref().map(group::encode);
                builder.push(now.unix_ms, Some(&group::encode(&key)), value.as_deref(), &[]);
            }
            builder.finish(None, &mut batch).expect("a record is bounded");
            let header = BatchHeader::parse(&batch).expect("it has just been built");
            let body = Slice::copy_of(&batch[HEADER_BYTES..]);
            // Nobody looks these up, so the log need not know that they have keys.
            let append = Append {
                header,
                body,
                terms: Default::default(),
                durability: Durability::Synced,
                uses_reserve: true,
            };
            self.ask(log::Request::Append(append), outbox);
            self.held.push_back(Vec::new());
        }
        match self.held.back_mut() {
            Some(held) => held.extend(effects.replies),
            None => send(effects.replies, outbox),
        }
    }

    fn close(&mut self, catalog: &Catalog, now: Now, outbox: &mut Outbox) {
        self.state = State::Closed;
        self.coordinator.dismiss(catalog, now);
        refuse(
            take(&mut self.coordinator.effects).replies.into_iter().map(|(ticket, _)| ticket),
            outbox,
        );
        refuse(self.early.drain(..).map(|(_, ticket, _)| ticket), outbox);
    }
}

/// Returns the offset after the records, if there are any.
fn load(
    coordinator: &mut Coordinator,
    records: &Records,
) -> Result<Option<Offset>, Box<dyn std::error::Error>> {
    let bytes = records.slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
    let (mut reader, mut next) = (RecordReader::new(), None);
    for batch in batch::batches(&bytes) {
        let batch = batch?;
        for record in reader.read(batch)? {
            let record = record?;
            let (key, value) = group::decode(record.key.unwrap_or_default(), record.value)?;
            coordinator.load(key, value);
        }
        next = Some(Offset(batch.next_offset()));
    }
    Ok(next)
}

fn send(
    replies: impl IntoIterator<Item = (Ticket, Result<Reply, GroupError>)>,
    outbox: &mut Outbox,
) {
    let mail = |(ticket, reply): (Ticket, _)| {
        (ticket.shard, Mail::Outcome(ticket, Outcome::Group(Box::new(reply))))
    };
    outbox.extend(replies.into_iter().map(mail));
}

fn refuse(tickets: impl Iterator<Item = Ticket>, outbox: &mut Outbox) {
    send(tickets.map(|ticket| (ticket, Err(GroupError::Unavailable))), outbox);
}

/// The catalog, as a coordinator sees it.
impl Topics for Catalog {
    fn version(&self) -> u64 {
        self.version
    }

    fn find(&self, name: &str) -> Option<(TopicId, usize)> {
        self.named(name).map(|topic| (topic.stored.id, topic.partition_count()))
    }

    fn name_of(&self, id: TopicId) -> Option<&str> {
        self.with_id(id).map(|topic| topic.stored.name.as_str())
    }

    fn names(&self) -> Vec<&str> {
        self.topics().into_iter().map(|topic| topic.stored.name.as_str()).collect()
    }
}
