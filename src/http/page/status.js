// The header's status: whether the broker answers, who is signed in, and whether all is well.

class Status {
  // `onChange` gets the broker's description at first, and whenever it or the user's rights change.
  constructor(onChange) {
    Object.assign(this, { onChange, broker: null, problems: [], isLost: false });
    this.node = document.getElementById("status");
    const warning = document.getElementById("warning");
    this.asker = new Asker((problem) => {
      const since = this.answeredAt ? ` The last answer came at ${toTheSecond(this.answeredAt).slice(11)}.` : "";
      report(warning, problem && problem.replace(/(?<![.…])$/, ".") + since);
      this.isLost = problem !== null;
      this.draw();
    });
    poll(this.node, LIVE_MS, () => this.refresh());
    poll(this.node, REFRESH_MS, () => this.checkHealth());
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
    if (!this.broker?.may_describe_cluster) this.problems = [];
    else this.problems = (await get("health").catch(() => this)).problems;
    this.draw();
  }

  draw() {
    const { broker, problems, isLost } = this;
    this.node.className = isLost ? "bad" : problems.length ? "warn" : "good";
    if (isLost) return patch(this.node, [new Text("not connected")]);
    if (!broker) return;
    const state = problems.length ? link("cluster", {}, plural(problems.length, "problem")) : new Text("connected");
    patch(this.node, broker.user === "ANONYMOUS" ? [state] : [state, new Text(" · "), nameOf(broker.user)]);
  }
}
