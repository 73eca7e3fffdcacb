// A topic's newest messages, or those up to an offset or a time. The partitions' bounds say when
// there is more to read, so an idle topic's messages are not fetched again and again.

const MAX_BOUNDS = 1000;

class Tail {
  constructor(topic, values, broker) {
    const { partition, offset, from, to } = values;
    Object.assign(this, { topic, values, isLive: false, seenBounds: null, boundsAt: 0 });
    const request = () =>
      ["newest", { ...commonParameters(values), partition: partition || null, offset: offset || null }];
    const nothing = partition || offset || from || to
      ? ["No message is in that range."]
      : ["There is no message to show yet. This sends one:", firstMessage(broker, topic)];
    this.feed = new Feed({ topic, request, nothing });
    this.heldBack = html("p", { class: "notice", hidden: "" });
    this.node = stack(this.heldBack, this.feed.node);
    this.newer = link("topic", { ...values, offset: Number(offset) + PAGE_MESSAGES }, "Newer messages");
    this.newer.hidden = true;
    this.live = button({ class: "live" }, () => this.setLive(!this.isLive), "Live tail");
    if (offset || to) {
      this.feed.bar.append(this.newer, link("topic", { topic, partition }, "Newest messages"));
    } else {
      this.feed.bar.append(this.live);
      this.live.ariaPressed = this.isLive = Boolean(values.live);
    }
    this.feed.more.addEventListener("click", () => this.setLive(false));
    this.asker = new Asker(() => {});
    poll(this.node, LIVE_MS, () => this.refresh());
  }

  setLive(isLive) {
    this.live.ariaPressed = this.isLive = isLive;
    amendAddress({ live: isLive ? "on" : null });
  }

  async refresh() {
    const follows = () => (this.isLive || this.feed.isEmpty) && this.feed.asker.mayRefresh;
    if (!this.asker.mayRefresh || (!follows() && performance.now() < this.boundsAt)) return;
    const answer = await this.asker.ask(() => get(topicRoute(this.topic, "partitions"), { max: MAX_BOUNDS }));
    this.boundsAt = performance.now() + REFRESH_MS;
    if (answer) this.drawBounds(answer.partitions);
    // Without all the bounds, anything may have changed.
    const bounds = answer?.complete && !answer.cursor ? JSON.stringify(answer.partitions) : null;
    if (!follows() || (bounds && bounds === this.seenBounds)) return;
    this.seenBounds = (await this.feed.loadNewest()) ? bounds : null;
  }

  drawBounds(partitions) {
    const { partition, offset } = this.values;
    const chosen = partitions.filter((it) => !partition || it.partition === Number(partition));
    const held = sum(chosen.map((it) => it.end - it.stable));
    const words = `An open transaction holds ${plural(held, "offset")} back from committed reads. `;
    this.heldBack.hidden = held === 0;
    patch(this.heldBack, [new Text(words), link("transactions", {}, "See the transactions")]);
    this.newer.hidden = !offset || !chosen.some((it) => it.end > Number(offset) + 1);
  }
}

function messagesTab(parameters, broker) {
  const [form, results] = [template("jump-form"), stack()];
  const show = (values) => results.replaceChildren(new Tail(parameters.topic, values, broker).node);
  bindForm(form, parameters, () => show(readAddress().parameters));
  form.elements.uncommitted.addEventListener("change", () => form.requestSubmit());
  show(parameters);
  // On a phone the open form would leave little room for messages.
  const jump = html("details", { class: "jump" }, html("summary", {}, "Jump to an offset or a time"), form);
  jump.open = !isNarrow() || Object.values(valuesOf(form)).some(Boolean);
  return [jump, results];
}
