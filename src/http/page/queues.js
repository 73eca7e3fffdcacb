// The list of queues, and one queue with its dead letters. A queue is a share group in one topic.

const QUEUES = {
  route: "queues",
  identify: (it) => [it.group, it.topic],
  columns: (rows) => [
    column("Group", ({ group, topic }) => link("queue", { group, topic }, nameOf(group))),
    column("Topic", (it) => topicLink(it.topic)),
    headline(figure("Ready", (it) => whole(it.ready))),
    figure("In flight", (it) => whole(it.in_flight)),
    figure("Delayed", (it) => whole(it.delayed)),
    figure("Oldest", (it) => known(it.oldest_age_ms, duration)),
    figure("Accepted", (it) => whole(it.accepted)),
    figure("Dead letters", (it) => whole(it.dead)),
    figure("Dropped", (it) => whole(it.dropped)),
    ...(rows.some((it) => it.problem) ? [prose("Problem", blockedBadge)] : []),
  ],
  nothing: () => "No queues to show. A topic becomes one when a share group reads it.",
};

const blockedBadge = (it) => (it.problem ? badge("bad", "dead letters wait") : "–");

const queuesView = (parameters) => filteredView("Queues", "group", parameters, QUEUES);

function queueFigures(it) {
  const unreadable = `${whole(it.unreadable_delays)} had an unreadable time`;
  const waiting = `${whole(it.awaiting_dead_letter)} wait to be copied`;
  return tiles([
    ["Ready", whole(it.ready), "wait for a worker"],
    ["In flight", whole(it.in_flight), "held by workers"],
    ["Delayed", whole(it.delayed), it.unreadable_delays ? unreadable : "wait for their time"],
    ["Oldest", known(it.oldest_age_ms, duration), "not yet finished"],
    ["Accepted", whole(it.accepted), "finished"],
    ["Dead letters", whole(it.dead), it.awaiting_dead_letter ? waiting : "failed, and copied"],
    ["Dropped", whole(it.dropped), "failed, with no copy"],
  ]);
}

// Several queues may share a dead-letter topic, and each letter's headers name its own.
class DeadLetters {
  constructor() {
    this.body = stack();
    this.node = section("dead-letters", "Dead letters", this.body);
    this.node.hidden = true;
  }

  // New letters appear by themselves, unless older ones are being read.
  async show(queue) {
    this.node.hidden = !queue;
    if (!queue) return;
    if (queue.dead_letter_topic !== this.topic) this.open(queue);
    const isDue = queue.dead !== this.dead && this.feed?.asker.mayRefresh;
    if (isDue && (await this.feed.loadNewest())) this.dead = queue.dead;
  }

  open({ group, topic, dead_letter_topic }) {
    [this.topic, this.feed] = [dead_letter_topic, null];
    if (this.topic === null) {
      const words = "No dead-letter topic to show. Without one, a failed message is dropped.";
      this.body.replaceChildren(emptyCard(words));
      return;
    }
    const has = (message, name, value) =>
      message.headers.findLast((it) => it.name === `__dlq.errors.${name}`)?.value === value;
    this.feed = new Feed({
      topic: this.topic,
      request: () => ["newest", {}],
      keeps: (it) => has(it, "group", group) && has(it, "topic", topic),
      nothing: ["This queue has no dead letters."],
    });
    this.feed.more.addEventListener("click", () => (this.feed = null));
    const place = note("They go to the topic ", topicLink(this.topic), ", and ",
      code("keelmq queue redrive"), " sends them back.");
    this.body.replaceChildren(place, this.feed.node);
  }
}

function queueView({ group = "", topic = "" }) {
  const letters = new DeadLetters();
  function draw({ queues, errors = [] }) {
    const queue = queues.find((it) => it.group === group);
    letters.show(queue);
    if (!queue) return [emptyCard("No such queue to show.")];
    const problems = [...errors, ...(queue.problem ? [`Its dead letters wait: ${queue.problem}`] : [])];
    return [...problems.map(problemText), queueFigures(queue)];
  }
  return [
    trail("queues", "Queues", nameOf(group)),
    note("It reads the topic ", topicLink(topic), "."),
    panel(() => get("queues", { prefix: group, topic, max: 1 }), draw),
    letters.node,
  ];
}
