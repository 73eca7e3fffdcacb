//! The requests with which users and ACLs are administered. Reading them needs `Describe` on the
//! cluster, and changing them `Alter`. A change is answered once it is durable and holds on every shard.

pub mod alter_user_scram_credentials;
pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;
pub mod describe_user_scram_credentials;
mod filter;
pub mod sasl;

use std::net::IpAddr;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use super::{Context, Encoder, Kafka, Pending, ProtocolError, Request, Streamed, guard, repeated};
use crate::auth::{ANY, AccessError, Acl, Amendment, Operation};
use crate::kafka::authorize;
use crate::kafka::error::Refusal;
use crate::mail::{Task, TaskHandle};

/// Kafka puts it before a user's name.
const USER: &str = "User:";

fn admit(kafka: &Kafka, context: &Context, operation: Operation) -> Result<(), Refusal> {
    if !kafka.identity.is_guarded {
        let message = "the broker has no listener that authenticates, so it has no users or ACLs";
        return Err(Refusal::new(Code::SecurityDisabled, message));
    }
    authorize::require_on_cluster(context, operation)
}

fn ask(context: &mut Context, amendment: Amendment) -> TaskHandle<Result<(), AccessError>> {
    context.tasks.push(Task::access(amendment))
}

fn invalid(message: impl ToString) -> Refusal {
    Refusal::new(Code::InvalidRequest, message)
}

/// `Some(None)` for any host.
fn parse_host(host: &str) -> Option<Option<IpAddr>> {
    if host == ANY {
        Some(None)
    } else {
        host.parse().ok().map(|ip: IpAddr| Some(ip.to_canonical()))
    }
}

/// An ACL's principal and host, as Kafka spells them.
fn whom(acl: &Acl) -> (StrBytes, StrBytes) {
    let host = acl.host.map_or(ANY.into(), |host| host.to_string());
    (format!("{USER}{}", acl.user).into(), host.into())
}
