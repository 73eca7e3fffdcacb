// The list of consumer groups, and one group's partitions.

const GROUP_TONES = { Stable: "good", Empty: "plain" };

// A share group commits no offsets. Its backlog is among the queues.
const isShareGroup = (it) => it.protocol === "share";

function lagColumn(rows) {
  const most = Math.max(1, ...rows.map((row) => row.lag));
  const cell = (row) => {
    const filled = html("span");
    filled.style.width = percent(row.lag / most);
    const isUnknown = isShareGroup(row) || row.end === null;
    return html("span", {}, isUnknown ? "–" : whole(row.lag), html("span", { class: "meter" }, filled));
  };
  return headline(figure("Lag", cell));
}

const GROUPS = {
  route: "groups",
  identify: (it) => it.group,
  columns: (rows) => [
    column("Group", (it) => (isShareGroup(it)
      ? link("queues", { prefix: it.group }, nameOf(it.group))
      : link("group", { group: it.group }, nameOf(it.group)))),
    column("State", (it) => badge(GROUP_TONES[it.state] ?? "warn", it.state)),
    column("Protocol", (it) => it.protocol),
    figure("Members", (it) => whole(it.member_count)),
    lagColumn(rows),
  ],
  nothing: () => "No groups to show.",
};

const groupsView = (parameters) => filteredView("Consumer groups", "group", parameters, GROUPS);

function groupView({ group = "" }) {
  // It leads to the message that the group reads next.
  const committed = ({ topic, partition, committed: offset }) =>
    link("topic", { topic, partition, offset }, whole(offset));
  function columns(rows) {
    rows.sort((a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition);
    return [
      column("Topic", (it) => topicLink(it.topic)),
      figure("Partition", (it) => it.partition),
      figure("Committed", committed),
      figure("End", (it) => known(it.end, whole)),
      lagColumn(rows),
    ];
  }
  const list = new List({
    route: "offsets",
    parameters: { group, max: PAGE_ROWS },
    identify: (it) => [it.topic, it.partition],
    columns,
    nothing: () => "No committed offsets to show.",
  });
  return [trail("groups", "Groups", nameOf(group)), list.node];
}
