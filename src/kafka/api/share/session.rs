//! The rules of a share session. Each request carries the next epoch, and names only the partitions that come and go.

use std::collections::BTreeSet;
use std::hash::Hasher;
use std::sync::Arc;

use kafka_protocol::ResponseError as Code;
use siphasher::sip128::{Hasher128, SipHasher13};

use crate::base::budget::Budget;
use crate::base::ids::TopicPartition;
use crate::kafka::error::Refusal;
use crate::mail::queue::Holder;
use crate::mail::share_session::ShareSession;

pub const OPENS: i32 = 0;
pub const CLOSES: i32 = -1;
/// Stock clients have one on each connection.
const MAX_PER_CONNECTION: usize = 64;
/// About what a session and each of its partitions take.
const SESSION_BYTES: usize = 512;
const PARTITION_BYTES: usize = 2 * size_of::<TopicPartition>();

pub struct Request<'a> {
    pub group: &'a str,
    pub member_id: &'a str,
    pub epoch: i32,
    pub added: Vec<TopicPartition>,
    pub forgotten: Vec<TopicPartition>,
}

/// Moves one of a connection's `sessions` on, and returns its place. The caller removes one that the request closes.
pub fn advance(
    sessions: &mut Vec<ShareSession>,
    request: Request,
    budget: &Budget,
) -> Result<usize, Refusal> {
    let Request { group, member_id, epoch, added, forgotten } = request;
    let mut hasher = SipHasher13::new();
    hasher.write(member_id.as_bytes());
    let holder = Holder(hasher.finish128().as_u128());
    let full = || {
        Refusal::new(
            Code::ShareSessionLimitReached,
            "share sessions have used up their memory; raise the broker's --memory",
        )
    };
    let at = match sessions.iter().position(|it| it.holder == holder && it.group == group) {
        // The member keeps what it holds.
        Some(at) if epoch == OPENS => {
            sessions[at].partitions.clear();
            at
        }
        Some(at) if epoch == CLOSES => return Ok(at),
        Some(at) if epoch == sessions[at].epoch => at,
        Some(_) => {
            return Err(Refusal::new(
                Code::InvalidShareSessionEpoch,
                "the epoch is not the session's next",
            ));
        }
        None if epoch != OPENS => {
            return Err(Refusal::new(
                Code::ShareSessionNotFound,
                "the member has no session on this connection",
            ));
        }
        None if sessions.len() >= MAX_PER_CONNECTION => {
            return Err(Refusal::new(
                Code::ShareSessionLimitReached,
                format!("a connection has at most {MAX_PER_CONNECTION} sessions"),
            ));
        }
        None => {
            let (partitions, permit, life) = (BTreeSet::new(), budget.permit(), Arc::default());
            sessions.push(ShareSession {
                group: group.into(),
                holder,
                epoch,
                partitions,
                permit,
                life,
            });
            sessions.len() - 1
        }
    };
    let session = &mut sessions[at];
    let count_before = session.partitions.len();
    session.epoch = epoch.checked_add(1).unwrap_or(1);
    session.partitions.extend(added);
    forgotten.iter().for_each(|it| _ = session.partitions.remove(it));
    session.permit.resize(SESSION_BYTES + group.len() + session.partitions.len() * PARTITION_BYTES);
    if session.permit.budget().is_spent()
        && (epoch == OPENS || session.partitions.len() > count_before)
    {
        sessions.swap_remove(at);
        return Err(full());
    }
    Ok(at)
}
