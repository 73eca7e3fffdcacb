//! Reads the reports that `--json` has saved. A file that cannot be used is kept with the reason, so
//! that one bad file among hundreds stops nothing and is never passed over in silence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

use super::report::{FORMAT_VERSION, Report};
use super::{doubt, network};
use crate::base::text_file;

/// A year's sustained run fits, and a disk image that is named by mistake is not read whole.
const MOST_BYTES: u64 = 512 << 20;

pub enum Saved {
    Test(Box<Report>),
    Network(Box<network::Report>),
}

pub struct SavedFile {
    /// The file's name without `.json`, or its whole path if another has the same.
    pub name: String,
    pub path: PathBuf,
    pub content: Result<Saved, LeftOut>,
}

/// Why a report has no part in an answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LeftOut {
    pub cause: Flaw,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    Unreadable,
    Damaged,
    Unfinished,
    Inconclusive,
    OtherSettings,
}

impl Flaw {
    pub(super) fn because(self, reason: impl Into<String>) -> LeftOut {
        LeftOut { cause: self, reason: reason.into() }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Unreadable => "unreadable",
            Self::Damaged => "damaged",
            Self::Unfinished => "unfinished",
            Self::Inconclusive => "inconclusive",
            Self::OtherSettings => "other settings",
        }
    }
}

impl SavedFile {
    pub fn read(path: &Path) -> Self {
        let name = path.file_stem().unwrap_or(path.as_os_str()).to_string_lossy().into_owned();
        Self { name, path: path.into(), content: read(path) }
    }

    /// Its report, if the test ran to its end.
    pub(super) fn finished(&self) -> Result<&Saved, LeftOut> {
        let saved = self.content.as_ref().map_err(LeftOut::clone)?;
        match saved {
            Saved::Test(report) => report.error.as_ref().map(|it| Flaw::Unfinished.because(it)),
            Saved::Network(_) => None,
        }
        .map_or(Ok(saved), Err)
    }
}

/// Reads each file once. A directory stands for the `.json` files in it.
pub fn read_all(paths: &[PathBuf]) -> Vec<SavedFile> {
    let mut seen = BTreeSet::new();
    let paths = paths.iter().flat_map(|path| files_in(path));
    let paths = paths.filter(|path| seen.insert(path.canonicalize().unwrap_or(path.clone())));
    let mut files = Vec::from_iter(paths.map(|path| SavedFile::read(&path)));
    let mut counts = BTreeMap::<_, usize>::new();
    files.iter().for_each(|file| *counts.entry(file.name.clone()).or_default() += 1);
    for file in files.iter_mut().filter(|file| counts[&file.name] > 1) {
        file.name = file.path.display().to_string();
    }
    files
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    let is_json = |it: &PathBuf| it.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
    let entries = path.read_dir().into_iter().flatten().flatten();
    let mut files = Vec::from_iter(entries.map(|entry| entry.path()).filter(is_json));
    files.sort();
    if files.is_empty() { vec![path.into()] } else { files }
}

fn read(path: &Path) -> Result<Saved, LeftOut> {
    if path.is_dir() {
        return Err(Flaw::Unreadable.because("the directory has no .json file"));
    }
    let text = File::open(path).and_then(|file| text_file::decode(&mut file.take(MOST_BYTES)));
    parse(&text.map_err(|error| Flaw::Unreadable.because(error.to_string()))?)
}

fn parse(text: &str) -> Result<Saved, LeftOut> {
    if text.trim().is_empty() {
        return Err(Flaw::Unfinished.because("the file is empty"));
    }
    let json: Value = serde_json::from_str(text)
        .map_err(|error| Flaw::Damaged.because(format!("it is not whole JSON: {error}")))?;
    if let Some(version) = json["format_version"].as_u64().filter(|&it| it > FORMAT_VERSION.into())
    {
        let reason =
            format!("it has format {version}, and this keelmq reads up to {FORMAT_VERSION}");
        return Err(Flaw::Unreadable.because(reason));
    }
    if has_negative(&json) {
        return Err(Flaw::Damaged.because("it holds a negative figure"));
    }
    // From the text again, so that the error has its line.
    let malformed =
        |error| Flaw::Damaged.because(format!("it is not a report of `keelmq capacity`: {error}"));
    if json.get("network").is_some() {
        return serde_json::from_str(text).map(Saved::Network).map_err(malformed);
    }
    let mut report: Box<Report> = serde_json::from_str(text).map_err(malformed)?;
    let is_hollow = report.searches.is_empty() || report.dir.is_some() && report.disk.is_empty();
    if report.error.is_none() && (is_hollow || report.settings.goal.batch == 0) {
        return Err(Flaw::Damaged.because("it lacks its measurements, and names no error"));
    }
    if report.error.is_none()
        && report.max_rate_per_s != report.best().and_then(|it| it.max_rate_per_s)
    {
        return Err(Flaw::Damaged.because("its highest rate is not that of its searches"));
    }
    if report.verdict.is_none() {
        doubt::conclude_old(&mut report);
    }
    Ok(Saved::Test(report))
}

fn has_negative(json: &Value) -> bool {
    match json {
        Value::Array(values) => values.iter().any(has_negative),
        Value::Object(fields) => fields.values().any(has_negative),
        other => other.as_f64().is_some_and(|number| number < 0.0),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::examples::{report, sustained};
    use super::super::report::{Cause, Verdict};
    use super::*;

    fn changed(change: impl FnOnce(&mut Value)) -> Result<Report, Flaw> {
        let mut json = json!(Report { sustained: Some(sustained(3, 3)), ..report() });
        change(&mut json);
        match parse(&json.to_string()).map_err(|left_out| left_out.cause)? {
            Saved::Test(report) => Ok(*report),
            Saved::Network(_) => panic!("it is no network's"),
        }
    }

    #[test]
    fn what_a_later_release_may_add_is_passed_over() {
        let report = changed(|json| {
            json["novelty"] = json!([1]);
            json["searches"][0]["bottleneck"]["kind"] = json!("gremlins");
        });
        assert_eq!(report.unwrap().sustained.unwrap().intervals.len(), 3);
    }

    #[test]
    fn a_file_that_is_no_sound_report_is_refused_with_its_flaw() {
        let flaw = |name: &str, value| changed(|json| json[name] = value).unwrap_err();
        assert_eq!(flaw("format_version", json!(2)), Flaw::Unreadable);
        assert_eq!(flaw("max_rate_per_s", json!("fast")), Flaw::Damaged);
        assert_eq!(flaw("searches", json!([])), Flaw::Damaged);
        let negative = changed(|json| json["disk"][0]["bytes_per_s"] = json!(-1.5));
        assert_eq!(negative.unwrap_err(), Flaw::Damaged);
        let text = json!(report()).to_string();
        for text in [&text[..text.len() / 2], "[]", "null", r#"{"network": 1}"#] {
            assert_eq!(parse(text).err().unwrap().cause, Flaw::Damaged, "{text}");
        }
    }

    #[test]
    fn a_report_without_a_verdict_gets_one_from_its_warnings() {
        let old = |warnings| {
            changed(|json| (json["verdict"], json["warnings"]) = (Value::Null, warnings)).unwrap()
        };
        assert_eq!(old(json!([])).verdict, Some(Verdict::Conclusive));
        let busy = old(json!([{"code": "busy_machine", "message": "", "remedy": ""}]));
        assert_eq!(busy.inconclusive.unwrap().cause, Cause::OtherLoad);
    }
}
