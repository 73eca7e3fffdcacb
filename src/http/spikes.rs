//! `/v1/spikes`: this node's recent spikes, each with its cause.

use super::caller::Caller;
use super::listing::ListPage;
use super::parameters::{page_size, parsed, values};
use super::reply::{Body, Refusal};
use crate::health::TraceRequest;
use crate::mail::Tasks;
use crate::meta::Catalog;
use crate::trace::{FLOOR, spikes};

/// The latest first.
pub async fn list(caller: Caller, parameters: &str) -> Result<Body, Refusal> {
    let [max, threshold] =
        values(parameters, ["max", "threshold_ms"]).map_err(Refusal::bad_request)?;
    let max = page_size(max).map_err(Refusal::bad_request)?;
    let threshold_ms: Option<u64> =
        parsed("threshold_ms", threshold, "a whole number").map_err(Refusal::bad_request)?;
    if threshold_ms.is_some_and(|it| u128::from(it) < FLOOR.as_millis()) {
        return Err(Refusal::bad_request(format!(
            "threshold_ms must be at least {}",
            FLOOR.as_millis()
        )));
    }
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
    let threshold_us = threshold_ms.map(|it| it.saturating_mul(1000));
    let (spikes, left_out) = spikes(&[trace], threshold_us, max);
    Ok(ListPage::first_of("spikes", &spikes, spikes.len() + left_out, max))
}
