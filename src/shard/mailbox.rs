//! How shards talk: a bounded single-producer queue for each ordered pair of them.
//!
//! Mail between two shards keeps its order. A shard always empties its incoming queues, and what
//! does not fit an outgoing one waits with the sender, so two full queues cannot block each other.
//! The sender's budget for calls bounds the mail that waits. A turn wakes each peer at most once.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::Waker;
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};

use crate::base::ids::ShardId;
use crate::base::time::Moment;
use crate::mail::Mail;

/// How many messages all of one shard's incoming queues hold together.
const CAPACITY: usize = 4096;
const MIN_QUEUE_CAPACITY: usize = 32;
/// A peer does not say when it has made room.
const FULL_RETRY: Duration = Duration::from_micros(50);

/// The state that all shards share, through which they are woken and told to stop.
pub struct ShardControl {
    wakers: Vec<Waker>,
    stop_is_requested: AtomicBool,
    /// The shards that may still acknowledge something, and those that have yet to close their logs.
    serving: AtomicUsize,
    running: AtomicUsize,
    backup_has_ended: AtomicBool,
}

impl ShardControl {
    /// Connects the shards that `wakers` wake.
    pub fn connect(wakers: Vec<Waker>) -> (Arc<Self>, Vec<Mailbox>) {
        let shards = wakers.len();
        let control = Arc::new(Self {
            wakers,
            stop_is_requested: false.into(),
            serving: shards.into(),
            running: shards.into(),
            backup_has_ended: false.into(),
        });
        let mailbox = |_| Mailbox {
            control: Arc::clone(&control),
            from: Vec::new(),
            to: Vec::new(),
            retry_at: None,
            waiting_capacity: 0,
        };
        let mut mailboxes: Vec<_> = (0..shards).map(mailbox).collect();
        for (sender, receiver) in
            (0..shards).flat_map(|sender| (0..shards).map(move |receiver| (sender, receiver)))
        {
            let capacity =
                if sender == receiver { 1 } else { (CAPACITY / shards).max(MIN_QUEUE_CAPACITY) };
            let (queue, consumer) = RingBuffer::new(capacity);
            mailboxes[sender].to.push(Peer { queue, waiting: VecDeque::new() });
            mailboxes[receiver].from.push(consumer);
        }
        (control, mailboxes)
    }

    pub fn request_stop(&self) {
        self.stop_is_requested.store(true, SeqCst);
        self.wakers.iter().for_each(Waker::wake_by_ref);
    }
}

struct Peer {
    queue: Producer<Mail>,
    waiting: VecDeque<Mail>,
}

pub struct Mailbox {
    control: Arc<ShardControl>,
    from: Vec<Consumer<Mail>>,
    to: Vec<Peer>,
    retry_at: Option<Moment>,
    /// Of all peers together, as of the last flush.
    waiting_capacity: usize,
}

impl Mailbox {
    pub(super) fn shards(&self) -> usize {
        self.to.len()
    }

    pub(super) fn send(&mut self, shard: ShardId, mail: Mail) {
        self.to[shard.index()].waiting.push_back(mail);
    }

    /// Moves what has arrived by now to `into`, as mail for `shard`.
    pub(super) fn receive(&mut self, shard: ShardId, into: &mut Vec<(ShardId, Mail)>) {
        for queue in &mut self.from {
            let arrived = queue
                .read_chunk(queue.slots())
                .expect("the queue has just reported this many messages");
            into.extend(arrived.into_iter().map(|mail| (shard, mail)));
        }
    }

    pub(super) fn flush(&mut self, now: Moment) {
        (self.retry_at, self.waiting_capacity) = (None, 0);
        for (Peer { queue, waiting }, waker) in self.to.iter_mut().zip(&self.control.wakers) {
            self.waiting_capacity += waiting.capacity();
            if waiting.is_empty() {
                continue;
            }
            let count = waiting.len().min(queue.slots());
            queue
                .write_chunk_uninit(count)
                .expect("the queue has just reported this much room")
                .fill_from_iter(waiting.drain(..count));
            waker.wake_by_ref();
            if !waiting.is_empty() {
                self.retry_at = Some(now + FULL_RETRY);
            }
        }
    }

    /// Of the mail that waits for room in a queue.
    pub(super) fn memory_bytes(&self) -> usize {
        self.waiting_capacity * size_of::<Mail>()
    }

    pub(super) fn shrink(&mut self) {
        self.to.iter_mut().for_each(|peer| peer.waiting.shrink_to_fit());
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.retry_at
    }

    pub(super) fn request_stop(&self) {
        self.control.request_stop();
    }

    pub(super) fn stop_is_requested(&self) -> bool {
        self.control.stop_is_requested.load(SeqCst)
    }

    pub(super) fn report_drained(&self) {
        self.control.serving.fetch_sub(1, SeqCst);
    }

    pub(super) fn all_have_drained(&self) -> bool {
        self.control.serving.load(SeqCst) == 0
    }

    pub(super) fn report_backup_ended(&self) {
        self.control.backup_has_ended.store(true, SeqCst);
    }

    pub(super) fn backup_has_ended(&self) -> bool {
        self.control.backup_has_ended.load(SeqCst)
    }

    pub(super) fn report_stopped(&self) {
        self.control.running.fetch_sub(1, SeqCst);
        self.control.wakers.iter().for_each(Waker::wake_by_ref);
    }

    pub(super) fn all_have_stopped(&self) -> bool {
        self.control.running.load(SeqCst) == 0
    }
}
