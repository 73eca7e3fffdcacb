//! The requests of consumer groups.

use super::*;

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
        (0..=1, Array(&NAMED_PARTITIONS)),
        (2..=7, NullableArray(&NAMED_PARTITIONS)),
        (8..=LATEST, Array(&OFFSET_FETCH_GROUP)),
        (7..=LATEST, BOOL), // require stable offsets
    ],
};

const OFFSET_FETCH_GROUP: Type = Struct(&[
    (8..=LATEST, String),         // group
    (9..=LATEST, NullableString), // member id
    (9..=LATEST, I32),            // member epoch
    (8..=LATEST, NullableArray(&NAMED_PARTITIONS)),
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

pub const JOIN_GROUP: Layout = Layout {
    versions: 0..=9,
    first_flexible: 6,
    fields: &[
        (0..=LATEST, String),              // group
        (0..=LATEST, I32),                 // session time-out
        (1..=LATEST, I32),                 // rebalance time-out
        (0..=LATEST, String),              // member id
        (5..=LATEST, NullableString),      // instance id
        (0..=LATEST, String),              // protocol type
        (0..=LATEST, Array(&NAMED_BYTES)), // protocols
        (8..=LATEST, NullableString),      // reason
    ],
};

const NAMED_BYTES: Type = Struct(&[
    (0..=LATEST, String), // a protocol, or a member
    (0..=LATEST, Bytes),
]);

pub const SYNC_GROUP: Layout = Layout {
    versions: 0..=5,
    first_flexible: 4,
    fields: &[
        (0..=LATEST, String),              // group
        (0..=LATEST, I32),                 // generation
        (0..=LATEST, String),              // member id
        (3..=LATEST, NullableString),      // instance id
        (5..=LATEST, NullableString),      // protocol type
        (5..=LATEST, NullableString),      // protocol
        (0..=LATEST, Array(&NAMED_BYTES)), // assignments
    ],
};

pub const HEARTBEAT: Layout = Layout {
    versions: 0..=4,
    first_flexible: 4,
    fields: &[
        (0..=LATEST, String),         // group
        (0..=LATEST, I32),            // generation
        (0..=LATEST, String),         // member id
        (3..=LATEST, NullableString), // instance id
    ],
};

pub const LEAVE_GROUP: Layout = Layout {
    versions: 0..=5,
    first_flexible: 4,
    fields: &[
        (0..=LATEST, String), // group
        (0..=2, String),      // member id
        (3..=LATEST, Array(&LEAVER)),
    ],
};

const LEAVER: Type = Struct(&[
    (0..=LATEST, String),         // member id
    (0..=LATEST, NullableString), // instance id
    (5..=LATEST, NullableString), // reason
]);

pub const DESCRIBE_GROUPS: Layout = Layout {
    versions: 0..=6,
    first_flexible: 5,
    fields: &[
        (0..=LATEST, Array(&String)), // groups
        (3..=LATEST, BOOL),           // include authorized operations
    ],
};

pub const LIST_GROUPS: Layout = Layout {
    versions: 0..=5,
    first_flexible: 3,
    fields: &[
        (4..=LATEST, Array(&String)), // states
        (5..=LATEST, Array(&String)), // types
    ],
};

pub const DELETE_GROUPS: Layout = Layout {
    versions: 0..=2,
    first_flexible: 2,
    fields: &[
        (0..=LATEST, Array(&String)), // groups
    ],
};

pub const OFFSET_DELETE: Layout = Layout {
    versions: 0..=0,
    first_flexible: LATEST,
    fields: &[
        (0..=LATEST, String), // group
        (0..=LATEST, Array(&NAMED_PARTITIONS)),
    ],
};

pub const CONSUMER_GROUP_HEARTBEAT: Layout = Layout {
    versions: 0..=1,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, String),                 // group
        (0..=LATEST, String),                 // member id
        (0..=LATEST, I32),                    // member epoch
        (0..=LATEST, NullableString),         // instance id
        (0..=LATEST, NullableString),         // rack id
        (0..=LATEST, I32),                    // rebalance time-out
        (0..=LATEST, NullableArray(&String)), // topics
        (1..=LATEST, NullableString),         // pattern
        (0..=LATEST, NullableString),         // assignor
        (0..=LATEST, NullableArray(&OWNED_TOPIC)),
    ],
};

const OWNED_TOPIC: Type = Struct(&[
    (0..=LATEST, UUID),        // id
    (0..=LATEST, Array(&I32)), // partitions
]);

pub const CONSUMER_GROUP_DESCRIBE: Layout = Layout {
    versions: 0..=1,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, Array(&String)), // groups
        (0..=LATEST, BOOL),           // include authorized operations
    ],
};
