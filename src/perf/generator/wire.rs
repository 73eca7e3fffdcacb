//! The client's side of Produce and Fetch, each at one version.

use kafka_protocol::messages::{ApiKey, FetchRequest, ProduceRequest};

use super::Partition;
use crate::client::{Acks, Connection};
use crate::kafka::wire::{Malformed, Reader, Writer};
use crate::perf::Error;

/// The first versions that carry zstd. Kafka has served both since 2.1, and neither is flexible.
const PRODUCE: (ApiKey, i16) = (ApiKey::Produce, 7);
const FETCH: (ApiKey, i16) = (ApiKey::Fetch, 10);

pub const CLIENT_ID: &str = "keelmq-bench";
const CORRELATION_ID_AT: usize = 8;
const REPLICATION_TIMEOUT_MS: i32 = 30_000;
/// A waiting fetch returns on the first new byte; this only bounds the wait at the end of a run.
const FETCH_WAIT_MS: i32 = 100;
/// The default of Kafka's own consumers.
const FETCH_LIMIT_BYTES: i32 = 50 << 20;

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::BadReply("it is cut short or malformed")
    }
}

pub fn check_produce_version(connection: &Connection) -> Result<(), Error> {
    (connection.version::<ProduceRequest>()? >= PRODUCE.1).then_some(()).ok_or(Error::OldBroker)
}

pub fn check_fetch_version(connection: &Connection) -> Result<(), Error> {
    (connection.version::<FetchRequest>()? >= FETCH.1).then_some(()).ok_or(Error::OldBroker)
}

/// A Produce request for one partition, up to where its batch begins.
pub struct ProduceTemplate(Vec<u8>);

impl ProduceTemplate {
    pub fn new(partition: &Partition, acks: Acks) -> Self {
        let mut bytes = Vec::new();
        let mut writer = begin(&mut bytes, PRODUCE, 0);
        writer.nullable_string(None); // transactional id
        writer.i16(acks as i16);
        writer.i32(REPLICATION_TIMEOUT_MS);
        writer.count(1);
        writer.string(&partition.topic);
        writer.count(1);
        writer.i32(partition.index);
        writer.count(0); // the batch's size
        Self(bytes)
    }

    /// Appends a request, whose batch `write_batch` appends.
    pub fn write<T>(
        &self,
        correlation_id: i32,
        out: &mut Vec<u8>,
        write_batch: impl FnOnce(&mut Vec<u8>) -> T,
    ) -> T {
        let start = out.len();
        out.extend_from_slice(&self.0);
        out[start + CORRELATION_ID_AT..][..4].copy_from_slice(&correlation_id.to_be_bytes());
        let outcome = write_batch(out);
        set_size(&mut out[start + self.0.len() - 4..]);
        set_size(&mut out[start..]);
        outcome
    }
}

/// The offset that the broker gave a batch, or the code of the error that it refused it with.
pub fn read_produce(reply: &[u8], correlation_id: i32) -> Result<Result<i64, i16>, Error> {
    let mut reader = open(reply, correlation_id)?;
    let topics = reader.count()?;
    let _topic = name(&mut reader)?;
    if (topics, reader.count()?) != (1, 1) {
        return Err(Error::BadReply("it does not answer for exactly one partition"));
    }
    let (_index, error_code, base_offset) = (reader.i32()?, reader.i16()?, reader.i64()?);
    Ok(if error_code == 0 { Ok(base_offset) } else { Err(error_code) })
}

/// Appends a Fetch request. `wanted` gives each partition with its offset, grouped by topic.
pub fn write_fetch<'a, P>(
    correlation_id: i32,
    partition_limit_bytes: u32,
    wanted: impl Iterator<Item = (&'a str, P)> + Clone,
    out: &mut Vec<u8>,
) where
    P: ExactSizeIterator<Item = (i32, i64)>,
{
    let start = out.len();
    let mut writer = begin(out, FETCH, correlation_id);
    writer.i32(-1); // not a replica
    writer.i32(FETCH_WAIT_MS);
    writer.i32(1); // least bytes
    writer.i32(FETCH_LIMIT_BYTES);
    out.push(0); // read uncommitted
    let mut writer = Writer::new(out, false);
    writer.i32(0); // no session,
    writer.i32(-1); // and none wanted
    writer.count(wanted.clone().count());
    for (topic, partitions) in wanted {
        writer.string(topic);
        writer.count(partitions.len());
        for (index, offset) in partitions {
            writer.i32(index);
            writer.i32(-1); // any leader epoch
            writer.i64(offset);
            writer.i64(-1); // a replica's start offset
            writer.count(partition_limit_bytes as usize);
        }
    }
    writer.count(0); // topics for the session to forget
    set_size(&mut out[start..]);
}

/// Calls `each` with the topic, index and records of every partition in a Fetch reply.
pub fn read_fetch(
    reply: &[u8],
    correlation_id: i32,
    mut each: impl FnMut(&[u8], i32, &[u8]) -> Result<(), Error>,
) -> Result<(), Error> {
    let check = |code| if code == 0 { Ok(()) } else { Err(Error::Refused("a fetch", code)) };
    let mut reader = open(reply, correlation_id)?;
    let (_throttle_ms, error_code, _session) = (reader.i32()?, reader.i16()?, reader.i32()?);
    check(error_code)?;
    for _ in 0..reader.count()? {
        let topic = name(&mut reader)?;
        for _ in 0..reader.count()? {
            let index = reader.i32()?;
            check(reader.i16()?)?;
            let _high_stable_and_start_offsets = reader.take(3 * 8)?;
            let aborted_transactions = reader.nullable_count()?.unwrap_or(0);
            reader.take(aborted_transactions * 16)?;
            each(topic, index, reader.nullable_bytes()?.unwrap_or_default())?;
        }
    }
    Ok(())
}

fn begin(out: &mut Vec<u8>, (key, version): (ApiKey, i16), correlation_id: i32) -> Writer<'_> {
    let mut writer = Writer::new(out, false);
    writer.count(0); // the frame's size
    writer.i16(key as i16);
    writer.i16(version);
    writer.i32(correlation_id);
    writer.string(CLIENT_ID);
    writer
}

/// Sets the first four bytes to the number of those that follow.
fn set_size(bytes: &mut [u8]) {
    let (size, rest) = bytes.split_at_mut(4);
    size.copy_from_slice(&(rest.len() as u32).to_be_bytes());
}

fn open(reply: &[u8], correlation_id: i32) -> Result<Reader<'_>, Error> {
    let mut reader = Reader::new(reply, false);
    if reader.i32()? != correlation_id {
        return Err(Error::BadReply("it is not for the request that is waiting"));
    }
    Ok(reader)
}

/// A topic's name as bytes, which saves checking that it is UTF-8.
fn name<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
    let length = reader.i16()? as u16;
    reader.take(length.into())
}
