// The open transactions, the oldest first.

const SHOWN_TOPICS = 20;

function participants({ partitions }) {
  const byTopic = new Map();
  for (const { topic, partition } of partitions) {
    if (!byTopic.has(topic)) byTopic.set(topic, []);
    byTopic.get(topic).push(partition);
  }
  const entry = ([topic, numbers]) => html("span", { class: "several" },
    link("topic", { topic, uncommitted: "on" }, nameOf(topic)), html("small", {}, numbers.sort((a, b) => a - b).join(", ")));
  const rest = byTopic.size > SHOWN_TOPICS ? [mark(`${whole(byTopic.size - SHOWN_TOPICS)} more`)] : [];
  return byTopic.size ? html("span", { class: "several" }, ...[...byTopic].slice(0, SHOWN_TOPICS).map(entry), ...rest) : "–";
}

function transactionsView() {
  const list = new List({
    route: "transactions",
    parameters: {},
    identify: (it) => it.transactional_id,
    columns: () => [
      column("Transactional id", (it) => nameOf(it.transactional_id)),
      figure("Open for", (it) => duration(it.age_ms)),
      figure("Time-out", (it) => duration(it.timeout_ms)),
      column("State", (it) => badge(it.state === "Ongoing" ? "plain" : "warn", it.state)),
      figure("Producer id", (it) => it.producer_id),
      prose("Topics and partitions", participants),
    ],
    nothing: () => "No open transactions to show.",
  });
  const advice = note("Readers of committed messages wait at the first message of an open transaction. ",
    html("code", {}, "keelmq txn abort"), " ends one that hangs.");
  return [heading("Open transactions"), advice, list.node];
}
