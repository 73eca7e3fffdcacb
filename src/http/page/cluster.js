// The cluster's health, nodes and backup. A single broker is a cluster of one.

const NODE_TONES = { up: "good", down: "bad" };

function healthReport({ problems }, broker) {
  if (problems.length === 0) {
    return [html("p", { class: "card verdict" }, badge("good", "healthy"), `Node ${broker.node_id} sees no problem.`)];
  }
  return problems.map(({ kind, message, node }) => html("p", { class: "card verdict" },
    badge("bad", kind), complaint(message), html("small", {}, node === null ? "the cluster" : `node ${node}`)));
}

function nodeList(broker) {
  const name = ({ node }) =>
    html("span", { class: "several" }, `node ${node}`, ...(node === broker.node_id ? [html("small", {}, "this one")] : []));
  return new List({
    route: "nodes",
    parameters: {},
    identify: (it) => it.node,
    columns: () => [
      column("Node", name),
      column("State", (it) => badge(NODE_TONES[it.state] ?? "warn", it.state)),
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
    const flag = html("code", {}, "--tier");
    return [emptyCard("No backup is running. The broker has no bucket, which ", flag, " names, or no node leads the backup now.")];
  }
  const { interval_ms, age_ms, point_unix_ms, objects, problem } = backup;
  const state = age_ms > interval_ms ? "Behind" : problem ? "Failing" : "Up to date";
  const [day, time] = point_unix_ms === null ? ["there is none yet", "–"] : toTheSecond(point_unix_ms).split(/ (.*)/);
  return [
    ...(problem ? [problemText(`Its last round has failed: ${problem}`)] : []),
    tiles([
      ["State", html("span", { class: state === "Up to date" ? "good" : "bad" }, state), `the interval is ${duration(interval_ms)}`],
      ["May lack the last", duration(age_ms), "of what was acknowledged"],
      ["Restore point", time, day],
      ["Size", bytes(backup.bytes), `in ${plural(objects, "object")}, beside segments`],
    ]),
  ];
}

function clusterView(_, broker) {
  const identity = note(`keelmq ${broker.version}, cluster id `, html("code", {}, broker.cluster_id));
  return [
    bar(heading("Cluster"), identity),
    section("health", "Health", panel(() => get("health"), (it) => healthReport(it, broker))),
    section("nodes", "Nodes", nodeList(broker).node),
    section("backup", "Backup", panel(() => get("backup"), backupReport)),
    section("listeners", `Addresses of node ${broker.node_id}`, html("div", { class: "card stack padded" }, ...listeners(broker))),
  ];
}
