// A topic's messages, newest first, with a button for older ones.

const PAGE_MESSAGES = 25;

class Feed {
  // `request` gives the route under the topic and its parameters, or throws for a mistake in a form.
  // `nothing` is what stands for no message, and `keeps` may leave messages out.
  constructor({ topic, request, nothing, keeps = () => true }) {
    Object.assign(this, { topic, request, keeps, cards: new Map(), cursor: null, isEmpty: false });
    this.errors = new Set();
    this.summary = html("p", { class: "summary", role: "status" }, "Reading…");
    this.bar = bar(this.summary);
    this.messages = html("div", { class: "stack", tabindex: -1 });
    this.placeholder = html("div", { class: "card empty stack" }, ...nothing);
    this.more = button({ class: "more", hidden: "" }, () => this.loadOlder(), "Older messages");
    const problem = problemLine();
    this.gaps = problemLine();
    this.asker = new Asker((it) => report(problem, it));
    this.node = stack(this.bar, this.gaps, this.messages, html("div", { class: "foot" }, problem, this.more));
    this.loadNewest();
  }

  async read(cursor) {
    const page = await this.asker.ask(() => {
      const [part, parameters] = this.request();
      return get(topicRoute(this.topic, part), { ...parameters, cursor, max: PAGE_MESSAGES });
    });
    if (!this.asker.isWaiting && !this.messages.firstChild) this.summary.textContent = "";
    return page;
  }

  // Replaces all that is shown, so no message is ever missing between two cards. Gives whether it has.
  async loadNewest() {
    const page = await this.read(null);
    if (!page) return false;
    const earlier = this.cards;
    [this.cards, this.errors] = [new Map(), new Set()];
    this.add(page, earlier);
    return true;
  }

  // The focus goes on to the first of the older messages.
  async loadOlder() {
    const page = await this.read(this.cursor);
    if (!page) return;
    const [shown, hadFocus] = [this.cards.size, document.activeElement === this.more];
    this.add(page, this.cards);
    const next = [...this.cards.values()][shown] ?? (this.cursor ? this.more : this.messages.lastChild);
    if (hadFocus) next?.focus();
  }

  // A card that is among the `earlier` ones stays as its reader has left it.
  add({ messages, cursor, errors = [] }, earlier) {
    for (const message of messages.filter(this.keeps)) {
      const key = `${message.id} ${message.transaction}`;
      this.cards.set(key, earlier.get(key) ?? messageCard(this.topic, message));
    }
    errors.forEach((it) => this.errors.add(it));
    report(this.gaps, this.errors.size ? `Messages may be missing: ${[...this.errors].join("; ")}` : null);
    [this.cursor, this.more.hidden] = [cursor, !cursor];
    this.isEmpty = this.cards.size === 0 && !cursor;
    // What could not be read is not known to be empty.
    const isKnownEmpty = this.isEmpty && this.errors.size === 0;
    arrange(this.messages, isKnownEmpty ? [this.placeholder] : [...this.cards.values()]);
    const rest = cursor ? " There may be older ones." : "";
    const tally = `${plural(this.cards.size, "message")}, newest first.${rest}`;
    patch(this.summary, this.isEmpty ? [] : [new Text(tally)]);
  }
}
