//! The requests of share groups.

use super::{
    Array, BOOL, Bytes, I8, I32, I64, LATEST, Layout, NAMED_PARTITIONS, NullableArray,
    NullableString, String, Struct, Type, UUID,
};

pub const SHARE_GROUP_HEARTBEAT: Layout = Layout {
    versions: 1..=1,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, String),                 // group
        (0..=LATEST, String),                 // member id
        (0..=LATEST, I32),                    // member epoch
        (0..=LATEST, NullableString),         // rack id
        (0..=LATEST, NullableArray(&String)), // topics
    ],
};

pub const SHARE_GROUP_DESCRIBE: Layout = Layout {
    versions: 1..=1,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, Array(&String)), // groups
        (0..=LATEST, BOOL),           // include authorized operations
    ],
};

pub const SHARE_FETCH: Layout = Layout {
    versions: 1..=2,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, NullableString), // group
        (0..=LATEST, NullableString), // member id
        (0..=LATEST, I32),            // session epoch
        (0..=LATEST, I32),            // longest wait
        (0..=LATEST, I32),            // least bytes
        (0..=LATEST, I32),            // most bytes
        (0..=LATEST, I32),            // most records
        (0..=LATEST, I32),            // batch size
        (2..=LATEST, I8),             // acquire mode
        (2..=LATEST, BOOL),           // renews
        (0..=LATEST, Array(&ACKNOWLEDGED_TOPIC)),
        (0..=LATEST, Array(&FORGOTTEN_TOPIC)),
    ],
};

pub const SHARE_ACKNOWLEDGE: Layout = Layout {
    versions: 1..=2,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, NullableString), // group
        (0..=LATEST, NullableString), // member id
        (0..=LATEST, I32),            // session epoch
        (2..=LATEST, BOOL),           // renews
        (0..=LATEST, Array(&ACKNOWLEDGED_TOPIC)),
    ],
};

const ACKNOWLEDGED_TOPIC: Type = Struct(&[
    (0..=LATEST, UUID), // id
    (0..=LATEST, Array(&ACKNOWLEDGED_PARTITION)),
]);

const ACKNOWLEDGED_PARTITION: Type = Struct(&[
    (0..=LATEST, I32), // index
    (0..=LATEST, Array(&ACKNOWLEDGEMENT)),
]);

const ACKNOWLEDGEMENT: Type = Struct(&[
    (0..=LATEST, I64), // first offset
    (0..=LATEST, I64), // last offset
    // An array of types. Each takes only a byte in memory, so they do not count as elements.
    (0..=LATEST, Bytes),
]);

const FORGOTTEN_TOPIC: Type = Struct(&[
    (0..=LATEST, UUID),        // id
    (0..=LATEST, Array(&I32)), // partitions
]);

pub const DESCRIBE_SHARE_GROUP_OFFSETS: Layout =
    Layout { versions: 0..=1, first_flexible: 0, fields: &[(0..=LATEST, Array(&DESCRIBED_GROUP))] };

const DESCRIBED_GROUP: Type = Struct(&[
    (0..=LATEST, String), // group
    (0..=LATEST, NullableArray(&NAMED_PARTITIONS)),
]);

pub const ALTER_SHARE_GROUP_OFFSETS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, String), // group
        (0..=LATEST, Array(&ALTERED_TOPIC)),
    ],
};

const ALTERED_TOPIC: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&ALTERED_PARTITION)),
]);

const ALTERED_PARTITION: Type = Struct(&[
    (0..=LATEST, I32), // index
    (0..=LATEST, I64), // start offset
]);

pub const DELETE_SHARE_GROUP_OFFSETS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, String),                                  // group
        (0..=LATEST, Array(&Struct(&[(0..=LATEST, String)]))), // topics
    ],
};
