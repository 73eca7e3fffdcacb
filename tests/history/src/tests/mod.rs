//! Each rule, with a history that breaks it beside one that only seems to.

mod queues;

use crate::Kind::*;
use crate::*;

/// A history of one partition. A record's id is also its digest.
#[derive(Clone)]
struct Story(Vec<Event>);

fn plain() -> Story {
    Story::of(Topic::default())
}

impl Story {
    fn of(settings: Topic) -> Self {
        Self(vec![Event::Topic(Topic { topic: "t".into(), partitions: 1, ..settings })])
    }

    fn then(mut self, event: Event) -> Self {
        self.0.push(event);
        self
    }

    fn send(self, id: u64, change: impl FnOnce(&mut Record)) -> Self {
        let mut record = Record {
            id,
            topic: "t".into(),
            partition: 0,
            key: 0,
            digest: id as u32,
            bytes: 100,
            unix_ms: 0,
            acks: Acks::All,
            is_tombstone: false,
            transaction: None,
            due_unix_ms: None,
        };
        change(&mut record);
        self.then(Event::Send(record))
    }

    fn put(self, offset: i64, id: u64, change: impl FnOnce(&mut Record)) -> Self {
        self.send(id, change).then(Event::Ack { id, offset })
    }

    fn crash(self, loses: Loss) -> Self {
        self.then(Event::Crash { loses }).then(Event::Up)
    }

    fn read(self, wrap: fn(Poll) -> Event, next: i64, records: &[(i64, u64)]) -> Self {
        let (since, topic) = (self.0.len(), "t".into());
        let records = records.iter().map(|&(offset, id)| Seen(offset, id, id as u32)).collect();
        self.then(wrap(Poll {
            since,
            topic,
            partition: 0,
            is_read_committed: true,
            from: 0,
            next,
            records,
        }))
    }

    fn scan(self, next: i64, records: &[(i64, u64)]) -> Self {
        self.read(Event::Scan, next, records)
    }

    /// Its restore point is after the first `since` events.
    fn restore(self, since: usize, records: &[(i64, u64)]) -> Self {
        let mut scanned = self.scan(9, records);
        let Some(Event::Scan(scan)) = scanned.0.pop() else { unreachable!() };
        scanned.then(Event::Restored { since, scans: vec![scan], queues: Vec::new() })
    }

    fn start(self, offset: i64, unix_ms: i64) -> Self {
        let since = self.0.len();
        self.then(Event::Start { since, topic: "t".into(), partition: 0, offset, unix_ms })
    }

    fn find(self, records: &[(i64, u64)]) -> Self {
        let since = self.0.len();
        let found = records.iter().map(|&(offset, id)| (0, Seen(offset, id, id as u32))).collect();
        self.then(Event::Lookup { since, topic: "t".into(), key: 0, found })
    }

    fn mark(self, offset: i64, transaction: Option<u64>) -> Self {
        self.then(Event::Mark { id: offset as u64, place: place(), offset, transaction })
    }

    fn marked(self, offset: i64, transaction: Option<u64>) -> Self {
        self.mark(offset, transaction).then(Event::Marked { id: offset as u64 })
    }

    fn recall(self, offset: i64) -> Self {
        let since = self.0.len();
        self.then(Event::Recall { since, place: place(), offset })
    }

    /// These stories end early, so progress is left out.
    #[track_caller]
    fn shows(self, kinds: &[Kind]) {
        let verdict = check(&self.0);
        let found = verdict.anomalies.iter().map(|anomaly| anomaly.kind);
        assert_eq!(found.filter(|&it| it != NoProgress).collect::<Vec<_>>(), kinds, "{verdict}");
    }
}

fn place() -> Bookmark {
    Bookmark("g".into(), "t".into(), 0)
}

fn synced(_: &mut Record) {}

fn written(record: &mut Record) {
    record.acks = Acks::One;
}

fn staged(record: &mut Record) {
    record.transaction = Some(1);
}

fn buffered() -> Story {
    Story::of(Topic { is_async: true, ..Topic::default() })
}

#[test]
fn a_record_may_be_lost_only_to_a_crash_that_its_level_does_not_cover() {
    let levels = [
        (plain().put(0, 1, synced), Loss::Unsynced),
        (plain().put(0, 1, written), Loss::Memory),
        (buffered().put(0, 1, synced), Loss::Nothing),
    ];
    for (story, cover) in levels {
        for loses in [Loss::Nothing, Loss::Memory, Loss::Unsynced] {
            story.clone().crash(loses).scan(0, &[]).shows(if loses > cover {
                &[]
            } else {
                &[Lost]
            });
        }
    }
}

#[test]
fn a_written_record_is_owed_once_it_is_known_to_be_synced() {
    let story = plain().put(0, 1, written);
    story.clone().scan(1, &[(0, 1)]).crash(Loss::Unsynced).scan(0, &[]).shows(&[Lost]);
    story.clone().crash(Loss::Memory).crash(Loss::Unsynced).scan(0, &[]).shows(&[Lost]);
    story.then(Event::Crash { loses: Loss::Memory }).crash(Loss::Unsynced).scan(0, &[]).shows(&[]);
}

#[test]
fn a_crash_takes_only_a_suffix() {
    let story = buffered().put(0, 1, synced).put(1, 2, synced).crash(Loss::Memory);
    story.clone().scan(9, &[(0, 1)]).shows(&[]);
    story.scan(9, &[(1, 2)]).shows(&[Lost]);
}

#[test]
fn an_offset_is_used_again_only_if_it_was_merely_written() {
    plain().put(0, 1, written).crash(Loss::Unsynced).put(0, 2, synced).shows(&[]);
    plain().put(0, 1, written).crash(Loss::Memory).put(0, 2, synced).shows(&[Conflict]);
    buffered().put(0, 1, synced).crash(Loss::Memory).put(0, 2, synced).shows(&[Conflict]);
}

#[test]
fn a_retry_is_a_duplicate_unless_the_original_is_gone() {
    plain().send(1, synced).scan(2, &[(0, 1), (1, 1)]).shows(&[Duplicate]);
    let story = buffered().send(1, synced).scan(1, &[(0, 1)]).crash(Loss::Memory);
    story.clone().scan(9, &[(8, 1)]).shows(&[]);
    story.scan(9, &[(0, 1), (8, 1)]).shows(&[Duplicate]);
}

#[test]
fn a_poll_shows_what_was_sent_in_order() {
    let story = plain().send(1, synced).send(2, synced);
    story.clone().scan(2, &[(0, 2), (1, 1)]).shows(&[]);
    story.clone().scan(3, &[(0, 1), (2, 2)]).shows(&[Disorder]);
    story.clone().scan(0, &[(0, 1)]).shows(&[Disorder]);
    story.scan(1, &[(0, 3)]).shows(&[Invented]);
    plain().send(1, |it| it.digest = 7).scan(1, &[(0, 1)]).shows(&[Invented]);
}

#[test]
fn a_transaction_counts_whole_or_not_at_all() {
    let open = plain().put(0, 1, staged).put(1, 2, staged).marked(5, Some(1));
    open.clone().scan(3, &[(0, 1)]).shows(&[AbortedRead]);
    open.clone().recall(5).shows(&[WrongOffset]);
    let asked = open.then(Event::Commit { transaction: 1 });
    asked.clone().scan(3, &[]).recall(-1).shows(&[]);
    asked.clone().scan(3, &[(0, 1), (1, 2)]).recall(5).shows(&[]);
    asked.clone().scan(3, &[(0, 1)]).recall(5).shows(&[Torn]);
    asked.clone().scan(3, &[(0, 1), (1, 2)]).recall(-1).shows(&[WrongOffset]);
    asked.clone().recall(5).scan(3, &[]).shows(&[Torn, Torn]);
    asked.then(Event::Committed { transaction: 1 }).scan(3, &[]).shows(&[Lost, Lost]);
}

#[test]
fn a_restore_has_a_prefix_that_reaches_its_point() {
    let story = plain().put(0, 1, synced).put(1, 2, synced).put(2, 3, synced);
    story.clone().restore(3, &[(0, 1)]).shows(&[]);
    story.clone().restore(3, &[]).shows(&[Lost]);
    story.clone().restore(3, &[(0, 1), (2, 3)]).shows(&[Lost]);
    story.clone().restore(0, &[(0, 2)]).shows(&[Conflict]);
    story.restore(0, &[(0, 7)]).shows(&[Invented]);
}

#[test]
fn a_restore_has_a_transaction_whole_or_not_at_all() {
    let open = plain().put(0, 1, staged).put(1, 2, staged);
    open.clone().restore(5, &[]).shows(&[]);
    open.clone().restore(5, &[(0, 1)]).shows(&[AbortedRead, Torn]);
    let done =
        open.then(Event::Commit { transaction: 1 }).then(Event::Committed { transaction: 1 });
    done.clone().restore(5, &[]).shows(&[]);
    done.clone().restore(7, &[]).shows(&[Lost, Lost]);
    done.clone().restore(5, &[(0, 1)]).shows(&[Torn]);
    done.restore(7, &[(0, 1), (1, 2)]).shows(&[]);
}

#[test]
fn compaction_keeps_the_last_record_of_a_key() {
    let story = Story::of(Topic { is_compacted: true, ..Topic::default() }).put(0, 1, synced);
    story.clone().put(1, 2, synced).scan(2, &[(1, 2)]).shows(&[]);
    story.clone().put(1, 2, synced).scan(2, &[(0, 1)]).shows(&[Lost]);
    story.clone().put(1, 2, staged).scan(3, &[]).shows(&[Lost]);
    let deleted = story.put(1, 2, |it| it.is_tombstone = true);
    deleted.clone().scan(2, &[]).shows(&[]);
    deleted.clone().put(2, 3, synced).scan(3, &[(0, 1), (2, 3)]).shows(&[]);
    deleted.scan(2, &[(0, 1)]).shows(&[Lost]);
}

#[test]
fn a_start_moves_forward_and_for_a_reason() {
    let story = |settings| Story::of(settings).put(0, 1, synced).put(1, 2, synced);
    let aging = story(Topic { retention_ms: Some(50), ..Topic::default() });
    aging.clone().start(1, 49).shows(&[Lost]);
    aging.start(1, 50).start(0, 60).shows(&[StartWentBack]);
    story(Topic { retention_bytes: Some(100), ..Topic::default() }).start(2, 0).shows(&[Lost]);
    let trim = Event::Trim { topic: "t".into(), partition: 0, before: 1 };
    story(Topic::default()).then(trim).start(2, 0).shows(&[Lost]);
}

#[test]
fn a_committed_offset_is_kept() {
    let story = plain().marked(1, None).mark(2, None);
    story.clone().recall(1).recall(2).shows(&[]);
    story.clone().recall(2).recall(1).shows(&[WrongOffset]);
    story.clone().recall(-1).shows(&[WrongOffset]);
    story.recall(3).shows(&[WrongOffset]);
}

#[test]
fn a_look_up_equals_a_scan() {
    let both = [(0, 1), (1, 2)];
    let story = Story::of(Topic { is_compacted: true, ..Topic::default() });
    let story = story.put(0, 1, synced).put(1, 2, synced).scan(2, &both);
    story.clone().find(&both[1..]).scan(2, &both[1..]).shows(&[]);
    story.clone().find(&both[1..]).scan(2, &both).shows(&[WrongLookup]);
    story.scan(2, &both[1..]).find(&both).shows(&[WrongLookup]);
}

#[test]
fn only_a_replaced_record_may_be_missing_from_one_replica() {
    let both = [(0, 1), (1, 2)];
    let story = Story::of(Topic { is_compacted: true, is_replicated: true, ..Topic::default() });
    let story = story.put(0, 1, synced).put(1, 2, synced).scan(2, &both);
    story.clone().find(&both[1..]).scan(2, &both).shows(&[]);
    story.find(&both[..1]).scan(2, &both).shows(&[WrongLookup]);
}

#[test]
fn a_history_passes_only_if_it_ends_in_progress_and_within_budget() {
    let calm = plain().then(Event::Calm);
    assert!(check(&calm.clone().put(0, 1, synced).scan(1, &[(0, 1)]).0).is_clean());
    for story in [plain(), calm.clone().scan(0, &[]), calm.put(0, 1, synced)] {
        assert_eq!(check(&story.0).anomalies[0].kind, NoProgress);
    }
    plain().then(Event::Usage { what: "pages".into(), used: 2, limit: 1 }).shows(&[OverBudget]);
    plain().then(Event::Ack { id: 1, offset: 0 }).shows(&[Malformed]);
}

#[test]
fn a_partition_ends_after_all_that_was_durably_acknowledged_before_the_question() {
    let end = |since, offset| Event::End { since, topic: "t".into(), partition: 0, offset };
    plain().put(0, 1, synced).then(end(3, 1)).shows(&[]);
    plain().put(0, 1, synced).then(end(3, 0)).shows(&[StaleEnd]);
    plain().put(0, 1, synced).then(end(2, 0)).shows(&[]);
    plain().put(0, 1, written).crash(Loss::Unsynced).then(end(5, 0)).shows(&[]);
}
