//! Produce, v3 to v13. Each partition succeeds or fails by itself, and no topic is created.
//!
//! Versions 0 to 2 are advertised and refused: without them, older librdkafka does not compress.
//! With `acks=0` there is no reply, so an error closes the connection. A transactional batch goes by way
//! of its coordinator, and from v12 on adds its partition to the transaction (KIP-890).

use std::borrow::Borrow;
use std::mem::{swap, take};
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, ProtocolError, Request, transactions};
use crate::auth::Operation;
use crate::base::ids::{ShardId, TopicPartition};
use crate::base::limits::RECEIVE_BYTES;
use crate::coordinator::txn::Ask;
use crate::format::batch::{BatchHeader, HEADER_BYTES};
use crate::format::transaction::{Participant, Producer};
use crate::io::Slice;
use crate::kafka::check::{Checked, LongCheck, Unchecked};
use crate::kafka::error::Refusal;
use crate::kafka::pending::{PendingProduce, Submission};
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::produce;
use crate::mail::Task;
use crate::meta::{Route, Topic};
use crate::net::LongJob;
use crate::quota::{Account, Rate};
use crate::replica::{self, Append, Durability};

const FIRST_VERSION_WITH_BATCHES: i16 = 3;
const FIRST_VERSION_THAT_ENLISTS: i16 = 12;

/// A batch that the client may write, and where to.
struct Batch<T> {
    records: Slice,
    route: Route,
    topic: T,
    durability: Durability,
}

/// The bytes that a batch has added to what its topic's owner stores on a shard.
type Charge = (Arc<Account>, ShardId, usize);

/// A partition's index and its batch, which waits for a long check or behind one.
type Waiting = (i32, Result<Batch<Arc<Topic>>, Refusal>);

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
) -> Result<Pending, ProtocolError> {
    context.client.quotas.charge(
        Rate::ProducedBytes,
        request.body.len() as f64,
        context.now.moment,
    );
    take_batches(kafka, request, context, true)
}

fn take_batches(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
    checks_quickly: bool,
) -> Result<Pending, ProtocolError> {
    let produce = produce::Request::parse(&request.body, request.version)?;
    request.admit(produce.topics.len() + produce.partition_count, kafka)?;
    let durability = match produce.acks {
        _ if request.version < FIRST_VERSION_WITH_BATCHES => {
            Err(Refusal::new(Code::UnsupportedVersion, "the message format is too old"))
        }
        -1 => Ok(Durability::Synced),
        0 | 1 => Ok(Durability::Written),
        _ => Err(Refusal::new(Code::InvalidRequiredAcks, "acks must be -1, 0 or 1")),
    };
    let mut pending = kafka.spare_produces.pop().unwrap_or_default();
    pending.start(request.version, produce.acks != 0);
    let mut state = kafka.checker.begin_request(request.version, context.now.unix_ms);
    let (id, mut waiting) = (produce.transactional_id.unwrap_or_default(), Vec::<Waiting>::new());
    let mut charges = Vec::new();
    for named in produce.topics {
        pending.push_topic(named.topic, named.partitions.len());
        let topic = find_topic(context, named.topic, Operation::Write);
        for produce::Partition { index, records, range } in named.partitions {
            let batch = durability.clone().and_then(|durability| {
                let (route, topic) = (find_partition(&topic, index, -1)?, topic.clone()?);
                Ok(Batch { records: request.lend(range), route, topic, durability })
            });
            let checked = match &batch {
                _ if !checks_quickly || !waiting.is_empty() => None,
                Ok(Batch { route, topic, .. }) => {
                    let (records, target) =
                        (records.unwrap_or_default(), (route.log, &topic.settings));
                    kafka.checker.check_quickly(&mut state, records, target, &mut context.work)
                }
                Err(refusal) => Some(Err(refusal.clone())),
            };
            match (batch, checked) {
                (batch, None) => waiting.push((index, batch.map(|it| it.keep(request)))),
                (Ok(batch), Some(checked)) => {
                    let submission =
                        batch.submit(checked, request.version, id, &mut charges, context);
                    pending.push_partition(index, submission)
                }
                (Err(refusal), _) => pending.push_partition(index, Submission::Refused(refusal)),
            }
        }
    }
    if waiting.is_empty() {
        return Ok(Pending::Produce(pending));
    } else if is_borrowed(request) && !context.tasks.as_slice().is_empty() {
        // Those tasks would keep the driver's buffer for the whole wait.
        context.tasks.clear();
        context.kept_bytes = 0;
        charges.into_iter().for_each(|(owner, shard, bytes)| owner.refund_bytes(shard, bytes));
        return take_batches(kafka, request, context, false);
    }
    let batches = waiting.iter().filter_map(|(_, batch)| batch.as_ref().ok());
    let unchecked = batches.map(|Batch { records, route, topic, .. }| Unchecked {
        records: records.clone(),
        log: route.log,
        topic: Arc::clone(topic),
    });
    let check = kafka.checker.check_slowly(state, unchecked.collect());
    Ok(after_long_check(check, waiting, pending, request.version, id.into(), context))
}

/// The tasks so far wait too, since a round's tasks are sent together.
fn after_long_check(
    mut check: LongCheck,
    mut waiting: Vec<Waiting>,
    mut pending: Box<PendingProduce>,
    version: i16,
    transactional_id: String,
    context: &mut Context,
) -> Pending {
    let mut tasks = take(context.tasks);
    context.long_job = Some(LongJob::CheckRequest);
    Pending::InSlices(Box::new(move |context| {
        let Some(results) = check.proceed(&mut context.work)? else { return Ok(None) };
        swap(context.tasks, &mut tasks);
        let mut results = results.into_iter();
        for (index, batch) in waiting.drain(..) {
            let submission = batch.map_or_else(Submission::Refused, |batch| {
                let checked = results.next().expect("each batch has been checked");
                batch.submit(checked, version, &transactional_id, &mut Vec::new(), context)
            });
            pending.push_partition(index, submission);
        }
        Ok(Some(Pending::Produce(take(&mut pending))))
    }))
}

/// Whether the request may lie in one of the driver's few buffers, which must not wait for a long check.
fn is_borrowed(request: &Request) -> bool {
    request.body.len() <= RECEIVE_BYTES
}

impl Batch<&Arc<Topic>> {
    fn keep(self, request: &Request) -> Batch<Arc<Topic>> {
        let Self { mut records, route, topic, durability } = self;
        if is_borrowed(request) {
            request.keep(records.len());
            records = Slice::copy_of(&records);
        }
        Batch { records, route, topic: Arc::clone(topic), durability }
    }
}

impl<T: Borrow<Arc<Topic>>> Batch<T> {
    fn submit(
        self,
        checked: Checked,
        version: i16,
        transactional_id: &str,
        charges: &mut Vec<Charge>,
        context: &mut Context,
    ) -> Submission {
        let Self { records: mut body, route, topic, durability } = self;
        let (header, terms) = match checked {
            Ok(checked) => checked,
            Err(refusal) => {
                reserve_sequence(&refusal, route, &body, context);
                return Submission::Refused(refusal);
            }
        };
        let mut is_over_quota = false;
        if let Some(owner) = topic.borrow().owner.as_ref().filter(|it| it.has_storage_limit()) {
            match owner.admit_bytes(route.shard, body.len()) {
                Ok(()) => charges.push((Arc::clone(owner), route.shard, body.len())),
                Err(limit) if header.producer_id < 0 => return Submission::Refused(limit.into()),
                // Only the partition can tell a retry, which must not be told that it has failed.
                Err(_) => is_over_quota = true,
            }
        }
        context.kept_bytes += terms.memory_bytes();
        body.skip(HEADER_BYTES);
        let append = Append {
            header,
            body,
            terms,
            durability,
            uses_reserve: false,
            is_over_quota,
            grant: 0,
        };
        let write = Task::log(route, replica::Request::append(append));
        if !header.is_transactional() {
            return Submission::Append(context.tasks.push(write));
        }
        let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
        let (topic, index) = (topic.borrow().stored.id, route.partition as i32);
        let to = Participant::Partition(TopicPartition { topic, index });
        let ask = Ask::write(producer, to, version >= FIRST_VERSION_THAT_ENLISTS, write);
        let submitted = transactions::submit(context, transactional_id, ask);
        submitted.map_or_else(Submission::Refused, Submission::Transactional)
    }
}

/// The Java client splits a batch that is too large and sends the pieces, so the log must not let the
/// batch behind it overtake them.
#[cold]
fn reserve_sequence(refusal: &Refusal, route: Route, records: &[u8], context: &mut Context) {
    let is_idempotent =
        |it: &BatchHeader| it.producer_id >= 0 && it.producer_epoch >= 0 && it.base_sequence >= 0;
    if refusal.is(Code::MessageTooLarge)
        && let Some(header) = BatchHeader::parse(records).ok().filter(is_idempotent)
    {
        context.tasks.push(Task::log(route, replica::Request::reserve_sequence(header)));
    }
}
