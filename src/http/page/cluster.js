// The cluster's health, nodes and backup. A single broker is a cluster of one.

const NODE_TONES = { up: "good", down: "bad" };

function healthReport({ healthy, problems }, broker) {
  const verdict = (...parts) => html("p", { class: "card verdict" }, ...parts);
  if (healthy) return [verdict(badge("good", "healthy"), `Node ${broker.node_id} sees no problem.`)];
  return problems.map(({ kind, message, node }) =>
    verdict(badge("bad", kind), complaint(message), small(node === null ? "the cluster" : `node ${node}`)));
}

function nodeList(broker) {
  const name = ({ node }) => several(`node ${node}`, node === broker.node_id && small("this one"));
  return new List({
    route: "nodes",
    parameters: {},
    identify: (it) => it.node,
    columns: () => [
      column("Node", name),
      headline(column("State", (it) => badge(NODE_TONES[it.state] ?? "warn", it.state))),
      prose("Address", (it) => known(it.address, nameOf)),
      column("Rack", (it) => known(it.rack, nameOf)),
      figure("Partitions", (it) => whole(it.partitions)),
      figure("Leads", (it) => whole(it.led_partitions)),
    ],
    nothing: () => "No nodes to show.",
  });
}

function backupReport({ backup }) {
  if (backup === null) {
    const causes = ["Either the broker has no ", code("--tier"), ", or no node leads the backup right now."];
    return [emptyCard("No backup is running. ", ...causes)];
  }
  const { interval_ms, age_ms, is_age_known, point_unix_ms, objects, problem } = backup;
  const calm = is_age_known ? "Up to date" : "Not checked yet";
  const state = age_ms > interval_ms ? "Behind" : problem ? "Failing" : calm;
  const verdict = html("span", { class: state === "Up to date" ? "good" : "bad" }, state);
  const [day, time] = toTheSecond(point_unix_ms).split(" ");
  return [
    ...(problem ? [problemText(`Its last round has failed: ${problem}`)] : []),
    tiles([
      ["State", verdict, `the interval is ${duration(interval_ms)}`],
      ["May lack the last", is_age_known ? duration(age_ms) : "–", "of what was acknowledged"],
      ["Restore point", ...(point_unix_ms === null ? ["–", "there is none yet"] : [time, `${day}, UTC`])],
      ["Size", bytes(backup.bytes), `in ${plural(objects, "object")}, besides segments`],
    ]),
  ];
}

function clusterView(_, broker) {
  const identity = note(`keelmq ${broker.version}, cluster id `, code(broker.cluster_id));
  const addresses = html("div", { class: "card stack padded" }, ...listeners(broker));
  return [
    bar(heading("Cluster"), identity),
    section("health", "Health", panel(() => get("health"), (it) => healthReport(it, broker))),
    section("nodes", "Nodes", nodeList(broker).node),
    section("backup", "Backup", panel(() => get("backup"), backupReport)),
    section("listeners", `Addresses of node ${broker.node_id}`, addresses),
  ];
}
