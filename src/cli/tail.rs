//! Finds where a partition's last N messages start.
//!
//! Offsets do not count messages: gaps, compaction, markers and aborted transactions all take some. So
//! it counts the messages in windows of offsets, going back from the end. The window doubles while it
//! has too few, and is bisected once it seems to have too many. A gap thus costs a number of fetches
//! that is logarithmic in its length, and the log before the N messages is only sampled.

use std::ops::{ControlFlow, Range};

use crate::client::{ClientError, Cluster, Consumer, Cursor, Topic};

/// The offset of the `count`th message before the end of `offsets`, or their start if there are fewer.
pub fn start_of_last(
    cluster: &mut Cluster,
    topic: &Topic,
    partition: i32,
    offsets: Range<i64>,
    count: i64,
) -> Result<i64, ClientError> {
    search(offsets, count, |window| {
        let cursor = Cursor { partition, offset: window.start, end_offset: window.end };
        let (mut consumer, mut messages) = (Consumer::new(topic.clone(), vec![cursor]), Vec::new());
        while consumer.cursors()[0].offset == window.start {
            _ = consumer.poll(cluster, |_, record| {
                messages.push(record.offset);
                ControlFlow::Continue(())
            })?;
        }
        Ok(Fetched { messages, next: consumer.cursors()[0].offset })
    })
}

/// What one fetch shows of the start of a window.
struct Fetched {
    /// The messages' offsets.
    messages: Vec<i64>,
    /// After the window's start, and at most its end.
    next: i64,
}

fn search<E>(
    Range { start: earliest, mut end }: Range<i64>,
    mut needed: i64,
    mut fetch: impl FnMut(Range<i64>) -> Result<Fetched, E>,
) -> Result<i64, E> {
    // `crowded` is the start of the last window that seemed to have too many.
    let (mut width, mut crowded) = (needed, None);
    while end - earliest > needed {
        // A window of `needed` offsets never has too many, so the search always gets further.
        width = crowded.filter(|&it| it < end).map_or(width, |it| (end - it) / 2).max(needed);
        let window = end.saturating_sub(width).max(earliest)..end;
        match count(window.clone(), needed, &mut fetch)? {
            None => crowded = Some(window.start),
            Some(found) if found < needed => {
                (needed, end, width) = (needed - found, window.start, width.saturating_mul(2));
            }
            Some(found) if found == end - window.start => return Ok(end - needed),
            Some(found) => return nth(window, found - needed, &mut fetch),
        }
    }
    Ok(earliest)
}

/// The messages in `window`. It gives up once those so far suggest that there are more than `needed`.
fn count<E>(
    window: Range<i64>,
    needed: i64,
    fetch: &mut impl FnMut(Range<i64>) -> Result<Fetched, E>,
) -> Result<Option<i64>, E> {
    let (mut from, mut found) = (window.start, 0);
    loop {
        let Fetched { messages, next } = fetch(from..window.end)?;
        (from, found) = (next, found + messages.len() as i64);
        if from >= window.end {
            return Ok(Some(found));
        }
        let [read, all] = [from, window.end].map(|it| i128::from(it - window.start));
        if i128::from(found) * all > i128::from(needed) * read {
            return Ok(None);
        }
    }
}

/// The offset of the message that has `skipped` others before it in `window`.
fn nth<E>(
    mut window: Range<i64>,
    mut skipped: i64,
    fetch: &mut impl FnMut(Range<i64>) -> Result<Fetched, E>,
) -> Result<i64, E> {
    while !window.is_empty() {
        let Fetched { messages, next } = fetch(window.clone())?;
        if let Some(&offset) = messages.get(skipped as usize) {
            return Ok(offset);
        }
        (window.start, skipped) = (next, skipped - messages.len() as i64);
    }
    // Compaction has removed some since they were counted.
    Ok(window.end)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PER_FETCH: usize = 100;

    #[test]
    fn the_last_messages_are_found_in_few_fetches_whatever_lies_between_them() {
        const GAP: i64 = 1 << 44;
        let logs: [(Vec<i64>, i64); 6] = [
            (vec![], GAP),
            ((5..100_000).collect(), 100_000),
            ((5..100_000).collect(), GAP),
            ((5..100_000).chain(GAP..GAP + 3).collect(), GAP + 4),
            ((5..100_000).map(|it| it * 1000).collect(), GAP),
            ((5..100_000).map(|it| it * it).collect(), 10_000_000_000),
        ];
        for (index, (log, end)) in logs.iter().enumerate() {
            for count in [1, 3, 4, 250, 20_000, 99_995, 200_000, i64::MAX] {
                let mut fetches = 0;
                let start = search(5..*end, count, |window| {
                    fetches += 1;
                    let [from, to] =
                        [window.start, window.end].map(|at| log.partition_point(|&it| it < at));
                    let messages = log[from..to.min(from + PER_FETCH)].to_vec();
                    let is_cut = from + PER_FETCH < to;
                    let next = if is_cut { messages[PER_FETCH - 1] + 1 } else { window.end };
                    Ok::<_, ()>(Fetched { messages, next })
                });
                let shown = log.len() - log.partition_point(|&it| it < start.unwrap());
                assert_eq!(shown, log.len().min(count as usize), "log {index}, last {count}");
                let limit = 2 * shown / PER_FETCH + 3 * 44;
                assert!(fetches <= limit, "log {index}, last {count}: {fetches} fetches");
            }
        }
    }
}
