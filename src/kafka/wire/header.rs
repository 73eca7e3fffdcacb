//! The header that starts every request.
//!
//! It is read in two steps, because the API and version in its first part decide the layout of
//! its second.

use super::{Malformed, Reader};

/// The part of the header that is the same for every request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub api_key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHeader {
    const FIXED_BYTES: usize = 8;

    /// Reads the start of `frame`, which is a request without its size prefix.
    pub fn parse(frame: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(frame, false);
        Ok(Self { api_key: reader.i16()?, version: reader.i16()?, correlation_id: reader.i32()? })
    }

    /// The client's id, unchecked, if `start` has all of it. A null one is empty.
    #[inline]
    pub fn client_id(start: &[u8]) -> Option<&[u8]> {
        let (length, rest) = start.get(Self::FIXED_BYTES..)?.split_first_chunk()?;
        rest.get(..i16::from_be_bytes(*length).max(0) as usize)
    }

    /// Reads the rest of the header of `frame`, and returns the client's id and the body.
    pub fn split(frame: &[u8], flexible: bool) -> Result<(Option<&str>, &[u8]), Malformed> {
        // The client id has a classic length even in a flexible header.
        let mut reader = Reader::new(frame, false);
        reader.take(Self::FIXED_BYTES)?;
        let client_id = reader.nullable_string()?;

        let rest = &frame[reader.position()..];
        let mut reader = Reader::new(rest, flexible);
        reader.skip_tags()?;
        Ok((client_id, &rest[reader.position()..]))
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages;

    use super::*;
    use crate::kafka::wire::testing::{encode, for_each_case};

    #[test]
    fn reads_what_kafka_protocol_writes_and_nothing_shorter() {
        for_each_case(1..=2, |random, header_version| {
            let flexible = header_version == 2;
            let sent = messages::RequestHeader::default()
                .with_request_api_key(random.any())
                .with_request_api_version(random.any())
                .with_correlation_id(random.any())
                .with_client_id(random.maybe(|random| random.text()))
                .with_unknown_tagged_fields(random.tags());
            let header = encode(&sent, header_version);
            let frame = [&header[..], b"body"].concat();

            let expected = RequestHeader {
                api_key: sent.request_api_key,
                version: sent.request_api_version,
                correlation_id: sent.correlation_id,
            };
            assert_eq!(RequestHeader::parse(&frame), Ok(expected));
            let parts = RequestHeader::split(&frame, flexible);
            assert_eq!(parts, Ok((sent.client_id.as_deref(), &b"body"[..])));
            for len in 0..header.len() {
                assert!(RequestHeader::split(&frame[..len], flexible).is_err());
            }
        });
    }
}
