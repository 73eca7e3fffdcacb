//! Compares the saved reports of many machines, and names those that stand out.
//!
//! Only finished, conclusive reports with the most common settings count. A figure is an outlier by
//! its distance from their median, in units of their median absolute deviation, so that the faulty
//! machines do not move the yardstick that they are measured by.
//!
//! The spread is no less than a floor: 5% of the median for rates, 10% for CPU and a commit's p50,
//! 20% for an idle round trip, and 30% for a p99. The commits that are compared are those of one 4
//! KiB write. If only the generator made a report inconclusive, its probes of the disk still count
//! towards the medians.

mod profile;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

pub(super) use self::profile::{Figure, all_figures};
use self::profile::{Profile, Words};
use super::report::FORMAT_VERSION;
use super::saved::{Flaw, LeftOut, SavedFile};

/// Of two machines that differ, neither is the odd one.
pub(super) const LEAST_MACHINES: usize = 3;
/// Makes the median absolute deviation of a normal distribution its standard deviation.
const MAD_SCALE: f64 = 1.4826;
const OUTLIER_DEVIATIONS: f64 = 3.5;

/// The JSON of `--compare`.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub format_version: u32,
    /// Those of the reports that count.
    pub settings: BTreeMap<&'static str, String>,
    /// How many reports count.
    pub compared: usize,
    pub figures: BTreeMap<&'static str, Norm>,
    pub machines: Vec<Machine>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Norm {
    pub median: f64,
    /// How far from the median a figure may lie. Absent if too few reports have the figure.
    pub tolerance: Option<f64>,
}

#[derive(Debug, Serialize)]
pub struct Machine {
    pub name: String,
    pub file: String,
    pub hostname: Option<String>,
    pub status: Status,
    pub left_out: Option<LeftOut>,
    /// Empty for a report that is left out, unless it is only inconclusive.
    pub figures: BTreeMap<&'static str, f64>,
    pub outliers: Vec<Outlier>,
    pub differences: Vec<Difference>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Typical,
    Outlier,
    LeftOut,
}

#[derive(Debug, Serialize)]
pub struct Outlier {
    pub figure: &'static str,
    pub value: f64,
    pub median: f64,
    pub worse: bool,
}

/// Something about a machine that most of the others do not share.
#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub fact: String,
    pub value: String,
    pub usual: String,
}

pub fn compare(files: &[SavedFile]) -> Comparison {
    let all = Vec::from_iter(files.iter().map(|file| file.finished().map(Profile::of)));
    // An inconclusive report still tells which settings the fleet was tested with.
    let settings = most_common(all.iter().flatten().map(|it| &it.settings)).cloned();
    let settings = settings.unwrap_or_default();
    let counts = |it: &&Profile| it.settings == settings && it.doubt.is_none();
    let fleet = Vec::from_iter(all.iter().flatten().filter(counts));
    // The best machines are the likeliest to outrun the generator. Without their disks, faulty ones could become the norm.
    let alike = Vec::from_iter(all.iter().flatten().filter(|it| it.settings == settings));
    let figures = all_figures().filter_map(|figure| Some((figure.name, norm(figure, &alike)?)));
    let (figures, usual) = (BTreeMap::from_iter(figures), Usual::of(&fleet));

    let machine = |(file, profile): (&SavedFile, &Result<Profile, LeftOut>)| {
        let mut machine = Machine {
            name: file.name.clone(),
            file: file.path.display().to_string(),
            hostname: profile.as_ref().ok().and_then(|it| it.hostname.clone()),
            status: Status::LeftOut,
            left_out: None,
            figures: BTreeMap::new(),
            outliers: Vec::new(),
            differences: Vec::new(),
        };
        match profile {
            Err(left_out) => machine.left_out = Some(left_out.clone()),
            Ok(profile) if profile.settings != settings => {
                let reason = other_settings(&profile.settings, &settings);
                machine.left_out = Some(Flaw::OtherSettings.because(reason));
            }
            Ok(profile) => {
                machine.figures = profile.figures.iter().copied().collect();
                machine.differences = usual.differences(profile);
                machine.left_out = profile.doubt.as_ref().map(|it| Flaw::Inconclusive.because(it));
            }
        }
        if machine.left_out.is_none() {
            machine.outliers = outliers(&machine.figures, &figures);
            let is_typical = machine.outliers.is_empty();
            machine.status = if is_typical { Status::Typical } else { Status::Outlier };
        }
        machine
    };
    Comparison {
        format_version: FORMAT_VERSION,
        compared: fleet.len(),
        machines: files.iter().zip(&all).map(machine).collect(),
        settings: settings.iter().cloned().collect(),
        figures,
    }
}

fn norm(figure: &Figure, fleet: &[&Profile]) -> Option<Norm> {
    let figures = fleet.iter().filter(|it| it.is_certain(figure)).flat_map(|it| &it.figures);
    let values = Vec::from_iter(figures.filter(|it| it.0 == figure.name).map(|it| it.1));
    let middle = median(values.clone())?;
    let deviation = median(values.iter().map(|value| (value - middle).abs()).collect())?;
    // Where most machines agree exactly, the deviation is zero, and any other would stand out.
    let spread = (MAD_SCALE * deviation).max(figure.noise * middle);
    // Among a few scattered machines, even one that carries nothing would be within so many deviations.
    let widest = if figure.more_is_better { middle / 2.0 } else { f64::MAX };
    let tolerance =
        (values.len() >= LEAST_MACHINES).then_some(widest.min(OUTLIER_DEVIATIONS * spread));
    Some(Norm { median: middle, tolerance })
}

fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len() / 2)?.midpoint(values[(values.len() - 1) / 2]))
}

fn outliers(values: &BTreeMap<&str, f64>, norms: &BTreeMap<&str, Norm>) -> Vec<Outlier> {
    let outlier = |figure: &Figure| {
        let (&value, &Norm { median, tolerance }) =
            values.get(figure.name).zip(norms.get(figure.name))?;
        let worse = (value < median) == figure.more_is_better;
        ((value - median).abs() > tolerance?).then_some(Outlier {
            figure: figure.name,
            value,
            median,
            worse,
        })
    };
    all_figures().filter_map(outlier).collect()
}

/// Of equals, the first.
fn most_common<T: Ord>(values: impl Iterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::new();
    for (place, value) in values.enumerate() {
        counts.entry(value).or_insert((0, std::cmp::Reverse(place))).0 += 1;
    }
    counts.into_iter().max_by_key(|(_, rank)| *rank).map(|(value, _)| value)
}

fn other_settings(own: &Words, usual: &Words) -> String {
    let differing = own.iter().zip(usual).filter(|(own, usual)| own != usual);
    // Another kind of test has other settings throughout, and its kind comes first.
    let count = if own.len() == usual.len() { own.len() } else { 1 };
    let words =
        differing.take(count).map(|(own, it)| format!("{} is {}, not {}", own.0, own.1, it.1));
    Vec::from_iter(words).join("; ")
}

/// What most of the fleet's machines are like.
struct Usual {
    facts: BTreeMap<&'static str, String>,
    warnings: BTreeSet<String>,
    is_empty: bool,
}

impl Usual {
    fn of(fleet: &[&Profile]) -> Self {
        let all = || fleet.iter().flat_map(|it| &it.facts);
        let usual = |name| most_common(all().filter(|it| it.0 == name)).cloned();
        let has = |code: &String| fleet.iter().filter(|it| it.warnings.contains(code)).count();
        let codes = BTreeSet::from_iter(fleet.iter().flat_map(|it| it.warnings.clone()));
        Self {
            facts: BTreeSet::from_iter(all().map(|it| it.0))
                .into_iter()
                .filter_map(usual)
                .collect(),
            warnings: codes.into_iter().filter(|code| 2 * has(code) > fleet.len()).collect(),
            is_empty: fleet.is_empty(),
        }
    }

    fn differences(&self, profile: &Profile) -> Vec<Difference> {
        let facts = profile.facts.iter().filter_map(|(name, value)| {
            let usual = self.facts.get(name).filter(|usual| *usual != value)?;
            Some(Difference { fact: (*name).into(), value: value.clone(), usual: usual.clone() })
        });
        let own = BTreeSet::from_iter(profile.warnings.iter().cloned());
        let state = |is_raised| if is_raised { "raised" } else { "absent" }.to_owned();
        let warnings = own.symmetric_difference(&self.warnings).map(|code| Difference {
            fact: format!("warning {code}"),
            value: state(own.contains(code)),
            usual: state(!own.contains(code)),
        });
        facts.chain(warnings).filter(|_| !self.is_empty).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::examples::{doubt, report, saved};
    use super::super::report::{Report, Warning};
    use super::*;

    fn fleet(rates: &[u64], change: impl Fn(usize, &mut Report)) -> Comparison {
        let file = |(at, &rate): (usize, &u64)| {
            let mut report = Report { max_rate_per_s: Some(rate), ..report() };
            change(at, &mut report);
            saved(&format!("m{at}"), report)
        };
        compare(&Vec::from_iter(rates.iter().enumerate().map(file)))
    }

    fn outliers(rates: &[u64]) -> Vec<String> {
        let machines = fleet(rates, |_, _| {}).machines.into_iter();
        machines.filter(|it| it.status == Status::Outlier).map(|it| it.name).collect()
    }

    #[test]
    fn slow_machines_stand_out_even_if_they_are_many() {
        assert_eq!(outliers(&[1000, 500, 1020, 510, 990, 1, 1010]), ["m1", "m3", "m5"]);
        assert_eq!(outliers(&[1000, 1000, 2000]), ["m2"]);
    }

    #[test]
    fn noise_a_wide_spread_and_a_pair_have_no_outliers() {
        for rates in [&[1000, 1000, 1000, 900][..], &[600, 800, 1000, 1200, 1400], &[1000, 10]] {
            assert_eq!(outliers(rates), [""; 0], "{rates:?}");
        }
    }

    #[test]
    fn an_outlier_comes_with_how_it_differs() {
        let comparison = fleet(&[1000, 1000, 400, 1000], |at, report| {
            report.host.memory_bytes = Some((64 << 30) - 4096 * at as u64);
            report.host.kernel = Some(if at == 2 { "5.4" } else { "6.8" }.into());
            if at == 2 {
                report.disk[0].commit.p50_us *= 10;
                let (message, remedy) = Default::default();
                report.warnings.push(Warning { code: "cpu_quota".into(), message, remedy });
            }
        });
        let [first, _, odd, _] = &comparison.machines[..] else { panic!() };
        let figures = Vec::from_iter(odd.outliers.iter().map(|it| (it.figure, it.worse)));
        assert_eq!(figures, [("max_rate_per_s", true), ("commit_p50_us", true)]);
        let differences = odd.differences.iter().map(|it| [&*it.fact, &it.value, &it.usual]);
        let expected = [["kernel", "5.4", "6.8"], ["warning cpu_quota", "raised", "absent"]];
        assert_eq!(Vec::from_iter(differences), expected);
        assert_eq!(first.differences, []);
    }

    #[test]
    fn a_report_that_does_not_count_is_named_and_moves_no_median() {
        let comparison = fleet(&[1, 1, 1, 1000, 1100], |at, report| match at {
            0 => report.settings.goal.size_bytes = 100,
            1 => report.error = Some("interrupted".into()),
            2 => report.inconclusive = Some(doubt()),
            _ => {}
        });
        let left_out = comparison.machines.iter().filter_map(|it| it.left_out.clone());
        let expected = [
            Flaw::OtherSettings.because("--size is 100 B, not 1024 B"),
            Flaw::Unfinished.because("interrupted"),
            Flaw::Inconclusive.because(doubt().reason),
        ];
        assert_eq!(Vec::from_iter(left_out), expected);
        assert_eq!((comparison.compared, comparison.figures["max_rate_per_s"].median), (2, 1050.0));
    }
}
