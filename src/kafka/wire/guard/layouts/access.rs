//! The requests of authentication, users, ACLs and quotas.

use super::*;

pub const SASL_HANDSHAKE: Layout = Layout {
    versions: 0..=1,
    first_flexible: LATEST,
    fields: &[(0..=LATEST, String)], // mechanism
};

pub const SASL_AUTHENTICATE: Layout = Layout {
    versions: 0..=2,
    first_flexible: 2,
    fields: &[(0..=LATEST, Bytes)], // token
};

pub const CREATE_ACLS: Layout =
    Layout { versions: 1..=3, first_flexible: 2, fields: &[(0..=LATEST, Array(&ACL))] };

const ACL: Type = Struct(&[
    (0..=LATEST, I8),     // kind
    (0..=LATEST, String), // name
    (0..=LATEST, I8),     // pattern
    (0..=LATEST, String), // principal
    (0..=LATEST, String), // host
    (0..=LATEST, I8),     // operation
    (0..=LATEST, I8),     // permission
]);

pub const DESCRIBE_ACLS: Layout = Layout { versions: 1..=3, first_flexible: 2, fields: FILTER };

pub const DELETE_ACLS: Layout =
    Layout { versions: 1..=3, first_flexible: 2, fields: &[(0..=LATEST, Array(&Struct(FILTER)))] };

const FILTER: &[Field] = &[
    (0..=LATEST, I8),             // kind
    (0..=LATEST, NullableString), // name
    (0..=LATEST, I8),             // pattern
    (0..=LATEST, NullableString), // principal
    (0..=LATEST, NullableString), // host
    (0..=LATEST, I8),             // operation
    (0..=LATEST, I8),             // permission
];

pub const DESCRIBE_USER_SCRAM_CREDENTIALS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[(0..=LATEST, NullableArray(&Struct(&[(0..=LATEST, String)])))], // users
};

pub const ALTER_USER_SCRAM_CREDENTIALS: Layout = Layout {
    versions: 0..=0,
    first_flexible: 0,
    fields: &[(0..=LATEST, Array(&DELETION)), (0..=LATEST, Array(&UPSERTION))],
};

const DELETION: Type = Struct(&[
    (0..=LATEST, String), // user
    (0..=LATEST, I8),     // mechanism
]);

const UPSERTION: Type = Struct(&[
    (0..=LATEST, String), // user
    (0..=LATEST, I8),     // mechanism
    (0..=LATEST, I32),    // iterations
    (0..=LATEST, Bytes),  // salt
    (0..=LATEST, Bytes),  // salted password
]);

pub const DESCRIBE_CLIENT_QUOTAS: Layout = Layout {
    versions: 0..=1,
    first_flexible: 1,
    fields: &[
        (0..=LATEST, Array(&QUOTA_COMPONENT)),
        (0..=LATEST, BOOL), // strict
    ],
};

const QUOTA_COMPONENT: Type = Struct(&[
    (0..=LATEST, String),         // entity type
    (0..=LATEST, I8),             // match type
    (0..=LATEST, NullableString), // name
]);

pub const ALTER_CLIENT_QUOTAS: Layout = Layout {
    versions: 0..=1,
    first_flexible: 1,
    fields: &[
        (0..=LATEST, Array(&QUOTA_ENTRY)),
        (0..=LATEST, BOOL), // validate only
    ],
};

const QUOTA_ENTRY: Type =
    Struct(&[(0..=LATEST, Array(&QUOTA_ENTITY)), (0..=LATEST, Array(&QUOTA_EDIT))]);

const QUOTA_ENTITY: Type = Struct(&[
    (0..=LATEST, String),         // entity type
    (0..=LATEST, NullableString), // name
]);

const QUOTA_EDIT: Type = Struct(&[
    (0..=LATEST, String), // key
    (0..=LATEST, F64),    // value
    (0..=LATEST, BOOL),   // remove
]);
