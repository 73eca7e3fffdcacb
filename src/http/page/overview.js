// The first view: this node's charts, or how to begin if the broker is empty.

function listeners({ addresses }) {
  const line = ([protocol, address]) =>
    html("div", { class: "listener" }, badge("plain", protocol), copyable(address));
  return addresses.map((it) => line(it.split("://")));
}

function welcome(broker) {
  return html("div", { class: "card stack welcome", hidden: "" },
    html("h3", {}, "The broker is ready, and has no topics to show yet"),
    note("Give any Kafka client this address as its ", code("bootstrap.servers"), ":"),
    ...listeners(broker),
    note("Or send a first message from a terminal, which also creates its topic:"),
    firstMessage(broker, "greetings"),
    note("And read it back:"),
    copyable(command(broker, "consume", "greetings", "--exit-at-end")));
}

function overviewView(_, broker, shards) {
  const [start, charts] = [welcome(broker), html("div", { hidden: "" }, shards.node)];
  // A user who may describe no topic still gets the charts of a broker that is in use.
  async function refresh() {
    if (!charts.hidden) return;
    const answer = await get("topics", { max: 1 }).catch(() => null);
    if (!answer) return;
    start.hidden = answer.topics.length > 0 || shards.hasSeenMessages;
    charts.hidden = !start.hidden;
  }
  poll(start, LIVE_MS, refresh);
  return [bar(heading(`Node ${broker.node_id}`), spikeNotice()), start, charts];
}
