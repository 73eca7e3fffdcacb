// The words for the causes in `trace/cause.rs` and the stages in `trace/path.rs`.

// Each has a title, and a sentence on what it means and what helps.
const CAUSES = new Map(Object.entries({
  paused: ["Paused process or host",
    "The broker or its host stood still, so look for a stop signal, a frozen container or a busy hypervisor."],
  cpu_quota: ["CPU quota",
    "The broker had used up its control group's CPU quota, so raise the quota or run fewer shards."],
  cpu_contention: ["CPU contention",
    "Another thread had the shard's CPU, so keep other work off the broker's CPUs."],
  page_faults: ["Page faults",
    "The shard waited for the kernel to supply memory pages, so leave the machine more free memory and turn swap off."],
  busy_neighbour: ["Busy neighbour",
    "Another client's work filled the shard's time, so give that client a quota or add shards."],
  overload: ["Overload",
    "The shard had more work than time, so send larger batches, or spread the load over more shards or nodes."],
  long_turn: ["Long turn",
    "The broker's own work kept the shard from its requests, so report the evidence as a bug if it recurs."],
  slow_sync: ["Slow sync",
    "The disk was slow to write or sync a commit, so keep other I/O off that disk or use a faster one."],
  slow_read: ["Slow read",
    "A read waited for the disk, the bucket or memory, so give the broker more memory or faster storage."],
  pacing: ["Paced commit",
    "The broker spaced out its commits because frequent ones had stalled, so use a disk or host that allows more."],
  memory_budget: ["Memory budget",
    "Requests waited for room in a memory budget, so raise --memory or have clients send less at once."],
  client_quota: ["Client quota",
    "The client passed its quota and was held back, so raise the quota or have the client send less."],
  slow_client: ["Slow client",
    "A client was slow to send a request or to take a reply, so check that client and its network."],
  slow_follower: ["Slow follower",
    "A commit waited for another node's copy, so check that node's spikes and the network to it."],
  election: ["Election",
    "A log had no leader until one was elected, so check whether a node stopped or lost its network."],
  generator: ["Load generator",
    "The benchmark's own thread was late, so give it a CPU of its own."],
  unexplained: ["Unexplained",
    "No recorded cause accounts for half of the wait, so compare its time with the machine's own logs and metrics."],
}));

// Behind a proxy, a node of a later release may name a cause that this page does not know.
const causeOf = ({ cause }) => CAUSES.get(cause) ?? [cause, "This page does not know that cause."];

// With these the shard itself is held up, so a request's longest stage is not to blame.
const STALL_CAUSES = new Set(["paused", "cpu_quota", "cpu_contention", "page_faults", "busy_neighbour",
  "overload", "long_turn"]);

const faded = (tint) => `color-mix(in srgb, var(--${tint}) 55%, var(--card))`;

// Each has a colour, and what the request waits for in it.
const STAGES = new Map(Object.entries({
  socket: [faded("s6"), "the rest of its bytes"],
  throttle: ["var(--s4)", "its client's quota"],
  turn: ["var(--s6)", "its connection's turn"],
  mailbox: [faded("s3"), "the way to its log's shard and back"],
  admission: ["var(--s5)", "memory, or its log to take appends"],
  pacing: ["var(--s2)", "its commit to start"],
  write: ["var(--s0)", "the disk's write"],
  sync: ["var(--s1)", "the disk's sync"],
  followers: ["var(--s3)", "other nodes' copies"],
  read: [faded("s0"), "its records to be read"],
  tasks: [faded("s1"), "other work, such as a coordinator's"],
  reply: ["var(--s7)", "its turn to reply, and earlier replies"],
}));
