//! The metrics of quotas, for all clients together. `keelmq client list` tells them apart.

use super::text::{Ended, Text, Type};
use crate::quota::{Key, Limit, Rate, Registry};

pub async fn write(text: &mut Text, registry: &Registry) -> Result<(), Ended> {
    let help = "Requests and connections that a quota has held back.";
    text.family("keelmq_throttled_total", Type::Counter, help);
    for rate in Rate::ALL {
        text.sample(&[("quota", Key::Rate(rate).name())], registry.throttling(rate).0).await?;
    }
    let help = "How long connections have been made to wait for a quota.";
    text.family("keelmq_throttled_seconds_total", Type::Counter, help);
    for rate in Rate::ALL {
        let seconds = registry.throttling(rate).1.as_secs_f64();
        text.sample(&[("quota", Key::Rate(rate).name())], seconds).await?;
    }
    let help = "Connections, topics, groups and batches refused at a user's limit.";
    text.family("keelmq_quota_refusals_total", Type::Counter, help);
    for limit in Limit::ALL {
        text.sample(&[("quota", Key::Limit(limit).name())], registry.refusals(limit)).await?;
    }
    Ok(())
}
