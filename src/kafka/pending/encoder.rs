//! Encodes a response in fragments, so that neither all its values nor all its bytes exist at once.

use std::marker::PhantomData;
use std::rc::Rc;

use kafka_protocol::protocol::Encodable;

use crate::kafka::wire::Writer;
use crate::net::ProtocolError;

/// Appends the next fragment in a version, and returns whether another follows.
pub type Fragments = Box<dyn FnMut(i16, &mut Vec<u8>) -> Result<bool, ProtocolError>>;

/// The fragments of a `T`.
pub struct Encoder<T>(pub(super) Fragments, PhantomData<T>);

impl<T: Encodable + 'static> Encoder<T> {
    pub fn whole(value: T) -> Self {
        Self::new(Box::new(move |version, out| Ok(value.encode(out, version).map(|()| false)?)))
    }

    /// A value that is mostly one array. `around` puts an array into it, and `element` gives each of `count`.
    pub fn array<E: Encodable + Default + 'static>(
        around: impl Fn(Vec<E>) -> T + 'static,
        count: usize,
        mut element: impl FnMut(usize) -> Encoder<E> + 'static,
    ) -> Self {
        let ends = move |version| ends_of(&around, count, version);
        Self::new(sequence(ends, count, move |index| element(index).0))
    }

    /// Like [`Self::array`], with one whole element for each of `items`.
    pub fn list<I: 'static, E: Encodable + Default + 'static>(
        around: impl Fn(Vec<E>) -> T + 'static,
        items: &Rc<[I]>,
        describe: impl Fn(&I) -> E + 'static,
    ) -> Self {
        let items = Rc::clone(items);
        Self::array(around, items.len(), move |index| Encoder::whole(describe(&items[index])))
    }
}

impl Encoder<()> {
    /// For keelmq's own responses: `head`, and then each of `items`.
    pub fn own<I: 'static>(head: Vec<u8>, items: &Rc<[I]>, encode: fn(&I, &mut Vec<u8>)) -> Self {
        let items = Rc::clone(items);
        let count = items.len();
        let element = move |index| -> Fragments {
            let items = Rc::clone(&items);
            Box::new(move |_, out| {
                encode(&items[index], out);
                Ok(false)
            })
        };
        Self::new(sequence(move |_| Ok([head.clone(), Vec::new()]), count, element))
    }
}

impl<T> Encoder<T> {
    fn new(fragments: Fragments) -> Self {
        Self(fragments, PhantomData)
    }
}

/// What comes before and after the elements of an array of `count`.
pub(super) fn ends_of<E: Default, T: Encodable>(
    around: impl Fn(Vec<E>) -> T,
    count: usize,
    version: i16,
) -> Result<[Vec<u8>; 2], ProtocolError> {
    let (mut head, mut one) = (Vec::new(), Vec::new());
    around(Vec::new()).encode(&mut head, version)?;
    around(vec![E::default()]).encode(&mut one, version)?;
    // The two first differ in the last byte of the array's count.
    let count_end = 1 + head.iter().zip(&one).take_while(|(a, b)| a == b).count();
    let tail = head.split_off(count_end);
    // A flexible version writes the count plus one as a varint, and any other the count in four bytes.
    let is_flexible = head[count_end - 1] == 1;
    head.truncate(count_end - if is_flexible { 1 } else { 4 });
    Writer::new(&mut head, is_flexible).count(count);
    Ok([head, tail])
}

/// The head that `ends` gives, the fragments of each of `count` elements, and the tail.
pub(super) fn sequence(
    ends: impl Fn(i16) -> Result<[Vec<u8>; 2], ProtocolError> + 'static,
    count: usize,
    element: impl FnMut(usize) -> Fragments + 'static,
) -> Fragments {
    let (mut elements, mut current, mut tail) = ((0..count).map(element), None, None);
    Box::new(move |version, out| {
        if tail.is_none() {
            let [head, end] = ends(version)?;
            out.extend(head);
            tail = Some(end);
        }
        if let Some(mut fragments) = current.take().or_else(|| elements.next()) {
            current = fragments(version, out)?.then_some(fragments);
        }
        let has_more = current.is_some() || elements.len() > 0;
        out.extend(tail.iter().filter(|_| !has_more).flatten());
        Ok(has_more)
    })
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataResponse;
    use kafka_protocol::messages::metadata_response::{
        MetadataResponsePartition as Partition, MetadataResponseTopic as Topic,
    };
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn the_fragments_are_the_bytes_of_the_whole_response_in_every_version() {
        let partition = |index: &usize| Partition::default().with_partition_index(*index as i32);
        let topic = |partitions| Topic::default().with_error_code(7).with_partitions(partitions);
        let respond = |topics| MetadataResponse::default().with_topics(topics);
        for version in MetadataResponse::VERSIONS.min..=MetadataResponse::VERSIONS.max {
            for count in [0, 1, 126, 127, 130] {
                let element = move |width| Encoder::list(topic, &(0..width).collect(), partition);
                let mut fragments = Encoder::array(respond, count, element).0;
                let (mut in_pieces, mut whole) = (Vec::new(), Vec::new());
                while fragments(version, &mut in_pieces).unwrap() {}
                let topics = (0..count).map(|it| topic((0..it).map(|it| partition(&it)).collect()));
                respond(topics.collect()).encode(&mut whole, version).unwrap();
                assert_eq!(in_pieces, whole, "version {version}, {count} topics");
            }
        }
    }
}
