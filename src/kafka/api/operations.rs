//! What a client may do with a resource, for the replies that report it. Tools hide what is not
//! reported as allowed. There are no ACLs, so that is every operation that the resource has.

/// Kafka's code for each, which is its bit in a set.
#[derive(Clone, Copy)]
enum Operation {
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
}

const NOT_ASKED: i32 = i32::MIN;

#[derive(Clone, Copy)]
pub enum Resource {
    Cluster,
    Group,
    Topic,
}

impl Resource {
    /// The value of a reply's `authorized_operations`.
    pub fn operations(self, is_asked: bool) -> i32 {
        use Operation::*;
        let own: &[Operation] = match self {
            _ if !is_asked => return NOT_ASKED,
            Self::Cluster => &[Create, Alter, ClusterAction, IdempotentWrite],
            Self::Group => &[Read, Delete],
            Self::Topic => &[Read, Write, Create, Delete, Alter],
        };
        let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        all.fold(0, |set, &operation| set | 1 << operation as i32)
    }
}
