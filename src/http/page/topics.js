// The list of topics, and one topic with its tabs.

function topicsView(parameters) {
  const tiered = [
    figure("In the bucket", (it) => bytes(it.remote_bytes)),
    figure("To upload", (it) => bytes(it.tier_lag_bytes)),
  ];
  const columns = (rows) => [
    column("Topic", (it) => topicLink(it.topic)),
    figure("Partitions", (it) => whole(it.partition_count)),
    headline(figure("Messages", (it) => whole(it.messages))),
    figure("On disk", (it) => bytes(it.local_bytes)),
    ...(rows.some((it) => it.remote_bytes || it.tier_lag_bytes) ? tiered : []),
  ];
  const list = { route: "topics", identify: (it) => it.topic, columns, nothing: () => "No topics to show." };
  return filteredView("Topics", "topic", parameters, list);
}

function partitionsTab({ topic }) {
  const replicas = (it) => several(...it.replicas.map((node) =>
    (it.in_sync.includes(node) ? badge("plain", node) : badge("bad", `${node} out of sync`))));
  const heldBack = ({ stable, end }) =>
    (end > stable ? link("transactions", {}, whole(end - stable)) : known(end, () => "0"));
  const columns = () => [
    column("Partition", ({ partition }) => link("topic", { topic, partition }, `partition ${partition}`)),
    figure("Start", (it) => known(it.start, whole)),
    headline(figure("End", (it) => known(it.end, whole))),
    figure("Held back", heldBack),
    column("Leader", (it) => (it.leader === null ? badge("bad", "none") : `node ${it.leader}`)),
    prose("Replicas", replicas),
  ];
  const route = topicRoute(topic, "partitions");
  const nothing = () => "No partitions to show.";
  return [new List({ route, field: "partitions", identify: (it) => it.partition, columns, nothing }).node];
}

const SOURCES = {
  topic: ["good", "this topic"],
  broker: ["warn", "the broker"],
  default: ["plain", "default"],
};

function settingValue({ name, value }) {
  const format = name.endsWith(".ms") ? duration : name.endsWith(".bytes") ? bytes : null;
  // Settings that mean "never" have the greatest number.
  const isWorthWords = format !== null && Number(value) >= 1000 && Number.isSafeInteger(Number(value));
  return several(known(value, nameOf), isWorthWords && small(format(Number(value))));
}

function settingsTab({ topic }) {
  const source = (it) => several(badge(...SOURCES[it.source]), !it.has_effect && small("has no effect"));
  // The topic's own settings come first.
  function columns(rows) {
    const rank = (it) => Object.keys(SOURCES).indexOf(it.source);
    rows.sort((a, b) => rank(a) - rank(b));
    return [
      column("Setting", (it) => nameOf(it.name)),
      headline(column("Value", settingValue)),
      prose("Set by", source),
    ];
  }
  const route = topicRoute(topic, "settings");
  const nothing = () => "No settings to show.";
  const identify = (it) => it.name;
  return [new List({ route, field: "settings", parameters: {}, identify, columns, nothing }).node];
}

function readersTab({ topic }) {
  const parameters = { topic, max: PAGE_ROWS };
  const list = (kind, words) => new List({ ...kind, parameters, nothing: () => words }).node;
  const groups = list(GROUPS, "No group has committed an offset in this topic.");
  const queues = list(QUEUES, "No share group reads this topic.");
  return [
    section("topic-groups", "Consumer groups, with their lag in this topic", groups),
    section("topic-queues", "Queues", queues),
  ];
}

function topicView({ topic = "", tab = "", ...rest }, broker) {
  const tabs = [
    ["", "Messages", messagesTab],
    ["partitions", "Partitions", partitionsTab],
    ["settings", "Settings", settingsTab],
    ["groups", "Groups", readersTab],
  ];
  const [chosen, , draw] = tabs.find(([name]) => name === tab) ?? tabs[0];
  const tabLink = ([name, title]) =>
    fill(link("topic", { topic, tab: name }, title), name === chosen ? { "aria-current": "page" } : {});
  return [
    bar(trail("topics", "Topics", nameOf(topic)), link("search", { topic }, "Find by key, header or ID")),
    html("nav", { class: "tabs", "aria-label": "Parts of the topic" }, ...tabs.map(tabLink)),
    ...draw({ ...rest, topic }, broker),
  ];
}
