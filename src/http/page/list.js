// A table that shows one page of a route at a time, and keeps it fresh. Its buttons and its problem
// are together at its foot, which stays in view.

const PAGE_ROWS = 50;

class List {
  // `field` is the answer's list, `columns` makes the columns from its rows, and `nothing` gives
  // what to say when it has none.
  constructor({ route, field = route, parameters = { max: PAGE_ROWS }, identify, columns, nothing }) {
    Object.assign(this, { route, field, parameters, columns, nothing });
    // The cursor of each page up to the one that is shown, and that of the next.
    [this.cursors, this.cursor] = [history.state?.[field] ?? [null], null];
    this.table = new Table(identify);
    this.body = html("div", { tabindex: -1 });
    this.problem = problemLine();
    this.asker = new Asker((it) => report(this.problem, it));
    this.previous = button({}, () => this.turn(this.cursors.slice(0, -1)), "Previous");
    this.next = button({}, () => this.cursor && this.turn([...this.cursors, this.cursor]), "Next");
    this.pageNumber = html("span", { role: "status" });
    this.pager = html("div", { class: "pager", hidden: "" }, this.pageNumber, this.previous, this.next);
    const foot = html("div", { class: "foot pinned" }, this.problem, this.pager);
    this.node = html("div", { class: "list" }, this.body, foot);
    poll(this.node, REFRESH_MS, () => this.asker.mayRefresh && this.load(this.cursors));
  }

  // Nothing of the last selection is shown while the answer for this one is awaited.
  select(changes) {
    this.parameters = { ...this.parameters, ...changes };
    [this.cursors, this.cursor, this.pager.hidden] = [[null], null, true];
    this.body.replaceChildren();
    report(this.problem, null);
    remember({ [this.field]: this.cursors });
    this.load(this.cursors);
  }

  // If it fails, the page that is shown stays.
  async turn(cursors) {
    if (cursors.length === 0 || !(await this.load(cursors))) return;
    remember({ [this.field]: cursors });
    if (this.node.getBoundingClientRect().top < 0) this.node.scrollIntoView();
  }

  async load(cursors) {
    const parameters = { ...this.parameters, cursor: cursors.at(-1) };
    const answer = await this.asker.ask(() => get(this.route, parameters));
    if (!answer || !this.node.isConnected) return false;
    const [rows, isFirstDrawing] = [answer[this.field], !this.body.firstChild];
    [this.cursors, this.cursor] = [cursors, answer.cursor];
    report(this.problem, answer.errors?.join("; "));
    this.table.draw(this.columns(rows), rows);
    if (rows.length) arrange(this.body, [this.table.node]);
    else patch(this.body, [emptyCard(answer.complete ? this.nothing() : "Nothing could be read.")]);
    // A button that is really disabled would lose the focus.
    this.previous.ariaDisabled = cursors.length === 1;
    this.next.ariaDisabled = !this.cursor;
    this.pager.hidden = cursors.length === 1 && !this.cursor;
    patch(this.pageNumber, [new Text(`Page ${cursors.length}`)]);
    if (isFirstDrawing) restoreFocus(this.body);
    return true;
  }
}

// A view of one list, with a field that narrows it to the names with a prefix.
function filteredView(title, noun, { prefix = "" }, options) {
  const input = html("input", { type: "search", value: prefix, placeholder: "Name starts with…" });
  input.ariaLabel = `Start of the ${noun}'s name`;
  const nothing = () => (input.value ? `No ${noun}'s name starts with that.` : options.nothing());
  const list = new List({ ...options, parameters: { prefix, max: PAGE_ROWS }, nothing });
  input.addEventListener("input", () => {
    amendAddress({ prefix: input.value });
    list.select({ prefix: input.value });
  });
  return [bar(heading(title), input), list.node];
}
