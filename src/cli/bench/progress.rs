//! A run's progress bar, which shows only if standard error is a terminal.

use indicatif::style::TemplateError;
use indicatif::{ProgressBar, ProgressStyle};

use crate::perf::report::{grouped, micros};
use crate::perf::{Phase, Progress, Workload};

pub fn bar(workload: &Workload) -> Result<ProgressBar, TemplateError> {
    let style = ProgressStyle::with_template(match workload.messages {
        Some(_) => "{prefix:10} {elapsed:4} {wide_msg}",
        None => "{prefix:10} {bar:24} {wide_msg}",
    })?;
    let total = workload.warmup + workload.duration;
    Ok(ProgressBar::new(total.as_millis() as u64).with_style(style).with_prefix("setting up"))
}

/// `offered_per_s` is the present rate of a sweep.
pub fn show(bar: &ProgressBar, offered_per_s: Option<u64>, progress: Progress) {
    bar.set_prefix(match progress.phase {
        Phase::Preload => "preloading",
        Phase::Compaction => "compacting",
        Phase::Lookup => "looking up",
        Phase::ReadBack => "reading",
        Phase::Work => "working",
        Phase::Warmup => "warming up",
        Phase::Measure => "measuring",
        Phase::Drain => "finishing",
    });
    if progress.phase != Phase::Preload {
        bar.set_position(progress.elapsed.as_millis() as u64);
    }
    let count = |count: f64, what| (count > 0.0).then(|| format!("{} {what}", grouped(count)));
    let parts = [
        count(offered_per_s.unwrap_or(0) as f64, "offered/s"),
        count(progress.produced_per_s, "produced/s"),
        count(progress.consumed_per_s, "consumed/s"),
        progress.p99_us.map(|us| format!("p99 {}", micros(us as f64))),
        count(progress.failed_requests as f64, "failed"),
    ];
    bar.set_message(parts.into_iter().flatten().collect::<Vec<_>>().join("  "));
}
