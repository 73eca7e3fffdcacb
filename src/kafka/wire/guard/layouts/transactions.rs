//! The requests of transactions.

use super::*;

const TOPIC: Type = Struct(&[
    (0..=LATEST, String),      // name
    (0..=LATEST, Array(&I32)), // partitions
]);

/// Later versions are between brokers.
pub const ADD_PARTITIONS_TO_TXN: Layout = Layout {
    versions: 0..=3,
    first_flexible: 3,
    fields: &[
        (0..=LATEST, String), // transactional id
        (0..=LATEST, I64),    // producer id
        (0..=LATEST, I16),    // producer epoch
        (0..=LATEST, Array(&TOPIC)),
    ],
};

pub const ADD_OFFSETS_TO_TXN: Layout = Layout {
    versions: 0..=4,
    first_flexible: 3,
    fields: &[
        (0..=LATEST, String), // transactional id
        (0..=LATEST, I64),    // producer id
        (0..=LATEST, I16),    // producer epoch
        (0..=LATEST, String), // group
    ],
};

pub const END_TXN: Layout = Layout {
    versions: 0..=5,
    first_flexible: 3,
    fields: &[
        (0..=LATEST, String), // transactional id
        (0..=LATEST, I64),    // producer id
        (0..=LATEST, I16),    // producer epoch
        (0..=LATEST, BOOL),   // commits
    ],
};

pub const TXN_OFFSET_COMMIT: Layout = Layout {
    versions: 0..=5,
    first_flexible: 3,
    fields: &[
        (0..=LATEST, String),         // transactional id
        (0..=LATEST, String),         // group
        (0..=LATEST, I64),            // producer id
        (0..=LATEST, I16),            // producer epoch
        (3..=LATEST, I32),            // generation or member epoch
        (3..=LATEST, String),         // member id
        (3..=LATEST, NullableString), // instance id
        (0..=LATEST, Array(&OFFSETS_TOPIC)),
    ],
};

const OFFSETS_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&OFFSETS_PARTITION)),
]);

const OFFSETS_PARTITION: Type = Struct(&[
    (0..=LATEST, I32),            // index
    (0..=LATEST, I64),            // offset
    (2..=LATEST, I32),            // leader epoch
    (0..=LATEST, NullableString), // metadata
]);

pub const DESCRIBE_TRANSACTIONS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, Array(&String)), // transactional ids
    ],
};

pub const LIST_TRANSACTIONS: Layout = Layout {
    versions: 0..=2,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, Array(&String)), // states
        (0..=LATEST, Array(&I64)),    // producer ids
        (1..=LATEST, I64),            // least duration
        (2..=LATEST, NullableString), // pattern
    ],
};

pub const WRITE_TXN_MARKERS: Layout =
    Layout { versions: 1..=1, first_flexible: 1, fields: &[(1..=LATEST, Array(&MARKER))] };

const MARKER: Type = Struct(&[
    (1..=LATEST, I64),  // producer id
    (1..=LATEST, I16),  // producer epoch
    (1..=LATEST, BOOL), // commits
    (1..=LATEST, Array(&TOPIC)),
    (1..=LATEST, I32), // coordinator epoch
]);
