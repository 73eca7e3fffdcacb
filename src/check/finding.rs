//! What a check has to say about one file.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::base::position::Offset;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Grade {
    /// It is not damage, or cannot be told from what a crash leaves. It needs no repair.
    Note,
    /// Damage that costs no record.
    Rebuildable,
    /// Damage whose repair gives records up.
    Lost,
    /// A repair would have to guess, and leaves it alone.
    BeyondRepair,
}

/// Offsets of a partition whose records are given up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    pub partition: u32,
    pub first: i64,
    /// `None` if it is not known how many there were, which may be none.
    pub last: Option<i64>,
    /// Set if it is only the records of this producer's transaction.
    pub producer: Option<i64>,
}

impl Loss {
    /// `None` if all of `offsets` lie before the partition's `start`.
    pub fn of(partition: u32, offsets: &Range<Offset>, start: Offset) -> Option<Self> {
        let (first, last) = (offsets.start.max(start).0, offsets.end.0 - 1);
        (first <= last).then_some(Self { partition, first, last: Some(last), producer: None })
    }

    pub fn onward(partition: u32, first: Offset) -> Self {
        Self { partition, first: first.0, last: None, producer: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub grade: Grade,
    /// Within the directory, once it has been reported.
    pub file: PathBuf,
    /// `None` for all of the file.
    pub bytes: Option<Range<u64>>,
    pub topic: Option<String>,
    pub problem: String,
    pub losses: Vec<Loss>,
    pub remedy: &'static str,
}

impl Finding {
    pub fn new(grade: Grade, file: &Path, problem: impl ToString, remedy: &'static str) -> Self {
        let (file, problem) = (file.into(), problem.to_string());
        Self { grade, file, bytes: None, topic: None, problem, losses: Vec::new(), remedy }
    }

    /// Of a file that holds records, whether or not the damage has hit any.
    pub fn in_records(file: &Path, problem: impl ToString, losses: Vec<Loss>) -> Self {
        let (grade, remedy) = match losses.is_empty() {
            true => (Grade::Rebuildable, "a repair writes the file anew, and no record is lost"),
            false => (Grade::Lost, "a repair gives these up, and keeps all others"),
        };
        Self { losses, ..Self::new(grade, file, problem, remedy) }
    }

    pub fn at(self, bytes: Range<u64>) -> Self {
        Self { bytes: (!bytes.is_empty()).then_some(bytes), ..self }
    }

    pub fn of<'a>(self, topic: impl Into<Option<&'a String>>) -> Self {
        Self { topic: topic.into().cloned(), ..self }
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "partition {}, ", self.partition)?;
        match (self.first, self.last) {
            (first, None) => write!(f, "any offsets from {first} on")?,
            (first, Some(last)) if first == last => write!(f, "offset {first}")?,
            (first, Some(last)) => write!(f, "offsets {first} to {last}")?,
        }
        self.producer.iter().try_for_each(|id| write!(f, ", those of producer {id}"))
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grade = match self.grade {
            Grade::Note => "note",
            Grade::Rebuildable => "rebuildable",
            Grade::Lost => "lost",
            Grade::BeyondRepair => "beyond repair",
        };
        write!(f, "{grade}: {}", self.file.display())?;
        self.bytes.iter().try_for_each(|it| write!(f, ", bytes {} to {}", it.start, it.end - 1))?;
        self.topic.iter().try_for_each(|topic| write!(f, ", of topic {topic}"))?;
        write!(f, ": {}", self.problem)?;
        self.losses.iter().try_for_each(|loss| write!(f, "; {loss}"))?;
        write!(f, "; {}", self.remedy)
    }
}

/// The remedy for a member of a cluster that has lost its metadata's log or a journal.
pub const JOIN_ANEW: &str =
    "empty the directory and start the node, which then joins anew and gets its replicas back";
