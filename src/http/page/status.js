// The header's status: whether the broker answers, who is signed in, and whether all is well.

class Status {
  // `onChange` gets the broker's description at first, and whenever it or the user's rights change.
  constructor(onChange) {
    Object.assign(this, { onChange, broker: null, problems: [], isLost: false });
    this.node = document.getElementById("status");
    this.asker = new Asker((problem) => this.warn(problem));
    poll(this.node, LIVE_MS, () => this.refresh());
    poll(this.node, REFRESH_MS, () => this.checkHealth());
  }

  warn(problem) {
    const since = this.answeredAt ? ` (last answer: ${toTheSecond(this.answeredAt)})` : "";
    report(document.getElementById("warning"), problem && problem + since);
    this.isLost = problem !== null;
    this.draw();
  }

  async refresh() {
    const broker = await this.asker.ask(() => get("cluster"));
    if (!broker) return;
    this.answeredAt = Date.now();
    if (JSON.stringify(broker) === JSON.stringify(this.broker)) return;
    this.broker = broker;
    this.onChange(broker);
    this.draw();
    this.checkHealth();
  }

  async checkHealth() {
    const mayAsk = this.broker?.may_describe_cluster;
    const health = mayAsk ? await get("health").catch(() => null) : { problems: [] };
    this.problems = health?.problems ?? this.problems;
    this.draw();
  }

  draw() {
    const { broker, problems, isLost } = this;
    this.node.className = isLost ? "bad" : problems.length ? "warn" : "good";
    if (isLost) return patch(this.node, [new Text("not connected")]);
    if (!broker) return;
    const alarm = link("cluster", {}, plural(problems.length, "problem"));
    const state = problems.length ? alarm : new Text("connected");
    patch(this.node, broker.user === "ANONYMOUS" ? [state] : [state, new Text(" · "), nameOf(broker.user)]);
  }
}
