//! `/v1/transactions`: the oldest of the open transactions that the user may describe.

use serde_json::json;

use super::caller::Caller;
use super::listing::ListPage;
use super::reply::{Body, Refusal};
use crate::auth::Kind;
use crate::format::transaction::{Participant, State, Verdict};
use crate::health::{Oldest, OpenTransaction, OpenTransactions};
use crate::mail::Tasks;
use crate::meta::Catalog;

pub async fn list(Caller { channel, rights }: Caller) -> Result<Body, Refusal> {
    let (asked, mut outcomes) = channel.call(OpenTransactions::ask_all).await?;
    let (Oldest { open, is_complete, is_cut }, unix_ms) =
        (asked.gather(&mut outcomes), jiff::Timestamp::now().as_millisecond());
    let describe = move |catalog: &Catalog, _: &mut Tasks| {
        let partition = |it: &Participant| {
            let Participant::Partition(it) = it else { return None };
            let name = &catalog.with_id(it.topic)?.stored.name;
            rights
                .sees(catalog, Kind::Topic, name)
                .then(|| json!({ "topic": name, "partition": it.index }))
        };
        let describe = |it: &OpenTransaction| {
            let state = match it.stored.state {
                State::Decided(Verdict::Commit) => "PrepareCommit",
                State::Decided(Verdict::Abort) => "PrepareAbort",
                _ => "Ongoing",
            };
            json!({
                "transactional_id": it.id, "producer_id": it.stored.writer.id.to_string(), "state": state,
                "age_ms": it.age(unix_ms).as_millis() as u64, "timeout_ms": it.stored.timeout_ms,
                "partitions": Vec::from_iter(it.stored.participants.iter().filter_map(partition)),
            })
        };
        let errors = [
            (!is_complete, "some coordinators do not answer"),
            (is_cut, "there may be more, or more partitions; `keelmq txn list` shows all"),
        ];
        let errors =
            Vec::from_iter(errors.into_iter().filter(|it| it.0).map(|it| it.1.to_string()));
        ListPage::whole(
            "transactions",
            open.iter()
                .filter(|it| rights.sees(catalog, Kind::TransactionalId, &it.id))
                .map(describe),
            &errors,
        )
    };
    Ok(channel.call(describe).await?.0)
}
