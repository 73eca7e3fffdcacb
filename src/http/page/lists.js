// The topics' and the groups' views: tables that show one page of a route at a time.

class List {
  // `columns` makes the table's columns from its rows.
  constructor(root, route, columns, nothing) {
    Object.assign(this, { route, columns, nothing, asked: 0 });
    this.problem = html("p", { class: "problem", role: "alert", hidden: "" });
    this.card = html("div", { class: "card scroll", hidden: "" });
    this.previous = button({}, () => this.turn(this.cursors.slice(0, -1)), "Previous");
    this.next = button({}, () => this.turn([...this.cursors, this.cursor]), "Next");
    this.pager = html("div", { class: "pager", hidden: "" }, this.previous, this.next);
    root.append(this.problem, this.card, this.pager);
    [this.parameters, this.cursors] = [{}, [null]];
  }

  // Nothing of the last selection is shown while the answer for this one is awaited.
  select(parameters) {
    this.parameters = parameters;
    this.card.hidden = this.pager.hidden = true;
    report(this.problem, null);
    return this.turn([null]);
  }

  turn(cursors) {
    this.cursors = cursors;
    this.previous.disabled = this.next.disabled = true;
    return this.refresh();
  }

  async refresh() {
    const asked = ++this.asked;
    const parameters = { ...this.parameters, cursor: this.cursors.at(-1) };
    const answer = await get(this.route, parameters).catch((error) => ({ errors: [error.message] }));
    // A slow answer must not replace that of a later question.
    if (asked !== this.asked) return;
    const rows = answer[this.route];
    report(this.problem, answer.errors?.join("; "));
    this.card.hidden = !rows;
    this.cursor = answer.cursor;
    this.previous.disabled = this.cursors.length === 1;
    this.next.disabled = !this.cursor;
    this.pager.hidden = this.previous.disabled && this.next.disabled;
    // Drawing would drop the focus and the selection.
    const drawn = JSON.stringify(rows);
    if (!rows || drawn === this.drawn) return;
    this.drawn = drawn;
    const links = () => [...this.card.querySelectorAll("button")];
    const focused = links().indexOf(document.activeElement);
    const table = html("table");
    tabulate(table, this.columns(rows), rows);
    this.card.replaceChildren(rows.length ? table : html("p", { class: "empty" }, this.nothing));
    links()[focused]?.focus({ preventScroll: true });
  }
}

function filtered(root, route, columns, nothing) {
  const list = new List(root.querySelector(".list"), route, columns, nothing);
  const input = root.querySelector("input");
  input.addEventListener("input", () => list.select({ prefix: input.value }));
  return list;
}

function lagColumn(rows) {
  const most = Math.max(1, ...rows.map((row) => row.lag));
  const cell = ({ lag }) => {
    const bar = html("span");
    bar.style.width = percent(lag / most);
    return html("span", {}, whole(lag), html("span", { class: "meter" }, bar));
  };
  return ["Lag", cell, true];
}

function topicsView(root, search) {
  const link = ({ topic }) =>
    button({ class: "link", title: "Find messages" }, () => search.open(topic), nameOf(topic));
  const tiered = [
    ["In the bucket", (it) => bytes(it.remote_bytes), true],
    ["To upload", (it) => bytes(it.tier_lag_bytes), true],
  ];
  const columns = (rows) => [
    ["Topic", link],
    ["Partitions", (it) => whole(it.partition_count), true],
    ["Messages", (it) => whole(it.messages), true],
    ["On disk", (it) => bytes(it.local_bytes), true],
    ...(rows.some((it) => it.remote_bytes || it.tier_lag_bytes) ? tiered : []),
  ];
  return filtered(root, "topics", columns, "No topics to show.");
}

function groupsView(root) {
  const detail = root.querySelector(".detail");
  const offsets = new List(detail.querySelector(".list"), "offsets", (rows) => {
    rows.sort((a, b) => a.topic.localeCompare(b.topic) || a.partition - b.partition);
    return [
      ["Topic", (it) => nameOf(it.topic)],
      ["Partition", (it) => it.partition, true],
      ["Committed", (it) => whole(it.committed), true],
      ["End", (it) => known(it.end, whole), true],
      lagColumn(rows),
    ];
  }, "No committed offsets to show.");
  detail.querySelector("button").addEventListener("click", () => (detail.hidden = true));
  async function open(group) {
    detail.querySelector("h2").replaceChildren(nameOf(group));
    detail.hidden = false;
    await offsets.select({ group });
    detail.scrollIntoView({ block: "nearest" });
  }
  const link = ({ group }) =>
    button({ class: "link", title: "Show its partitions" }, () => open(group), nameOf(group));
  const groups = filtered(root, "groups", (rows) => [
    ["Group", link],
    ["State", (it) => html("span", { class: "badge", "data-state": it.state }, it.state)],
    ["Protocol", (it) => it.protocol],
    ["Members", (it) => whole(it.member_count), true],
    lagColumn(rows),
  ], "No groups to show.");
  return { refresh: () => Promise.all([groups.refresh(), detail.hidden || offsets.refresh()]) };
}
