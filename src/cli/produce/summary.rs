//! Tells the user which lines became messages, so that they know where to go on after a failure.

use serde::Serialize;

use crate::cli::text::counted;
use crate::client::Tally;

/// A sentence names this many runs of lines; JSON names them all.
const MAX_RUNS_SHOWN: usize = 12;

/// The first and the last of consecutive lines.
type Run = (u64, u64);

#[derive(Serialize)]
pub struct Summary<'a> {
    topic: &'a str,
    sent: u64,
    not_sent: Vec<Run>,
    in_doubt: Vec<Run>,
    /// Neither this line nor any later one was sent.
    stopped_at_line: Option<u64>,
    error: Option<String>,
}

impl<'a> Summary<'a> {
    /// `failure` is what went wrong, and the first line that the producer did not take.
    pub fn new(topic: &'a str, tally: &Tally, failure: Option<(String, u64)>) -> Self {
        let (error, mut stopped_at_line) = failure.unzip();
        let mut not_sent = runs(&tally.not_stored);
        if let Some((first, _)) = not_sent.pop_if(|(_, last)| Some(*last + 1) == stopped_at_line) {
            stopped_at_line = Some(first);
        }
        let in_doubt = runs(&tally.in_doubt);
        Self { topic, sent: tally.delivered, not_sent, in_doubt, stopped_at_line, error }
    }

    /// The lines before `end` are either all stored, or none of them.
    pub fn of_failed_commit(topic: &'a str, error: String, end: u64) -> Self {
        let error = format!("the commit failed, so either every line is stored or none: {error}");
        Self {
            in_doubt: vec![(1, end - 1)],
            ..Self::new(topic, &Tally::default(), Some((error, end)))
        }
    }

    pub fn is_failure(&self) -> bool {
        self.error.is_some()
    }

    pub fn sentences(&self) -> String {
        let sent = format!("Sent {} to {}.", counted(self.sent, "message"), self.topic);
        let (Some(error), Some(line)) = (&self.error, self.stopped_at_line) else { return sent };
        let mut text = format!("{error}. {sent}");
        if !self.in_doubt.is_empty() {
            text += &format!(" May or may not be stored: {}.", in_words(&self.in_doubt));
        }
        let earlier = match self.not_sent.is_empty() {
            true => String::new(),
            false => format!("{}, and ", in_words(&self.not_sent)),
        };
        text + &format!(" Not sent: {earlier}anything from line {line} on.")
    }
}

fn runs(lines: &[u64]) -> Vec<Run> {
    lines.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
}

fn in_words(runs: &[Run]) -> String {
    let spell = |&(first, last): &Run| match first == last {
        true => first.to_string(),
        false => format!("{first}-{last}"),
    };
    let (shown, hidden) = runs.split_at(runs.len().min(MAX_RUNS_SHOWN));
    let list = shown.iter().map(spell).collect::<Vec<_>>().join(", ");
    match (shown, hidden) {
        ([(first, last)], _) if first == last => format!("line {list}"),
        (_, []) => format!("lines {list}"),
        (_, [.., (_, end)]) => {
            let count: u64 = hidden.iter().map(|(first, last)| last - first + 1).sum();
            format!("lines {list} and {count} more up to line {end} (--json lists them all)")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_is_accounted_for() {
        let tally = Tally { delivered: 3, not_stored: vec![2, 3, 6, 8, 9], in_doubt: vec![5] };
        assert_eq!(
            Summary::new("t", &tally, Some(("it broke".into(), 10))).sentences(),
            "it broke. Sent 3 messages to t. May or may not be stored: line 5. \
             Not sent: lines 2-3, 6, and anything from line 8 on."
        );
    }

    #[test]
    fn a_long_list_says_how_much_it_leaves_out() {
        let odd: Vec<_> = (1..40).step_by(2).collect();
        assert!(in_words(&runs(&odd)).contains("21, 23 and 8 more up to line 39"));
    }
}
