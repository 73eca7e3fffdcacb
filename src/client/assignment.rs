//! What the members of a classic consumer group tell each other, and the range assignor.
//!
//! Any client may have written these bytes, and the broker passes them on unchecked. So they are
//! read by hand: `kafka-protocol` believes the counts that it reads. Version 0 is written, which
//! every client reads; later versions only add fields at the end, which are not needed here.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};

pub const PROTOCOL_TYPE: &str = "consumer";
pub const ASSIGNOR: &str = "range";

/// Partitions, by topic.
pub type Assignment = BTreeMap<String, Vec<i32>>;

pub fn encode_subscription(topic: &str) -> Bytes {
    encode(1, |out| put_string(out, topic))
}

pub fn decode_subscription(mut bytes: &[u8]) -> Option<BTreeSet<String>> {
    bytes.try_get_i16().ok()?;
    get_list(&mut bytes, get_string)
}

pub fn encode_assignment(assignment: &Assignment) -> Bytes {
    encode(assignment.len(), |out| {
        for (topic, partitions) in assignment {
            put_string(out, topic);
            out.put_i32(partitions.len() as i32);
            partitions.iter().for_each(|&partition| out.put_i32(partition));
        }
    })
}

pub fn decode_assignment(mut bytes: &[u8]) -> Option<Assignment> {
    // What the broker gives a member that the leader left out.
    if bytes.is_empty() {
        return Some(Assignment::new());
    }
    bytes.try_get_i16().ok()?;
    get_list(&mut bytes, |bytes| {
        let topic = get_string(bytes)?;
        let partitions: BTreeSet<_> = get_list(bytes, |bytes| bytes.try_get_i32().ok())?;
        Some((topic, partitions.into_iter().collect()))
    })
}

/// Cuts each topic into one run of partitions for each of its subscribers, in their order. The
/// first ones get what is left over.
pub fn assign_ranges(
    subscriptions: &[BTreeSet<String>],
    partition_counts: &BTreeMap<String, i32>,
) -> Vec<Assignment> {
    let mut assignments = vec![Assignment::new(); subscriptions.len()];
    for (topic, &count) in partition_counts {
        let takers = (0..subscriptions.len()).filter(|&it| subscriptions[it].contains(topic));
        let taker_count = takers.clone().count() as i32;
        for (rank, taker) in (0..count).zip(takers) {
            let start = |rank: i32| rank * (count / taker_count) + rank.min(count % taker_count);
            assignments[taker].insert(topic.clone(), (start(rank)..start(rank + 1)).collect());
        }
    }
    assignments
}

/// The version, a list of `count` items, and no user data.
fn encode(count: usize, put_items: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(0);
    out.put_i32(count as i32);
    put_items(&mut out);
    out.put_i32(-1);
    out.into()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn get_string(bytes: &mut &[u8]) -> Option<String> {
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok()?;
    String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
}

fn get_list<T, List: FromIterator<T>>(
    bytes: &mut &[u8],
    get_item: impl Fn(&mut &[u8]) -> Option<T>,
) -> Option<List> {
    (0..bytes.try_get_i32().ok()?).map(|_| get_item(bytes)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topic_is_cut_among_its_own_subscribers() {
        let subscriptions = [&["a", "b"][..], &["a", "gone"], &["a", "b"], &[]]
            .map(|topics| topics.iter().map(|&topic| topic.to_owned()).collect());
        let counts = [("a".into(), 5), ("b".into(), 1), ("gone".into(), 0)].into();
        assert_eq!(
            format!("{:?}", assign_ranges(&subscriptions, &counts)),
            r#"[{"a": [0, 1], "b": [0]}, {"a": [2, 3]}, {"a": [4]}, {}]"#
        );
    }

    #[test]
    fn bytes_that_are_cut_short_or_claim_too_much_are_refused() {
        let assignment = Assignment::from([("t".into(), vec![1, 2])]);
        let bytes = encode_assignment(&assignment);
        assert_eq!(decode_assignment(&bytes), Some(assignment));
        (1..bytes.len() - 4).for_each(|end| assert_eq!(decode_assignment(&bytes[..end]), None));
        assert_eq!(decode_subscription(b"\0\0\x7f\xff\xff\xff\0\x01t"), None);
    }
}
