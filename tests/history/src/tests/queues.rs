//! The rules for share groups. Each story is about record 1, at offset 0.

use super::*;
use crate::Answer::*;

fn queue(topic: Topic, change: impl FnOnce(&mut Record)) -> Story {
    Story::of(topic).put(0, 1, change).then(Event::Queue(Queue {
        group: "g".into(),
        topic: "t".into(),
        is_read_committed: true,
        lock_ms: 1000,
        delivery_limit: 3,
        has_dead_letters: true,
    }))
}

fn single() -> Story {
    queue(Topic::default(), synced)
}

fn replicated() -> Story {
    queue(Topic { is_replicated: true, ..Topic::default() }, synced)
}

const RECORD: Seen = Seen(0, 1, 1);

impl Story {
    fn deliver(self, worker: u64, count: u16, ms: u64) -> Self {
        let (since, records) = (self.0.len(), vec![(RECORD, count)]);
        let (group, steady_ms, unix_ms) = ("g".into(), [ms; 2], ms as i64);
        self.then(Event::Deliver(Delivery {
            since,
            group,
            worker,
            partition: 0,
            records,
            steady_ms,
            unix_ms,
        }))
    }

    /// `reply` says whether the answer is taken.
    fn answer(self, worker: u64, answer: Answer, reply: Option<bool>) -> Self {
        let id = self.0.len() as u64;
        let sent = self.then(Event::Answer { id, worker, answers: vec![(1, answer)] });
        reply.into_iter().fold(sent, |story, is_taken| story.then(Event::Answered { id, is_taken }))
    }

    fn drain(self, dead_letters: &[Seen]) -> Self {
        self.then(Event::Drained { group: "g".into(), dead_letters: dead_letters.into() })
            .scan(1, &[(0, 1)])
    }

    fn restore_queue(self, since: usize, delivered: &[Seen]) -> Self {
        let mut story = self.restore(since, &[(0, 1)]);
        let Some(Event::Restored { queues, .. }) = story.0.last_mut() else { unreachable!() };
        queues.push(Drain {
            group: "g".into(),
            delivered: delivered.into(),
            dead_letters: Vec::new(),
        });
        story
    }
}

#[test]
fn a_finished_record_does_not_come_again() {
    let again = |answer, reply, count| {
        single().deliver(1, 1, 0).answer(1, answer, reply).deliver(2, count, 0)
    };
    again(Accept, Some(true), 2).shows(&[Redelivered]);
    again(Reject, Some(true), 2).shows(&[Redelivered]);
    again(Accept, None, 1).shows(&[]);
    again(Accept, Some(false), 2).shows(&[]);
    again(Release, Some(true), 2).shows(&[]);
    again(Release, Some(true), 1).shows(&[Redelivered]);
    again(Release, Some(true), 4).shows(&[Redelivered]);
}

#[test]
fn a_record_comes_neither_early_nor_from_an_open_transaction() {
    let delayed = || queue(Topic::default(), |it| it.due_unix_ms = Some(500));
    delayed().deliver(1, 1, 499).shows(&[Early]);
    delayed().deliver(1, 1, 500).shows(&[]);
    queue(Topic::default(), staged).deliver(1, 1, 0).shows(&[AbortedRead]);
    queue(Topic::default(), staged)
        .then(Event::Commit { transaction: 1 })
        .deliver(1, 1, 0)
        .shows(&[]);
}

#[test]
fn a_record_has_one_holder() {
    let both = |story: Story, ms, reply| {
        story.deliver(1, 1, 0).deliver(2, 2, ms).answer(1, Release, reply)
    };
    both(single(), 999, Some(false)).shows(&[TwoHolders]);
    both(single(), 1000, Some(false)).shows(&[]);
    both(single(), 999, None).shows(&[]);
    both(replicated(), 0, Some(false)).deliver(3, 3, 0).shows(&[]);
    both(replicated(), 0, Some(true)).shows(&[]);
    both(replicated(), 0, Some(true)).deliver(3, 3, 0).shows(&[TwoHolders]);
}

#[test]
fn each_record_ends_accepted_or_as_a_dead_letter() {
    single().drain(&[]).shows(&[Lost]);
    single().drain(&[RECORD]).shows(&[]);
    single().drain(&[Seen(0, 1, 2)]).shows(&[Invented]);
    single().deliver(1, 1, 0).drain(&[]).shows(&[Lost]);
    single().deliver(1, 1, 0).answer(1, Accept, None).drain(&[]).shows(&[]);
    single().deliver(1, 1, 0).answer(1, Reject, Some(true)).drain(&[]).shows(&[Lost]);
}

#[test]
fn a_restore_keeps_the_acceptances_that_it_covers_and_all_other_records() {
    let accepted = || single().deliver(1, 1, 0).answer(1, Accept, Some(true));
    let end = accepted().0.len();
    accepted().restore_queue(end, &[RECORD]).shows(&[Redelivered]);
    accepted().restore_queue(end - 1, &[RECORD]).shows(&[]);
    accepted().restore_queue(end, &[]).shows(&[]);
    single().restore_queue(0, &[]).shows(&[Lost]);
}
