//! Seeded random messages, for comparing these codecs with `kafka-protocol`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use uuid::Uuid;

use super::TopicRef;

const CASES_PER_VERSION: u64 = 300;

/// Runs `case` with many seeds for each version, and names both if it fails.
pub fn for_each_case(versions: RangeInclusive<i16>, mut case: impl FnMut(&mut Random, i16)) {
    for version in versions {
        for seed in 0..CASES_PER_VERSION {
            let mut random = Random(StdRng::seed_from_u64(seed));
            let outcome = catch_unwind(AssertUnwindSafe(|| case(&mut random, version)));
            assert!(outcome.is_ok(), "failed at version {version} with seed {seed}");
        }
    }
}

pub fn encode(message: &impl Encodable, version: i16) -> Vec<u8> {
    let mut out = Vec::new();
    message.encode(&mut out, version).unwrap();
    out
}

pub fn decode<M: Decodable>(mut bytes: &[u8], version: i16) -> M {
    M::decode(&mut bytes, version).unwrap()
}

pub fn topic_ref(version: i16, name: &str, id: Uuid) -> TopicRef<'_> {
    if version >= 13 { TopicRef::Id(id) } else { TopicRef::Name(name) }
}

pub struct Random(StdRng);

impl Random {
    pub fn any<T>(&mut self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.0.random()
    }

    pub fn uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.any())
    }

    pub fn text<T: From<StrBytes>>(&mut self) -> T {
        let text = (0..self.length()).map(|_| ['a', '-', 'é'][self.0.random_range(0..3)]).collect();
        StrBytes::from_string(text).into()
    }

    pub fn bytes(&mut self) -> Bytes {
        (0..self.length()).map(|_| self.any::<u8>()).collect()
    }

    pub fn maybe<T>(&mut self, value: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.any::<bool>().then(|| value(self))
    }

    pub fn list<T>(&mut self, mut element: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(0..4)).map(|_| element(self)).collect()
    }

    /// Tags that no schema defines. A classic version does not encode them.
    pub fn tags(&mut self) -> BTreeMap<i32, Bytes> {
        self.list(|random| (random.0.random_range(100..200), random.bytes())).into_iter().collect()
    }

    /// A strict prefix of `bytes`, which must not be empty.
    pub fn prefix<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[..self.0.random_range(0..bytes.len())]
    }

    /// Overwrites a few bytes, mostly with what reads as a null, a zero or a huge length.
    pub fn mutate(&mut self, bytes: &[u8]) -> Vec<u8> {
        let noise = [self.any()];
        let patches: [&[u8]; 6] = [
            &noise,
            &[0],
            &[0xff, 0xff],
            &[0xff, 0xff, 0xff, 0xff],
            &[0x7f, 0xff, 0xff, 0xff],
            &[0xff, 0xff, 0xff, 0xff, 0x0f],
        ];
        let patch = patches[self.0.random_range(0..patches.len())];
        let mut bytes = bytes.to_vec();
        let at = self.0.random_range(0..=bytes.len());
        bytes.splice(at..bytes.len().min(at + patch.len()), patch.iter().copied());
        bytes
    }

    /// Mostly short, and sometimes too long for a varint of one byte.
    fn length(&mut self) -> usize {
        if self.0.random_ratio(1, 16) { 130 } else { self.0.random_range(0..4) }
    }
}
