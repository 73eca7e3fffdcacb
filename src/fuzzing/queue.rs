//! What a share group stores in a log, and the header that delays a message.

use super::Inputs;
use crate::base::position::Offset;
use crate::format::batch::{
    BatchBuilder, Codec, DELIVER_AT, Header, RecordReader, Validator, batches,
};
use crate::format::queue::{
    self, Change, Delayed, Entry, Failure, Outcome, QueueId, Record, Run, Snapshot, Unfinished,
};

const DELAYED: Delayed = Delayed { due_unix_ms: 1 << 40, offset: Offset(9), deliveries: 1 };

pub fn record(input: &[u8]) -> Option<()> {
    let record = Record::decode(input).ok()?;
    assert_eq!(Record::decode(&record.encode()).ok(), Some(record));
    Some(())
}

pub fn records() -> Inputs {
    let unfinished = Unfinished {
        offsets: Offset(3)..Offset(5),
        deliveries: 2,
        failure: Some(Failure::Rejected),
    };
    let run = Run {
        first_chunk: Offset(0),
        entries: 5,
        taken: 1,
        earliest_unix_ms: 1 << 40,
        lowest_offset: Offset(1),
    };
    let snapshot = Snapshot {
        position: Offset(10),
        unfinished: vec![unfinished.clone()],
        delayed: vec![DELAYED],
        runs: vec![run],
        ..Snapshot::default()
    };
    let changes = vec![
        Change::Finished(Offset(1)..Offset(3), Outcome::Accepted),
        Change::Returned(unfinished),
        Change::Delayed(DELAYED),
        Change::Spilled(Offset(1)),
        Change::Due(DELAYED, Some(Offset(1))),
    ];
    [Entry::Snapshot(snapshot), Entry::Changes(changes)]
        .map(|entry| Record { partition: 1, queue: QueueId(2), entry }.encode())
        .into()
}

pub fn chunk(input: &[u8]) -> Option<()> {
    let entries = queue::decode_chunk(input).ok()?;
    assert_eq!(queue::decode_chunk(&queue::encode_chunk(&entries)).ok(), Some(entries));
    Some(())
}

pub fn chunks() -> Inputs {
    vec![queue::encode_chunk(&[DELAYED, Delayed { offset: Offset(11), ..DELAYED }])]
}

/// The scan for delays finds the header in just those records in which a full read does.
pub fn delays(input: &[u8]) -> Option<()> {
    let mut bytes = Vec::new();
    let (&codec, fields) = input.split_first()?;
    let mut builder = BatchBuilder::new(Codec::ALL[usize::from(codec) % Codec::ALL.len()]);
    for record in fields.split(|&it| it == b';') {
        let headers = record.split(|&it| it == b',').map(|header| {
            let mut parts = header.splitn(2, |&it| it == b'=');
            Header { name: parts.next().unwrap_or_default(), value: parts.next() }
        });
        builder.push(0, None, Some(record), &Vec::from_iter(headers));
    }
    builder.finish(None, &mut bytes).ok()?;
    let (mut found, mut reader) = (Vec::new(), RecordReader::new());
    Validator::new().each_delay(&bytes, |offset, _| found.push(offset)).ok()?;
    let records = reader.read(batches(&bytes).next()?.ok()?).ok()?.map(Result::unwrap);
    assert!(
        records
            .filter(|it| it.headers.iter().any(|it| it.name == DELIVER_AT.as_bytes()))
            .map(|it| it.offset)
            .eq(found)
    );
    Some(())
}

pub fn delayed() -> Inputs {
    (0..5)
        .map(|codec| {
            [&[codec][..], b"a=b,deliver-at=1769850000000;deliver-at;deliver=1;deliver-at=soon"]
                .concat()
        })
        .collect()
}
