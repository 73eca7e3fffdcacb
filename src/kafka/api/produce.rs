//! Produce, v3 to v13. Each partition succeeds or fails by itself, and no topic is created.
//!
//! Versions 0 to 2 are advertised and refused: without them, older librdkafka does not compress.
//! With `acks=0` there is no reply, so an error closes the connection. A transactional batch goes by way
//! of its coordinator, and from v12 on adds its partition to the transaction (KIP-890).

use kafka_protocol::ResponseError as Code;

use super::{Context, Kafka, Pending, ProtocolError, Request, transactions};
use crate::auth::Operation;
use crate::base::ids::{LogId, TopicPartition};
use crate::coordinator::txn::Ask;
use crate::format::batch::{
    BatchHeader, Codec, HEADER_BYTES, MAX_DECOMPRESSED_BYTES, RecordFacts, Term, Terms, Validator,
};
use crate::format::transaction::{Participant, Producer};
use crate::kafka::error::Refusal;
use crate::kafka::pending::Submission;
use crate::kafka::targets::{find_partition, find_topic};
use crate::kafka::wire::produce;
use crate::mail::Task;
use crate::meta::{Route, Settings};
use crate::replica::{self, Append, Durability};

const FIRST_VERSION_WITH_BATCHES: i16 = 3;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;
const FIRST_VERSION_THAT_ENLISTS: i16 = 12;
/// The bytes that a reply takes to name one invalid record. However well a batch compresses, its
/// errors are no larger than the batch.
const RECORD_ERROR_BYTES: usize = 6;

pub fn begin(
    kafka: &mut Kafka,
    request: &Request,
    context: &mut Context,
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
    let expansion_limit = kafka.validator.expanded_bytes() + MAX_DECOMPRESSED_BYTES;
    let mut term_room =
        (kafka.limits.call_bytes / 4 / size_of::<Term>()).min(kafka.limits.keys_per_file);
    for named in produce.topics {
        pending.push_topic(named.topic, named.partitions.len());
        let topic = find_topic(context, named.topic, Operation::Write);
        for partition in named.partitions {
            let submission = durability.clone().and_then(|durability| {
                let route = find_partition(&topic, partition.index, -1)?;
                if kafka.validator.expanded_bytes() >= expansion_limit {
                    return Err(Refusal::new(
                        Code::MessageTooLarge,
                        "the request decompresses to too much",
                    ));
                }
                let records = partition.records.unwrap_or_default();
                let settings = &topic.clone()?.settings;
                let (header, terms) =
                    check_batch(kafka, records, (route.log, settings), term_room, request.version)?;
                check_records(&mut kafka.validator, records, settings, context.now.unix_ms)?;
                term_room = term_room.saturating_sub(terms.list.as_ref().map_or(0, Vec::len));
                request.keep(terms.memory_bytes());
                let body = request.lend(partition.range.start + HEADER_BYTES..partition.range.end);
                let append = Append { header, body, terms, durability, uses_reserve: false };
                let write = Task::log(route, replica::Request::append(append));
                if !header.is_transactional() {
                    return Ok(Submission::Append(context.tasks.push(write)));
                }
                let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
                let to = Participant::Partition(TopicPartition {
                    topic: topic.clone()?.stored.id,
                    index: partition.index,
                });
                let ask =
                    Ask::write(producer, to, request.version >= FIRST_VERSION_THAT_ENLISTS, write);
                transactions::submit(context, produce.transactional_id.unwrap_or_default(), ask)
                    .map(Submission::Transactional)
            });
            let submission = submission.unwrap_or_else(|refusal| {
                let route = find_partition(&topic, partition.index, -1).ok();
                reserve_sequence(&refusal, route, partition.records.unwrap_or_default(), context);
                Submission::Refused(refusal)
            });
            pending.push_partition(partition.index, submission);
        }
    }
    Ok(Pending::Produce(pending))
}

/// The Java client splits a batch that is too large and sends the pieces, so the log must not let the
/// batch behind it overtake them.
#[cold]
fn reserve_sequence(
    refusal: &Refusal,
    route: Option<Route>,
    records: &[u8],
    context: &mut Context,
) {
    let is_idempotent =
        |it: &BatchHeader| it.producer_id >= 0 && it.producer_epoch >= 0 && it.base_sequence >= 0;
    if refusal.code() == Code::MessageTooLarge.code()
        && let Some((route, header)) =
            route.zip(BatchHeader::parse(records).ok().filter(is_idempotent))
    {
        context.tasks.push(Task::log(route, replica::Request::reserve_sequence(header)));
    }
}

fn check_batch(
    kafka: &mut Kafka,
    records: &[u8],
    (log, settings): (LogId, &Settings),
    term_limit: usize,
    version: i16,
) -> Result<(BatchHeader, Terms), Refusal> {
    let max_bytes = settings.max_batch_bytes;
    if records.len() > max_bytes {
        let message =
            format!("the batch has {} bytes, and max.message.bytes is {max_bytes}", records.len());
        return Err(Refusal::new(Code::MessageTooLarge, message));
    }
    let (header, terms) =
        kafka.validator.validate_with(records, (log, &settings.index), term_limit)?;

    if version < FIRST_VERSION_WITH_ZSTD && header.codec()? == Codec::Zstd {
        return Err(Refusal::new(
            Code::UnsupportedCompressionType,
            "zstd needs Produce v7 or later",
        ));
    }
    Ok((header, terms))
}

/// Holds the batch that `validator` passed last to its topic's rules for keys and times.
fn check_records(
    validator: &mut Validator,
    records: &[u8],
    settings: &Settings,
    now_ms: i64,
) -> Result<(), Refusal> {
    let times_ms = settings.allowed_times_ms(now_ms);
    let is_allowed =
        |it: RecordFacts| it.is_within(&times_ms) && (it.has_keys || !settings.compacts);
    if is_allowed(validator.facts) {
        return Ok(());
    }
    let refusal = if validator.facts.is_within(&times_ms) {
        Refusal::new(Code::InvalidRecord, "a record for a compacted topic needs a key")
    } else {
        let message = format!(
            "a record's time is further from the broker's, {now_ms}, than \
             message.timestamp.before.max.ms or message.timestamp.after.max.ms allows"
        );
        Refusal::new(Code::InvalidTimestamp, message)
    };
    Err(refusal.with_record_errors(validator.bad_records(
        records,
        records.len() / RECORD_ERROR_BYTES,
        is_allowed,
    )?))
}
