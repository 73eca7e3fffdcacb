//! The backup's restore point, and the indexes and frames of its objects.

use super::sealed::{body_of, read_whole, round_trip, seal};
use super::{Inputs, LOG, batch};
use crate::base::ids::{Epoch, LeaderEpoch, Uploader};
use crate::base::position::Offset;
use crate::format::backup::{
    self, Bounds, Extent, FRAME_HEADER_BYTES, Fate, Frame, Key, Object, ObjectId, Point,
};
use crate::format::batch::BatchHeader;
use crate::format::checksum::crc32c;
use crate::format::time::Arrival;

const OWNER: Uploader = Uploader { epoch: Epoch(4), leader_epoch: LeaderEpoch(2) };
const OBJECT: Object =
    Object { id: ObjectId { owner: OWNER, number: 7 }, index_at: 1 << 20, index_bytes: 100 };
const KEY: Key = Key { log: LOG, partition: 3 };

/// An object's name has one meaning, and its size does not overflow.
pub fn point(body: &[u8]) -> Option<()> {
    let point = round_trip(&seal(b"KMQH", &[], body), Point::decode, Point::encode)?;
    for object in point.objects {
        assert_eq!(ObjectId::parse(&object.id.to_string()), Some(object.id));
        assert!(object.bytes() >= object.index_at);
    }
    Some(())
}

pub fn points() -> Inputs {
    let (behind, objects) = (vec![LOG], vec![OBJECT; 2]);
    let point = Point { owner: OWNER, unix_ms: 1 << 40, behind, transaction_records: 9, objects };
    vec![body_of(&point.encode())]
}

/// Each extent lies before the index, and no other object takes the index for its own.
pub fn index(body: &[u8]) -> Option<()> {
    let bytes = seal(b"KMQU", &[OBJECT.id.to_string().as_bytes()], body);
    let decode = |bytes: &[u8]| backup::decode_index(&OBJECT, bytes);
    let extents = round_trip(&bytes, decode, |it| backup::encode_index(OBJECT.id, it))?;
    assert!(extents.iter().all(|it| it.at + it.bytes <= OBJECT.index_at));
    let other = Object { id: ObjectId { number: 8, ..OBJECT.id }, ..OBJECT };
    assert!(backup::decode_index(&other, &bytes).is_err());
    Some(())
}

pub fn indexes() -> Inputs {
    let bounds = Bounds { start: Offset(5), uploaded: Some(Offset(9)), end: Offset(70) };
    let extent = |partition| Extent {
        key: Key { partition, ..KEY },
        bounds,
        is_full: partition == 1,
        has_undecided: partition == 2,
        at: 300 * u64::from(partition),
        bytes: 300,
    };
    vec![body_of(&backup::encode_index(OBJECT.id, &[1, 2].map(extent)))]
}

/// A frame's lead tells its size, and no other partition takes the frame for its own.
pub fn frame(input: &[u8]) -> Option<()> {
    let covered = [LOG.0.as_bytes(), &KEY.partition.to_le_bytes()[..], input.get(4..)?].concat();
    let bytes = [&crc32c(&covered).to_le_bytes(), &input[4..]].concat();
    let frame = read_whole(&bytes, |bytes| Frame::check(KEY, bytes))?.with(&bytes);
    assert_eq!(frame.encode(KEY), bytes[..FRAME_HEADER_BYTES]);
    assert_eq!(Frame::claimed_bytes(&bytes, frame.next_offset()), Some(bytes.len()));
    assert!(Frame::check(Key { partition: 4, ..KEY }, &bytes).is_none());
    Some(())
}

pub fn frames() -> Inputs {
    let fates = [Fate::Counts, Fate::Undecided, Fate::Aborted(Offset(0))].into_iter().cycle();
    let framed = |(batch, fate): (Vec<u8>, Fate)| {
        let header = BatchHeader::parse(&batch).unwrap();
        let frame = Frame { arrival: Arrival(9), fate, header, batch: &batch };
        [&frame.encode(KEY)[..], &batch].concat()
    };
    batch::samples().into_iter().zip(fates).map(framed).collect()
}
