//! A latency distribution, as a report stores it.

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub mean_us: f64,
    pub p50_us: u64,
    pub p90_us: u64,
    pub p99_us: u64,
    pub p99_9_us: u64,
    pub p99_99_us: u64,
    pub max_us: u64,
    /// Pairs of a percentile and its latency in microseconds, as far out as `count` supports.
    pub distribution: Vec<(f64, u64)>,
}

impl Latency {
    /// Summarises a histogram of microseconds, unless it is empty.
    pub fn of(histogram: &Histogram<u64>) -> Option<Self> {
        const STEPS_PER_NINE: f64 = 10.0;
        let at = |percentile| histogram.value_at_percentile(percentile);
        let steps = ((histogram.len() as f64).log10() * STEPS_PER_NINE).ceil() as u32;
        let distribution = (0..=steps)
            .map(|step| 100.0 - 100.0 / 10f64.powf(f64::from(step) / STEPS_PER_NINE))
            .map(|percentile| (percentile, at(percentile)));
        (!histogram.is_empty()).then(|| Self {
            count: histogram.len(),
            mean_us: histogram.mean(),
            p50_us: at(50.0),
            p90_us: at(90.0),
            p99_us: at(99.0),
            p99_9_us: at(99.9),
            p99_99_us: at(99.99),
            max_us: histogram.max(),
            distribution: distribution.collect(),
        })
    }
}
