//! The fields of each request, in wire order, with the versions that have them.

mod access;
mod admin;
mod groups;
#[cfg(feature = "unstable-internals")]
mod records;
mod share;
mod transactions;

pub use self::access::*;
pub use self::admin::*;
pub use self::groups::*;
#[cfg(feature = "unstable-internals")]
pub use self::records::*;
pub use self::share::*;
pub use self::transactions::*;
use super::Type::{
    Array, Bytes, Fixed, NullableArray, NullableString, NullableStruct, String, Struct,
};
use super::{Field, Layout, Type};

const BOOL: Type = Fixed(1);
const I8: Type = Fixed(1);
const I16: Type = Fixed(2);
const I32: Type = Fixed(4);
const I64: Type = Fixed(8);
const F64: Type = Fixed(8);
const UUID: Type = Fixed(16);

const LATEST: i16 = i16::MAX;

pub const API_VERSIONS: Layout = Layout {
    versions: 0..=4,
    first_flexible: 3,
    fields: &[
        (3..=LATEST, String), // client software name
        (3..=LATEST, String), // client software version
    ],
};

pub const METADATA: Layout = Layout {
    versions: 0..=13,
    first_flexible: 9,
    fields: &[
        (0..=0, Array(&METADATA_TOPIC)),
        (1..=LATEST, NullableArray(&METADATA_TOPIC)),
        (4..=LATEST, BOOL), // allow auto-creation
        (8..=10, BOOL),     // include the cluster's authorized operations
        (8..=LATEST, BOOL), // include the topics' authorized operations
    ],
};

const METADATA_TOPIC: Type = Struct(&[
    (10..=LATEST, UUID),           // id
    (0..=9, String),               // name
    (10..=LATEST, NullableString), // name
]);

pub const LIST_OFFSETS: Layout = Layout {
    versions: 1..=10,
    first_flexible: 6,
    fields: &[
        (0..=LATEST, I32), // replica id
        (2..=LATEST, I8),  // isolation level
        (0..=LATEST, Array(&LIST_OFFSETS_TOPIC)),
        (10..=LATEST, I32), // time-out
    ],
};

const LIST_OFFSETS_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&LIST_OFFSETS_PARTITION)),
]);

const LIST_OFFSETS_PARTITION: Type = Struct(&[
    (0..=LATEST, I32), // index
    (4..=LATEST, I32), // current leader epoch
    (0..=LATEST, I64), // timestamp
]);

pub const INIT_PRODUCER_ID: Layout = Layout {
    versions: 0..=5,
    first_flexible: 2,
    fields: &[
        (0..=LATEST, NullableString), // transactional id
        (0..=LATEST, I32),            // transaction time-out
        (3..=LATEST, I64),            // producer id
        (3..=LATEST, I16),            // producer epoch
    ],
};

pub const OFFSET_FOR_LEADER_EPOCH: Layout = Layout {
    versions: 2..=4,
    first_flexible: 4,
    fields: &[
        (3..=LATEST, I32), // replica id
        (0..=LATEST, Array(&EPOCH_TOPIC)),
    ],
};

const EPOCH_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&EPOCH_PARTITION)),
]);

const EPOCH_PARTITION: Type = Struct(&[
    (0..=LATEST, I32), // index
    (2..=LATEST, I32), // current leader epoch
    (0..=LATEST, I32), // leader epoch
]);

const NAMED_PARTITIONS: Type = Struct(&[
    (0..=LATEST, String),      // topic
    (0..=LATEST, Array(&I32)), // partitions
]);
