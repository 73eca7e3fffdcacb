//! The fields of each request, in wire order, with the versions that have them.

use super::Type::{Array, Fixed, NullableArray, NullableString, String, Struct};
use super::{Layout, Type};

const BOOL: Type = Fixed(1);
const I8: Type = Fixed(1);
const I16: Type = Fixed(2);
const I32: Type = Fixed(4);
const I64: Type = Fixed(8);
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

pub const CREATE_TOPICS: Layout = Layout {
    versions: 2..=7,
    first_flexible: 5,
    fields: &[
        (0..=LATEST, Array(&NEW_TOPIC)),
        (0..=LATEST, I32),  // time-out
        (1..=LATEST, BOOL), // validate only
    ],
};

const NEW_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, I32),    // partitions
    (0..=LATEST, I16),    // replication factor
    (0..=LATEST, Array(&REPLICA_ASSIGNMENT)),
    (0..=LATEST, Array(&TOPIC_SETTING)),
]);

const REPLICA_ASSIGNMENT: Type = Struct(&[
    (0..=LATEST, I32),         // partition
    (0..=LATEST, Array(&I32)), // brokers
]);

const TOPIC_SETTING: Type = Struct(&[
    (0..=LATEST, String),         // name
    (0..=LATEST, NullableString), // value
]);

pub const DELETE_TOPICS: Layout = Layout {
    versions: 1..=6,
    first_flexible: 4,
    fields: &[
        (6..=LATEST, Array(&TOPIC_TO_DELETE)),
        (0..=5, Array(&String)), // names
        (0..=LATEST, I32),       // time-out
    ],
};

const TOPIC_TO_DELETE: Type = Struct(&[
    (6..=LATEST, NullableString), // name
    (6..=LATEST, UUID),           // id
]);

pub const DELETE_RECORDS: Layout = Layout {
    versions: 0..=2,
    first_flexible: 2,
    fields: &[
        (0..=LATEST, Array(&TOPIC_TO_TRIM)),
        (0..=LATEST, I32), // time-out
    ],
};

const TOPIC_TO_TRIM: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&PARTITION_TO_TRIM)),
]);

const PARTITION_TO_TRIM: Type = Struct(&[
    (0..=LATEST, I32), // index
    (0..=LATEST, I64), // offset
]);

pub const OFFSET_COMMIT: Layout = Layout {
    versions: 2..=9,
    first_flexible: 8,
    fields: &[
        (0..=LATEST, String),         // group
        (1..=LATEST, I32),            // generation or member epoch
        (1..=LATEST, String),         // member id
        (7..=LATEST, NullableString), // instance id
        (2..=4, I64),                 // retention time
        (0..=LATEST, Array(&OFFSET_COMMIT_TOPIC)),
    ],
};

const OFFSET_COMMIT_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&OFFSET_COMMIT_PARTITION)),
]);

const OFFSET_COMMIT_PARTITION: Type = Struct(&[
    (0..=LATEST, I32),            // index
    (0..=LATEST, I64),            // offset
    (6..=LATEST, I32),            // leader epoch
    (0..=LATEST, NullableString), // metadata
]);

pub const OFFSET_FETCH: Layout = Layout {
    versions: 1..=9,
    first_flexible: 6,
    fields: &[
        (0..=7, String), // group
        (0..=1, Array(&OFFSET_FETCH_TOPIC)),
        (2..=7, NullableArray(&OFFSET_FETCH_TOPIC)),
        (8..=LATEST, Array(&OFFSET_FETCH_GROUP)),
        (7..=LATEST, BOOL), // require stable offsets
    ],
};

const OFFSET_FETCH_GROUP: Type = Struct(&[
    (8..=LATEST, String),         // group
    (9..=LATEST, NullableString), // member id
    (9..=LATEST, I32),            // member epoch
    (8..=LATEST, NullableArray(&OFFSET_FETCH_TOPIC)),
]);

const OFFSET_FETCH_TOPIC: Type = Struct(&[
    (0..=LATEST, String),      // name
    (0..=LATEST, Array(&I32)), // partitions
]);

pub const FIND_COORDINATOR: Layout = Layout {
    versions: 0..=6,
    first_flexible: 3,
    fields: &[
        (0..=3, String),              // key
        (1..=LATEST, I8),             // key type
        (4..=LATEST, Array(&String)), // keys
    ],
};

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
