//! One topic beside a record of all that was written to it, for tests in which records go.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DeleteRecordsRequest, IncrementalAlterConfigsRequest};

use super::broker::{Broker, layout, new_world, tiny_limits};
use super::client::{Client, batch_request, fetch_request, name, produced, seek_request};
use crate::base::limits::Limits;
use crate::format::batch::{self, BatchBuilder, Codec, HEADER_BYTES, Header, RecordReader};
use crate::io::sim::{Crash, World};
use crate::shard::simulation::{at_every_step, seed};

pub const TOPIC: &str = "t";
pub const OUT_OF_RANGE: i16 = 1;
pub type Settings<'a> = &'a [(&'static str, &'static str)];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub key: u32,
    pub value: Option<Vec<u8>>,
    pub unix_ms: i64,
}

#[derive(Clone, Default)]
struct Partition {
    /// By offset. Those from `acked` up to `end` were in flight at a crash.
    records: BTreeMap<i64, Record>,
    acked: i64,
    end: i64,
    /// The greatest start that a client has been told.
    start: i64,
}

impl Partition {
    fn end_at(&mut self, end: i64) {
        self.records.split_off(&end);
        (self.acked, self.end) = (end, end);
    }
}

/// Methods that wait give `None` if the machine stops first.
pub struct Ledger {
    pub world: World,
    pub broker: Broker,
    pub client: Client,
    pub codec: Codec,
    /// Each record gets a header `tenant`, which is its key modulo 3.
    pub has_tenants: bool,
    /// From the next restart on.
    pub shards: usize,
    limits: Limits,
    is_compacted: bool,
    partitions: Vec<Partition>,
}

impl Ledger {
    pub fn new(partitions: i32, settings: Settings) -> Self {
        Self::on(new_world(1), tiny_limits(), partitions, settings)
    }

    pub fn on(world: World, limits: Limits, partitions: i32, settings: Settings) -> Self {
        let (mut broker, client) =
            (Broker::start(&world, 1, limits).unwrap(), Client::connect(&world));
        assert_eq!(client.create(&mut broker, TOPIC, partitions, settings), Some(0));
        let is_compacted = settings.iter().any(|(_, value)| value.contains("compact"));
        let partitions = vec![Partition::default(); partitions as usize];
        Self {
            world,
            broker,
            client,
            codec: Codec::None,
            has_tenants: false,
            shards: 1,
            limits,
            is_compacted,
            partitions,
        }
    }

    /// A record of the present, whose value is like no other's.
    pub fn record(&self, key: u32, value_bytes: usize) -> Record {
        let value =
            self.world.state().disk_steps.to_le_bytes().into_iter().cycle().take(value_bytes);
        Record { key, value: Some(value.collect()), unix_ms: self.world.unix_ms() }
    }

    pub fn try_write(&mut self, partition: i32, records: Vec<Record>) -> Option<Result<i64, i16>> {
        let (mut builder, mut batch) = (BatchBuilder::new(self.codec), Vec::new());
        for Record { key, value, unix_ms } in &records {
            let tenant = [Header { name: b"tenant", value: Some(&[(key % 3) as u8]) }];
            builder.push(
                *unix_ms,
                Some(&key.to_le_bytes()),
                value.as_deref(),
                &tenant[..self.has_tenants.into()],
            );
        }
        builder.finish(None, &mut batch).unwrap();
        let known = &mut self.partitions[partition as usize];
        let first = known.end;
        known.end += records.len() as i64;
        known.records.extend((first..).zip(records));
        let request = batch_request(TOPIC, partition, -1, batch);
        let result = produced(&self.client.call(&mut self.broker, &request)?);
        match result {
            _ if self.world.has_stopped() => return None,
            Ok(offset) => assert_eq!(offset, std::mem::replace(&mut known.acked, known.end)),
            Err(_) => known.end_at(known.acked),
        }
        Some(result)
    }

    pub fn write(&mut self, partition: i32, records: Vec<Record>) -> Option<i64> {
        self.try_write(partition, records).map(Result::unwrap)
    }

    /// Writes `batches` of one record each.
    pub fn fill(&mut self, partition: i32, batches: u32, value_bytes: usize) -> Option<()> {
        (0..batches).try_for_each(|key| {
            self.write(partition, vec![self.record(key, value_bytes)]).map(drop)
        })
    }

    pub fn trim(&mut self, partition: i32, before: i64) -> Option<Result<i64, i16>> {
        let asked =
            DeleteRecordsPartition::default().with_partition_index(partition).with_offset(before);
        let topic =
            DeleteRecordsTopic::default().with_name(name(TOPIC)).with_partitions(vec![asked]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]);
        let result =
            self.client.call(&mut self.broker, &request)?.topics.remove(0).partitions.remove(0);
        if result.error_code != 0 {
            return (!self.world.has_stopped()).then_some(Err(result.error_code));
        }
        self.note_start(partition, result.low_watermark);
        Some(Ok(result.low_watermark))
    }

    /// The offset that ListOffsets gives for a time, or for one of its special values.
    pub fn seek(&mut self, partition: i32, unix_ms: i64) -> i64 {
        let request = seek_request(TOPIC, partition, unix_ms);
        let found = self
            .client
            .call(&mut self.broker, &request)
            .unwrap()
            .topics
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!(found.error_code, 0);
        found.offset
    }

    /// The partition's earliest and latest offsets.
    pub fn span(&mut self, partition: i32) -> (i64, i64) {
        let start = self.seek(partition, -2);
        self.note_start(partition, start);
        (start, self.seek(partition, -1))
    }

    fn note_start(&mut self, partition: i32, start: i64) {
        let known = &mut self.partitions[partition as usize].start;
        assert!(start >= std::mem::replace(known, start), "the start has gone back to {start}");
    }

    pub fn idle(&mut self, seconds: u64) -> Option<()> {
        // The machine takes a longer wait for being stuck.
        let mut steps =
            (0..seconds).step_by(300).map(|done| Duration::from_secs((seconds - done).min(300)));
        steps.all(|it| self.broker.idle(it)).then_some(())
    }

    /// Stops the broker cleanly, and starts it again.
    pub fn stop(&mut self) {
        assert!(self.broker.stop());
        self.restart(Crash::Kill);
    }

    pub fn restart(&mut self, crash: Crash) {
        self.world.crash(crash);
        self.broker = Broker::start(&self.world, self.shards, self.limits).unwrap();
        self.client = Client::connect(&self.world);
    }

    /// Goes on in a world that has been restored from the bucket, and may have lost each partition's last
    /// records. Returns where the records that it has end.
    pub fn move_to(&mut self, world: World) -> Vec<i64> {
        self.world = world;
        self.restart(Crash::PowerCut);
        let all = self.partitions();
        let move_partition = |partition| {
            self.partitions[partition as usize].start = 0;
            let ((start, end), found) = (self.span(partition), self.read(partition));
            let kept_end = found.last().map_or(start, |(offset, _)| offset + 1);
            let known = &mut self.partitions[partition as usize];
            known.end_at(kept_end);
            known.end_at(end);
            kept_end
        };
        all.map(move_partition).collect()
    }

    pub fn partitions(&self) -> std::ops::Range<i32> {
        0..self.partitions.len() as i32
    }

    pub fn set(&mut self, setting: &'static str, value: &'static str) {
        let config =
            AlterableConfig::default().with_name(setting.into()).with_value(Some(value.into()));
        let topic = AlterConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(TOPIC.into())
            .with_configs(vec![config]);
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![topic]);
        assert_eq!(
            self.client.call(&mut self.broker, &request).unwrap().responses[0].error_code,
            0
        );
    }

    pub fn disk_bytes(&self) -> usize {
        self.world.state().disk.used_bytes(&layout().logs())
    }

    pub fn files(&self, extension: &str) -> Vec<std::path::PathBuf> {
        let mut files = self.world.state().disk.files();
        files.retain(|path| path.extension().is_some_and(|it| it == extension));
        files
    }

    /// Reads a partition from its start, and checks that each record is the one written there.
    pub fn read(&mut self, partition: i32) -> Vec<(i64, Record)> {
        let ((mut next, end), mut found) = (self.span(partition), Vec::new());
        while next < end {
            let response =
                self.client.call(&mut self.broker, &fetch_request(TOPIC, partition, next)).unwrap();
            let data = &response.responses[0].partitions[0];
            if data.error_code == OUT_OF_RANGE && self.span(partition).0 > next {
                return self.read(partition);
            }
            assert_eq!(data.error_code, 0, "at offset {next}");
            let before = next;
            for batch in batch::batches(data.records.as_ref().unwrap()).map(Result::unwrap) {
                assert!(batch.header.total_bytes() > HEADER_BYTES, "an empty batch is sent");
                if batch.header.is_control() {
                    next = batch.next_offset();
                    continue;
                }
                for record in RecordReader::new().read(batch).unwrap().map(Result::unwrap) {
                    let key = u32::from_le_bytes(record.key.unwrap().try_into().unwrap());
                    let read = Record {
                        key,
                        value: record.value.map(Vec::from),
                        unix_ms: record.timestamp_ms,
                    };
                    assert!(read == self.partitions[partition as usize].records[&record.offset]);
                    found.extend((record.offset >= next).then_some((record.offset, read)));
                }
                next = batch.next_offset();
            }
            assert!(next > before, "a consumer is stuck at {next}");
        }
        assert!(found.is_sorted_by(|a, b| a.0 < b.0));
        found
    }

    /// Checks that nothing after the partitions' starts is missing, unless compaction may drop it.
    pub fn check(&mut self) {
        assert_eq!(self.broker.findings, []);
        for partition in self.partitions() {
            let (end, found) = (self.span(partition).1, self.read(partition));
            let known = &mut self.partitions[partition as usize];
            assert!(end == known.acked || end == known.end, "it ends at {end}");
            known.end_at(end);
            let written = known.records.range(known.start..).map(|(&at, it)| (at, it.clone()));
            let found = found.into_iter().filter(|(offset, _)| *offset >= known.start);
            if self.is_compacted {
                assert!(table(found) == table(written), "partition {partition} has other values");
            } else {
                assert!(found.eq(written), "partition {partition} has lost records");
            }
        }
    }

    /// Runs `prepare` and then `work`, with a crash at each disk operation of `work` in turn. After
    /// each, nothing may be lost, and `settle` must pass. Returns how many steps `work` has.
    pub fn crash_at_every_step(
        prepare: impl Fn(World) -> Self,
        work: impl Fn(&mut Self) -> Option<()>,
        settle: impl Fn(&mut Self),
    ) -> u64 {
        let seed = seed();
        let attempt = |step: u64| {
            let mut ledger = prepare(new_world(seed));
            let steps_before = ledger.world.state().disk_steps;
            ledger.world.state().stop_at = Some(steps_before + step);
            let was_over = work(&mut ledger).is_some() && !ledger.world.has_stopped();
            if step.is_multiple_of(3) {
                // What a kill leaves in the device's cache is still there to be lost.
                ledger.restart(Crash::Kill);
                assert!(ledger.broker.idle(Duration::from_millis(step % 5)));
            }
            ledger.restart(Crash::PowerCut);
            ledger.check();
            settle(&mut ledger);
            ledger.check();
            Ok(was_over)
        };
        at_every_step(attempt).unwrap()
    }
}

/// What a consumer that applies the records ends up with: each key's last offset.
fn table(records: impl Iterator<Item = (i64, Record)>) -> BTreeMap<u32, i64> {
    let mut table = BTreeMap::new();
    for (offset, Record { key, value, .. }) in records {
        match value {
            Some(_) => table.insert(key, offset),
            None => table.remove(&key),
        };
    }
    table
}
