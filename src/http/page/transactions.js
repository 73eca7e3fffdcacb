// The open transactions, the oldest first.

const SHOWN_TOPICS = 20;

function participants({ partitions }) {
  const byTopic = new Map();
  for (const { topic, partition } of partitions) {
    if (!byTopic.has(topic)) byTopic.set(topic, []);
    byTopic.get(topic).push(partition);
  }
  const entry = ([topic, numbers]) => several(
    link("topic", { topic, uncommitted: "on" }, nameOf(topic)),
    small(`partition${numbers.length > 1 ? "s" : ""} ${numbers.sort((a, b) => a - b).join(", ")}`));
  const shown = [...byTopic].slice(0, SHOWN_TOPICS).map(entry);
  return shown.length ? lines(...shown, markRest(byTopic.size - shown.length)) : "–";
}

function transactionsView() {
  const list = new List({
    route: "transactions",
    parameters: {},
    identify: (it) => it.transactional_id,
    columns: () => [
      column("Transactional id", (it) => nameOf(it.transactional_id)),
      headline(figure("Open for", (it) => duration(it.age_ms))),
      figure("Time-out", (it) => duration(it.timeout_ms)),
      column("State", (it) => badge(it.state === "Ongoing" ? "plain" : "warn", it.state)),
      prose("Producer id", (it) => it.producer_id),
      prose("Writes to", participants),
    ],
    nothing: () => "No open transactions to show.",
  });
  const advice = note("Readers of committed messages wait at the first message of an open transaction. ",
    code("keelmq txn abort"), " ends one that hangs.");
  return [heading("Open transactions"), advice, list.node];
}
