//! A comparison of machines in words and rows.

use super::super::fleet::{Comparison, Figure, LEAST_MACHINES, Machine, Status, all_figures};
use super::html::{keyed, level};
use super::page::Page;
use super::{Table, counted};
use crate::perf::report::chart::{Axis, Scale, Series};
use crate::perf::report::html::RATE;
use crate::perf::report::significant;

/// The summary names at most so many machines. The lists name all.
const MOST_NAMED: usize = 8;

pub fn comparison(comparison: &Comparison) -> Page {
    let machines = &comparison.machines;
    let is_shown = |it: &&Figure| machines.iter().any(|one| one.figures.contains_key(it.name));
    let figures = Vec::from_iter(all_figures().filter(is_shown));
    let with = |status| machines.iter().filter(move |machine| machine.status == status);
    let settings = comparison.settings.iter().map(|(name, value)| [(*name).into(), value.clone()]);
    let left_out = machines.iter().filter_map(|machine| {
        let why = machine.left_out.as_ref()?;
        Some(format!("{} ({}): {}.", machine.name, why.cause.name(), why.reason))
    });
    let others = machines.iter().filter(|it| it.outliers.is_empty() && !it.differences.is_empty());
    Page {
        subject: counted(machines.len(), "report"),
        summary: summary(comparison),
        tables: [
            Some(table(comparison, &figures)),
            Table::new("Settings", ["", "value"], settings),
        ]
        .into_iter()
        .flatten()
        .collect(),
        lists: vec![
            ("Outliers", with(Status::Outlier).map(|it| describe(it, &figures)).collect()),
            ("Set up differently", others.map(|it| describe(it, &figures)).collect()),
            ("Left out", left_out.collect()),
        ],
        plots: figures.iter().filter_map(|figure| plot(comparison, figure)).collect(),
    }
}

fn summary(Comparison { compared, machines, .. }: &Comparison) -> Vec<String> {
    let outliers = machines.iter().filter(|it| it.status == Status::Outlier);
    let mut names = Vec::from_iter(outliers.map(|machine| machine.name.as_str()));
    let count = names.len();
    if count > MOST_NAMED {
        names.splice(MOST_NAMED.., ["and more"]);
    }
    let finding = match count {
        _ if *compared < LEAST_MACHINES => format!("It takes {LEAST_MACHINES} to tell an outlier."),
        0 => "None is an outlier.".to_owned(),
        _ => format!("{}: {}.", counted(count, "outlier"), names.join(", ")),
    };
    vec![format!("Compared {compared} of {}. {finding}", counted(machines.len(), "report"))]
}

fn table(comparison: &Comparison, figures: &[&Figure]) -> Table {
    let row = |name: &str, cell: &dyn Fn(&Figure) -> Option<String>, status: &str| {
        let cells = figures.iter().map(|figure| cell(figure).unwrap_or("-".into()));
        Vec::from_iter([name.to_owned()].into_iter().chain(cells).chain([status.to_owned()]))
    };
    let median = |it: &Figure| Some((it.format)(comparison.figures.get(it.name)?.median));
    let mut rows =
        vec![row("", &|it| Some(it.heading.into()), "status"), row("median", &median, "")];
    rows.extend(comparison.machines.iter().map(|machine| {
        let cell = |figure: &Figure| {
            let value = (figure.format)(*machine.figures.get(figure.name)?);
            let is_outlier = machine.outliers.iter().any(|it| it.figure == figure.name);
            let is_lower_bound = machine.left_out.is_some() && figure.more_is_better;
            Some(match () {
                () if is_outlier => format!("*{value}"),
                () if is_lower_bound => format!("≥{value}"),
                () => value,
            })
        };
        let status = match &machine.left_out {
            Some(why) => why.cause.name(),
            None if machine.status == Status::Outlier => "outlier",
            None => "typical",
        };
        row(&machine.name, &cell, status)
    }));
    Table { title: "Machines, where * marks an outlier and ≥ means at least".into(), rows }
}

fn describe(machine: &Machine, figures: &[&Figure]) -> String {
    let outliers = machine.outliers.iter().filter_map(|it| {
        let Figure { heading, format, .. } = figures.iter().find(|one| one.name == it.figure)?;
        let judgement = if it.worse { "worse" } else { "better" };
        let (value, median) = (format(it.value), format(it.median));
        Some(format!("{heading} is {value}, {judgement} than the median of {median}"))
    });
    let differences = machine
        .differences
        .iter()
        .map(|it| format!("{} is {}, where the usual is {}", it.fact, it.value, it.usual));
    let is_alike = machine.differences.is_empty();
    let alike = is_alike.then(|| "its hardware, kernel and warnings are the usual ones".to_owned());
    let all = Vec::from_iter(outliers.chain(differences).chain(alike));
    format!("{}: {}.", machine.name, all.join("; "))
}

/// The machines that count, in the order of one figure.
fn plot(comparison: &Comparison, figure: &Figure) -> Option<String> {
    let median = comparison.figures.get(figure.name)?.median;
    let counted = comparison.machines.iter().filter(|it| it.left_out.is_none());
    let mut values = Vec::from_iter(counted.filter_map(|it| it.figures.get(figure.name).copied()));
    values.sort_by(f64::total_cmp);
    let points = Vec::from_iter((1..).map(f64::from).zip(values));
    let series = [
        level("median", median, points.len() as f64),
        Series { run: 0, label: "machines, in order", points },
    ];
    // A million written out does not fit beside a plot.
    let label = if figure.name.ends_with("rate_per_s") { RATE.1 } else { figure.format };
    Some(keyed(
        figure.heading,
        Axis(Scale::Linear, significant),
        Axis(Scale::Linear, label),
        &series,
    ))
}

#[cfg(test)]
mod tests {
    use super::super::super::examples::{report, saved};
    use super::super::super::fleet::compare;
    use super::super::super::report::Report;
    use super::*;

    #[test]
    fn what_a_report_holds_stays_text() {
        const HOSTILE: &str = "<script>\x1b[2J\n\u{202e}";
        let mut odd = Report { max_rate_per_s: Some(1), ..report() };
        odd.host.kernel = Some(HOSTILE.into());
        let mut usual = report();
        usual.host.kernel = Some("6.8".into());
        let failed = Report { error: Some(HOSTILE.into()), ..report() };
        let files = [("a", usual.clone()), ("b", usual), (HOSTILE, odd), ("c", failed)];
        let page = comparison(&compare(&files.map(|(name, report)| saved(name, report))));
        let (text, html) = (page.terminal(), page.html());
        assert_eq!(text.matches("<script>").count(), 5, "{text}");
        assert_eq!(html.matches("&lt;script&gt;").count(), 5, "{html}");
        assert!(!html.contains("<script") && !(text + &html).contains(['\x1b', '\u{202e}']));
    }
}
