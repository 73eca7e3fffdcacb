//! The requests of administration.

use super::*;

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

pub const DESCRIBE_CONFIGS: Layout = Layout {
    versions: 1..=4,
    first_flexible: 4,
    fields: &[
        (0..=LATEST, Array(&RESOURCE_TO_DESCRIBE)),
        (1..=LATEST, BOOL), // include synonyms
        (3..=LATEST, BOOL), // include documentation
    ],
};

const RESOURCE_TO_DESCRIBE: Type = Struct(&[
    (0..=LATEST, I8),                     // kind
    (0..=LATEST, String),                 // name
    (0..=LATEST, NullableArray(&String)), // settings
]);

pub const ALTER_CONFIGS: Layout = Layout {
    versions: 0..=2,
    first_flexible: 2,
    fields: &[
        (0..=LATEST, Array(&RESOURCE_TO_ALTER)),
        (0..=LATEST, BOOL), // validate only
    ],
};

const RESOURCE_TO_ALTER: Type = Struct(&[
    (0..=LATEST, I8),     // kind
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&TOPIC_SETTING)),
]);

pub const INCREMENTAL_ALTER_CONFIGS: Layout = Layout {
    versions: 0..=1,
    first_flexible: 1,
    fields: &[
        (0..=LATEST, Array(&RESOURCE_TO_EDIT)),
        (0..=LATEST, BOOL), // validate only
    ],
};

const RESOURCE_TO_EDIT: Type = Struct(&[
    (0..=LATEST, I8),     // kind
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&EDIT)),
]);

const EDIT: Type = Struct(&[
    (0..=LATEST, String),         // name
    (0..=LATEST, I8),             // operation
    (0..=LATEST, NullableString), // value
]);

pub const CREATE_PARTITIONS: Layout = Layout {
    versions: 0..=3,
    first_flexible: 2,
    fields: &[
        (0..=LATEST, Array(&TOPIC_TO_WIDEN)),
        (0..=LATEST, I32),  // time-out
        (0..=LATEST, BOOL), // validate only
    ],
};

const TOPIC_TO_WIDEN: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, I32),    // partitions
    (0..=LATEST, NullableArray(&REPLICAS)),
]);

const REPLICAS: Type = Struct(&[
    (0..=LATEST, Array(&I32)), // brokers
]);

pub const DESCRIBE_CLUSTER: Layout = Layout {
    versions: 0..=2,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, BOOL), // include authorized operations
        (1..=LATEST, I8),   // endpoint type
        (2..=LATEST, BOOL), // include fenced brokers
    ],
};

pub const DESCRIBE_LOG_DIRS: Layout = Layout {
    versions: 1..=4,
    first_flexible: 2,
    fields: &[(0..=LATEST, NullableArray(&NAMED_PARTITIONS))],
};

pub const DESCRIBE_PRODUCERS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[(0..=LATEST, Array(&NAMED_PARTITIONS))],
};

pub const ALTER_PARTITION_REASSIGNMENTS: Layout = Layout {
    versions: 0..=1,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, I32),  // time-out
        (1..=LATEST, BOOL), // allow another replication factor
        (0..=LATEST, Array(&TOPIC_TO_MOVE)),
    ],
};

const TOPIC_TO_MOVE: Type = Struct(&[
    (0..=LATEST, String), // name
    (0..=LATEST, Array(&PARTITION_TO_MOVE)),
]);

const PARTITION_TO_MOVE: Type = Struct(&[
    (0..=LATEST, I32),                 // index
    (0..=LATEST, NullableArray(&I32)), // replicas
]);

pub const LIST_PARTITION_REASSIGNMENTS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, I32), // time-out
        (0..=LATEST, NullableArray(&NAMED_PARTITIONS)),
    ],
};

pub const DESCRIBE_QUORUM: Layout =
    Layout { versions: 0..=2, first_flexible: 0, fields: &[(0..=LATEST, Array(&QUORUM_TOPIC))] };

const QUORUM_TOPIC: Type = Struct(&[
    (0..=LATEST, String),                               // name
    (0..=LATEST, Array(&Struct(&[(0..=LATEST, I32)]))), // partitions
]);

pub const ELECT_LEADERS: Layout = Layout {
    versions: 0..=2,
    first_flexible: 2,
    fields: &[
        (1..=LATEST, I8), // type
        (0..=LATEST, NullableArray(&NAMED_PARTITIONS)),
        (0..=LATEST, I32), // time-out
    ],
};

pub const DESCRIBE_TOPIC_PARTITIONS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[
        (0..=LATEST, Array(&NAMED_TOPIC)),
        (0..=LATEST, I32), // limit
        (0..=LATEST, NullableStruct(&CURSOR)),
    ],
};

const NAMED_TOPIC: Type = Struct(&[(0..=LATEST, String)]);

const CURSOR: Type = Struct(&[
    (0..=LATEST, String), // topic
    (0..=LATEST, I32),    // partition
]);

pub const LIST_CONFIG_RESOURCES: Layout =
    Layout { versions: 0..=1, first_flexible: 0, fields: &[(1..=LATEST, Array(&I8))] };
