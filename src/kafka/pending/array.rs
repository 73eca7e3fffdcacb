//! A response that is mostly one long array. Its elements are made and encoded one by one, so it can be
//! built in slices, and only its bytes are ever held whole.

use kafka_protocol::protocol::Encodable;

use crate::base::work::Work;
use crate::kafka::wire::Writer;
use crate::mail::Outcomes;
use crate::net::{Context, ProtocolError};

/// Making, encoding and dropping one of `kafka-protocol`'s values, for each byte that it encodes to.
pub const ENCODED_BYTE_WORK: Work = Work::nanos(12);

/// Appends the next element, and returns whether there was one.
type EncodeNext =
    Box<dyn FnMut(&mut Outcomes, &Context, &mut Vec<u8>) -> Result<bool, ProtocolError>>;
/// Encodes the response with so many default elements.
type EncodeWith = Box<dyn Fn(usize) -> Result<Vec<u8>, ProtocolError>>;

pub struct ArrayResponse {
    encode_next: EncodeNext,
    encode_with: EncodeWith,
    elements: Vec<u8>,
    count: usize,
    is_complete: bool,
}

impl ArrayResponse {
    /// `respond` puts the array into its response.
    pub fn new<E: Encodable + Default, R: Encodable>(
        version: i16,
        mut next: impl FnMut(&mut Outcomes, &Context) -> Option<E> + 'static,
        respond: impl Fn(Vec<E>) -> R + 'static,
    ) -> Self {
        Self {
            encode_next: Box::new(move |outcomes, context, out| {
                Ok(next(outcomes, context).map(|it| it.encode(out, version)).transpose()?.is_some())
            }),
            encode_with: Box::new(move |count| {
                let (elements, mut out) =
                    (std::iter::repeat_with(E::default).take(count), Vec::new());
                respond(elements.collect()).encode(&mut out, version)?;
                Ok(out)
            }),
            elements: Vec::new(),
            count: 0,
            is_complete: false,
        }
    }

    /// Does a slice, and returns whether the array is complete.
    pub fn build(
        &mut self,
        outcomes: &mut Outcomes,
        context: &mut Context,
    ) -> Result<bool, ProtocolError> {
        while !self.is_complete && context.work < Work::SLICE {
            let before = self.elements.len();
            self.is_complete = !(self.encode_next)(outcomes, context, &mut self.elements)?;
            self.count += usize::from(!self.is_complete);
            context.work += ENCODED_BYTE_WORK * (self.elements.len() - before);
            context.kept_bytes += self.elements.len() - before;
        }
        Ok(self.is_complete)
    }

    /// Appends the whole response.
    pub fn finish(&self, out: &mut Vec<u8>) -> Result<(), ProtocolError> {
        // The responses with no element and with one first differ in the last byte of the array's count.
        let (none, one) = ((self.encode_with)(0)?, (self.encode_with)(1)?);
        let count_end = 1 + none.iter().zip(&one).take_while(|(a, b)| a == b).count();
        // A flexible version writes the count plus one as a varint, and any other the count in four bytes.
        let is_flexible = none[count_end - 1] == 1;
        out.extend(&none[..count_end - if is_flexible { 1 } else { 4 }]);
        Writer::new(out, is_flexible).count(self.count);
        out.extend(&self.elements);
        out.extend(&none[count_end..]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::MetadataResponse;
    use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
    use kafka_protocol::protocol::Message;

    use super::*;

    #[test]
    fn the_bytes_are_those_of_the_whole_response_in_every_version() {
        let topic = |code| MetadataResponseTopic::default().with_error_code(code);
        let respond = |topics| MetadataResponse::default().with_topics(topics);
        for version in MetadataResponse::VERSIONS.min..=MetadataResponse::VERSIONS.max {
            for count in [0, 1, 126, 127, 300] {
                let mut response = ArrayResponse::new(version, |_, _| None, respond);
                (0..count)
                    .for_each(|it| topic(it).encode(&mut response.elements, version).unwrap());
                response.count = count as usize;
                let (mut in_pieces, mut whole) = (Vec::new(), Vec::new());
                response.finish(&mut in_pieces).unwrap();
                respond((0..count).map(topic).collect()).encode(&mut whole, version).unwrap();
                assert_eq!(in_pieces, whole, "version {version}, {count} topics");
            }
        }
    }
}
