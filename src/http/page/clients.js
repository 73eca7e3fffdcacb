// This node's clients and their recent errors, and the quotas of the whole cluster.

const SHOWN_CLIENTS = 100;

function connectedClients() {
  const throttled = ({ throttled_ms }) => (throttled_ms ? badge("warn", duration(throttled_ms)) : "–");
  return new List({
    route: "clients",
    parameters: { max: SHOWN_CLIENTS },
    identify: (it) => [it.user, it.client_id, it.address],
    columns: () => [
      column("Client id", (it) => nameOf(it.client_id)),
      column("User", (it) => nameOf(it.user)),
      column("Address", (it) => it.address ?? "–"),
      headline(figure("Connections", (it) => whole(it.connections))),
      figure("Requests", (it) => whole(it.requests)),
      figure("Bytes in", (it) => bytes(it.received_bytes)),
      figure("Bytes out", (it) => bytes(it.sent_bytes)),
      figure("Throttled", throttled),
    ],
    nothing: () => "No client is connected to this node.",
  });
}

function recentErrors() {
  const error = (it) => lines(html("b", {}, nameOf(it.error)), it.message !== "" && complaint(it.message));
  const client = (it) =>
    lines(nameOf(it.client_id), small(nameOf(it.user), it.address && ` at ${it.address}`));
  const time = (unixMs) => html("time", {}, toTheSecond(unixMs));
  const when = (it) =>
    lines(time(it.last_timestamp), it.count > 1 && small("first\u00a0", time(it.first_timestamp)));
  return new List({
    route: "errors",
    field: "recent_errors",
    parameters: { max: SHOWN_CLIENTS },
    identify: (it) => [it.api, it.error, it.topic, it.user, it.client_id, it.address, it.first_timestamp],
    columns: () => [
      prose("Error", error),
      figure("Times", (it) => whole(it.count)),
      column("Request", (it) => it.api),
      column("Topic", (it) => known(it.topic, topicLink)),
      prose("Client", client),
      prose("Last", when),
    ],
    nothing: () => "No request has failed on this node since its start.",
  });
}

function quotaValue(name, value) {
  if (name.endsWith("_byte_rate")) return `${bytes(value)}/s`;
  if (name.endsWith("_bytes")) return bytes(value);
  if (name.endsWith("_rate")) return `${whole(value)}/s`;
  return name.endsWith("_percentage") ? `${value}%` : whole(value);
}

function quotas() {
  const line = ([name, value]) => fill(several(small(name), quotaValue(name, value)), { title: value });
  return new List({
    route: "quotas",
    identify: (it) => it.entity,
    columns: () => [
      prose("For", (it) => nameOf(it.entity)),
      prose("Quota", (it) => lines(...Object.entries(it.values).map(line))),
    ],
    nothing: () => "No quota is set.",
  });
}

function clientsView(_, broker) {
  const sections = [heading("Clients")];
  if (broker.may_describe_cluster) {
    const node = `node ${broker.node_id}`;
    sections.push(section("errors", `Recent errors on ${node}`, recentErrors().node));
    sections.push(section("connected", `The busiest clients of ${node}`, connectedClients().node));
  }
  if (broker.may_describe_quotas) sections.push(section("quotas", "Quotas", quotas().node));
  return sections;
}
