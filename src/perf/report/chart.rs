//! Line charts as inline SVG. The page's style sheet gives them their colours.

use std::fmt::Write;
use std::ops::Range;

use super::markup::{escaped, run_class};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 290.0;
/// The edges of the plot; the labels lie outside them.
const LEFT: f64 = 72.0;
const RIGHT: f64 = WIDTH - 28.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;

#[derive(Clone, Copy)]
pub enum Scale {
    /// From zero.
    Linear,
    /// Whole powers of ten.
    Logarithmic,
}

/// How one dimension is spaced and labelled.
pub struct Axis(pub Scale, pub fn(f64) -> String);

/// One run's line.
pub struct Series<'a> {
    pub run: usize,
    pub label: &'a str,
    pub points: Vec<(f64, f64)>,
}

/// A band across the plot, over a span of its horizontal axis.
pub struct Mark {
    pub run: usize,
    pub span: Range<f64>,
    pub label: String,
    pub tip: String,
}

/// An axis fitted to its data.
struct FittedAxis {
    scale: Scale,
    /// At least two, ascending; the first and the last are the ends of the axis.
    ticks: Vec<f64>,
}

impl FittedAxis {
    fn fit(scale: Scale, values: impl Iterator<Item = f64> + Clone) -> Self {
        // A saved report may hold any number, and the count of ticks must stay small.
        let values = values.map(|value| value.clamp(0.0, 1e15));
        let greatest = values.clone().fold(1e-3, f64::max);
        let ticks = match scale {
            Scale::Linear => {
                let power = 10f64.powf((greatest / 6.0).log10().floor());
                let fits = |step: &f64| greatest / step <= 6.0;
                let step = [power, power * 2.0, power * 5.0].into_iter().find(fits);
                let step = step.unwrap_or(power * 10.0);
                (0..=(greatest / step).ceil() as u32).map(|n| f64::from(n) * step).collect()
            }
            Scale::Logarithmic => {
                let low = values.fold(greatest, f64::min).max(1.0).log10().floor() as i32;
                let high = (greatest.log10().ceil() as i32).max(low + 1);
                (low..=high).map(|exponent| 10f64.powi(exponent)).collect()
            }
        };
        Self { scale, ticks }
    }

    /// Where `value` lies, from 0 at the first tick to 1 at the last.
    fn fraction(&self, value: f64) -> f64 {
        let (low, high) = (self.ticks[0], self.ticks[self.ticks.len() - 1]);
        let value = value.clamp(low, high);
        match self.scale {
            Scale::Linear => (value - low) / (high - low),
            Scale::Logarithmic => (value / low).ln() / (high / low).ln(),
        }
    }
}

/// A titled figure, or nothing when no series has a point.
pub fn figure(title: &str, x_axis: Axis, y_axis: Axis, series: &[Series]) -> String {
    marked_figure(title, x_axis, y_axis, series, &[])
}

pub fn marked_figure(
    title: &str,
    x_axis: Axis,
    y_axis: Axis,
    series: &[Series],
    marks: &[Mark],
) -> String {
    let points = series.iter().flat_map(|series| &series.points);
    if points.clone().next().is_none() {
        return String::new();
    }
    let across = FittedAxis::fit(x_axis.0, points.clone().map(|point| point.0));
    let up = FittedAxis::fit(y_axis.0, points.map(|point| point.1));
    let x_of = |value| LEFT + across.fraction(value) * (RIGHT - LEFT);
    let y_of = |value| BOTTOM - up.fraction(value) * (BOTTOM - TOP);

    let mut svg = String::new();
    for &tick in &across.ticks {
        let (x, y, label) = (x_of(tick), BOTTOM + 18.0, x_axis.1(tick));
        let _ = write!(svg, r#"<path class="grid" d="M{x:.1} {TOP}V{BOTTOM}"/>"#);
        let _ = writeln!(svg, r#"<text x="{x:.1}" y="{y}" text-anchor="middle">{label}</text>"#);
    }
    for &tick in &up.ticks {
        let (x, y, label) = (LEFT - 8.0, y_of(tick), y_axis.1(tick));
        let _ = write!(svg, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#);
        let _ =
            writeln!(svg, r#"<text x="{x}" y="{y:.1}" dy="4" text-anchor="end">{label}</text>"#);
    }
    for Mark { run, span, label, tip } in marks {
        let (class, x, label, tip) =
            (run_class(*run), x_of(span.start), escaped(label), escaped(tip));
        let size =
            format!(r#"width="{:.1}" height="{}""#, (x_of(span.end) - x).max(2.0), BOTTOM - TOP);
        let _ = write!(
            svg,
            r#"<rect class="mark {class}" x="{x:.1}" y="{TOP}" {size}><title>{tip}</title></rect>"#
        );
        let _ = writeln!(
            svg,
            r#"<text x="{x:.1}" y="{TOP}" dx="-3" dy="14" text-anchor="end">{label}</text>"#
        );
    }
    for Series { run, label, points } in series {
        let (class, label) = (run_class(*run), escaped(label));
        let line: Vec<_> =
            points.iter().map(|&(x, y)| format!("{:.1},{:.1}", x_of(x), y_of(y))).collect();
        let _ = write!(svg, r#"<g class="{class}"><polyline points="{}"/>"#, line.join(" "));
        for &(x, y) in points {
            let tip = format!("{label}: {} at {}", y_axis.1(y), x_axis.1(x));
            let place = format!(r#"cx="{:.1}" cy="{:.1}""#, x_of(x), y_of(y));
            let _ = write!(svg, r#"<circle {place} r="1.5"><title>{tip}</title></circle>"#);
        }
        svg += "</g>\n";
    }
    format!(
        "<figure><figcaption>{title}</figcaption>\n\
         <svg viewBox=\"0 0 {WIDTH} {HEIGHT}\" role=\"img\" aria-label=\"{title}\">\n\
         {svg}</svg></figure>\n"
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ticks_are_round_numbers_that_enclose_the_data() {
        let ticks = |scale| FittedAxis::fit(scale, [230.0, 47_000.0].into_iter()).ticks;
        assert_eq!(ticks(Scale::Linear), [0.0, 1e4, 2e4, 3e4, 4e4, 5e4]);
        assert_eq!(ticks(Scale::Logarithmic), [1e2, 1e3, 1e4, 1e5]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_number_lands_inside_the_plot(values in prop::collection::vec(any::<f64>(), 1..4)) {
            for scale in [Scale::Linear, Scale::Logarithmic] {
                let ruler = FittedAxis::fit(scale, values.iter().copied());
                prop_assert!((2..=17).contains(&ruler.ticks.len()));
                prop_assert!(values.iter().all(|&v| (0.0..=1.0).contains(&ruler.fraction(v))));
            }
        }
    }
}
