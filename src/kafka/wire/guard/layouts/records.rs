//! Produce and Fetch need no guard. Fuzzing holds their own parsers to these layouts.

use super::*;

pub const PRODUCE: Layout = Layout {
    versions: 0..=13,
    first_flexible: 9,
    fields: &[
        (3..=LATEST, NullableString), // transactional id
        (0..=LATEST, I16),            // acks
        (0..=LATEST, I32),            // time-out
        (0..=LATEST, Array(&PRODUCE_TOPIC)),
    ],
};

const PRODUCE_TOPIC: Type = Struct(&[
    (0..=12, String),                                                        // name
    (13..=LATEST, UUID),                                                     // id
    (0..=LATEST, Array(&Struct(&[(0..=LATEST, I32), (0..=LATEST, Bytes)]))), // index, records
]);

pub const FETCH: Layout = Layout {
    versions: 4..=18,
    first_flexible: 12,
    fields: &[
        (0..=14, I32),           // replica id
        (0..=LATEST, Fixed(12)), // longest wait, least and most bytes
        (0..=LATEST, I8),        // isolation level
        (7..=LATEST, Fixed(8)),  // session id and epoch
        (0..=LATEST, Array(&FETCH_TOPIC)),
        (7..=LATEST, Array(&FORGOTTEN_TOPIC)),
        (11..=LATEST, String), // rack
    ],
};

const FETCH_TOPIC: Type =
    Struct(&[(0..=12, String), (13..=LATEST, UUID), (0..=LATEST, Array(&FETCH_PARTITION))]);

const FETCH_PARTITION: Type = Struct(&[
    (0..=LATEST, I32),  // index
    (9..=LATEST, I32),  // current leader epoch
    (0..=LATEST, I64),  // offset
    (12..=LATEST, I32), // last fetched epoch
    (5..=LATEST, I64),  // log start
    (0..=LATEST, I32),  // most bytes
]);

const FORGOTTEN_TOPIC: Type =
    Struct(&[(0..=12, String), (13..=LATEST, UUID), (0..=LATEST, Array(&I32))]);
