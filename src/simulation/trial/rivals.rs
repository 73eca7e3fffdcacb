//! Other brokers that want a trial's bucket: older copies of its directory, and one that is restored while
//! the trial's broker is in the middle of its work. Each runs on a machine of its own, after the audit.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use keelmq_history::Seen;

use super::context::{Partition, TrialContext};
use super::readers::{EARLIEST, LATEST};
use super::records::consume;
use crate::format::batch::{BatchBuilder, Codec};
use crate::io::sim::{Crash, World};
use crate::simulation::broker::{Broker, beside, restore, tiny_limits};
use crate::simulation::client::{Client, batch_request, fetch_request, produced, seek_request};

pub const REFUSED: &str = "stale directories refused";
pub const STARTED: &str = "copied directories that were not behind";
pub const REPLACED: &str = "brokers replaced";

/// Long enough for a segment to be sealed and uploaded.
const SETTLING: Duration = Duration::from_secs(15);

/// For each partition that a broker has, its start and its records by offset.
type Contents = BTreeMap<(String, i32), (i64, BTreeMap<i64, Seen>)>;

/// Returns what has come of each rival, or what has gone wrong.
pub fn run(
    context: &TrialContext,
    broker: &mut Broker,
    copies: Vec<World>,
) -> Result<Vec<&'static str>, String> {
    let partitions = Vec::from_iter(context.topics.borrow().iter().flat_map(Partition::all_of));
    let outcomes = copies.into_iter().map(|copy| start_copy(context, &copy, &partitions));
    let mut outcomes = outcomes.collect::<Result<Vec<_>, _>>()?;
    outcomes.extend(replace(context, broker, &partitions)?);
    Ok(outcomes)
}

/// It is refused and changes nothing, unless it has every record that the bucket has.
fn start_copy(
    context: &TrialContext,
    copy: &World,
    partitions: &[Partition],
) -> Result<&'static str, String> {
    let now = context.now();
    let bucket = context.world.state().bucket.clone();
    copy.state().bucket = bucket.clone();
    copy.state().now = now;
    match start(copy) {
        Ok(mut broker) => {
            if let Some(mut restored) = restored(&context.world)? {
                let uploaded = read(&mut restored, partitions)?;
                assert!(broker.idle(SETTLING));
                includes(&read(&mut broker, partitions)?, &uploaded)?;
            }
            Ok(STARTED)
        }
        Err(refusal)
            if refusal.contains("is behind") && copy.state().bucket.objects == bucket.objects =>
        {
            Ok(REFUSED)
        }
        Err(refusal) => {
            Err(format!("a copy is refused wrongly, or has changed the bucket: {refusal}"))
        }
    }
}

/// The successor gives no offset again, and loses nothing when the broker that it has replaced goes on.
fn replace(
    context: &TrialContext,
    old: &mut Broker,
    partitions: &[Partition],
) -> Result<Option<&'static str>, String> {
    let last_offsets = write(old, partitions);
    let requests = || context.world.state().bucket.requests;
    let (enough, until) = (requests() + context.within(0..40), context.now() + SETTLING);
    assert!(old.run_until(|_| context.now() >= until || requests() >= enough));
    let Some(mut new) = restored(&context.world)? else { return Ok(None) };
    let first_offsets = write(&mut new, partitions);
    if first_offsets.iter().zip(&last_offsets).any(|(first, last)| first.is_some() && first <= last)
    {
        return Err(format!("a restore goes on at {first_offsets:?}, after {last_offsets:?}"));
    }
    assert!(new.idle(SETTLING));
    let (before, world) = (read(&mut new, partitions)?, new.world.clone());

    context.world.state().bucket = world.state().bucket.clone();
    write(old, partitions);
    assert!(old.idle(SETTLING));
    world.state().bucket = context.world.state().bucket.clone();
    includes(&read(&mut start(&world)?, partitions)?, &before)?;
    match start(&context.world) {
        Err(refusal) if refusal.contains("has taken it over") => Ok(Some(REPLACED)),
        other => Err(format!("the broker that was replaced is not refused: {:?}", other.err())),
    }
}

fn start(world: &World) -> Result<Broker, String> {
    world.crash(Crash::Kill);
    Broker::start(world, 2, tiny_limits()).map_err(|it| it.to_string())
}

/// `None` if outages have kept the topics from the bucket so far.
fn restored(other: &World) -> Result<Option<Broker>, String> {
    let world = beside(other);
    if !world.state().bucket.objects.contains_key("metadata") {
        return Ok(None);
    }
    restore(&world).map_err(|it| format!("a restore fails: {it}"))?;
    start(&world).map(Some)
}

/// Writes enough to each partition to fill a small segment. Returns the first offset of each that exists.
fn write(broker: &mut Broker, partitions: &[Partition]) -> Vec<Option<i64>> {
    let client = Client::connect(&broker.world);
    let write = |to: &Partition| {
        let (mut builder, mut batch) = (BatchBuilder::new(Codec::None), Vec::new());
        builder.push(broker.world.unix_ms(), Some(b"key"), Some(&[7; 17_000]), &[]);
        builder.finish(None, &mut batch).unwrap();
        produced(&client.call(broker, &batch_request(to.name(), to.index, -1, batch)).unwrap()).ok()
    };
    partitions.iter().map(write).collect()
}

fn read(broker: &mut Broker, partitions: &[Partition]) -> Result<Contents, String> {
    let (client, mut contents) = (Client::connect(&broker.world), Contents::new());
    for at in partitions.iter().filter(|it| !it.topic.is_compacted) {
        let seek = |broker: &mut Broker, which| {
            let response = client.call(broker, &seek_request(at.name(), at.index, which)).unwrap();
            response.topics[0].partitions[0].offset
        };
        let (mut next, end, mut records) = (0, seek(broker, LATEST), BTreeMap::new());
        while next < end {
            let response = client.call(broker, &fetch_request(at.name(), at.index, next));
            let data = response.unwrap().responses.remove(0).partitions.remove(0);
            next = match Code::try_from_code(data.error_code) {
                None => {
                    let (found, next) = consume(data, next);
                    records.extend(found.into_iter().map(|it| (it.0, it)));
                    next
                }
                Some(Code::OffsetOutOfRange) => seek(broker, EARLIEST),
                Some(code) => return Err(format!("{at:?} cannot be read at {next}: {code:?}")),
            };
        }
        contents.insert((at.name().into(), at.index), (seek(broker, EARLIEST), records));
    }
    Ok(contents)
}

/// Whether `later` has all the records of `earlier`, apart from those that its start has passed.
fn includes(later: &Contents, earlier: &Contents) -> Result<(), String> {
    for (key, (_, expected)) in earlier {
        let (start, records) = &later[key];
        if let Some((offset, _)) =
            expected.range(start..).find(|(at, it)| records.get(at) != Some(it))
        {
            return Err(format!("{key:?} has lost offset {offset} to a rival"));
        }
    }
    Ok(())
}
