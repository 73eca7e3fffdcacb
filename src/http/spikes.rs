//! `/v1/spikes`: this node's recent spikes, each with its cause.

use std::num::NonZeroU64;

use super::caller::Caller;
use super::listing::ListPage;
use super::parameters::{page_size, parsed, values};
use super::reply::{Body, Refusal};
use crate::health::TraceRequest;
use crate::mail::Tasks;
use crate::meta::Catalog;
use crate::trace::spikes;

/// The latest first.
pub async fn list(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [max, threshold] =
        values(parameters, ["max", "threshold_ms"]).map_err(Refusal::bad_request)?;
    let max = page_size(max).map_err(Refusal::bad_request)?;
    let threshold_ms: Option<NonZeroU64> =
        parsed("threshold_ms", threshold, "a whole number from 1").map_err(Refusal::bad_request)?;
    caller.require_cluster().await?;
    let Caller { channel, rights } = caller;
    let (asked, mut outcomes) =
        channel.call(|catalog, tasks| TraceRequest::ask(0, catalog, tasks)).await?;
    let gather =
        move |catalog: &Catalog, _: &mut Tasks| asked.gather(&mut outcomes, catalog, &rights.0);
    let mut trace = channel.call(gather).await?.0;
    trace.shift(
        jiff::Timestamp::now().as_microsecond() - (crate::io::moment().micros() - trace.now_us),
    );
    let threshold_us = threshold_ms.map(|it| it.get().saturating_mul(1000));
    Ok(ListPage::first("spikes", spikes(&[trace], threshold_us), max))
}
