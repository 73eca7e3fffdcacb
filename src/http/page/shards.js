// This node's shards. The broker gives counters, and a *step* is the difference of two answers.

const RATES = ["cpu_seconds", "produced_messages", "produced_bytes", "fetched_messages",
  "fetched_bytes", "cache_hits", "cache_misses"];

function stepBetween(before, after) {
  const elapsed = after.uptime_seconds - before.uptime_seconds;
  const shards = after.shards.map((shard, number) => {
    const earlier = before.shards[number];
    const step = { shard: number, connections: shard.connections, latency: {} };
    for (const name of RATES) step[name] = (shard[name] - earlier[name]) / elapsed;
    for (const [stage, counts] of Object.entries(shard.latency)) {
      step.latency[stage] = counts.map((it, at) => it - earlier.latency[stage][at]);
    }
    return step;
  });
  return { time: after.uptime_seconds, shards };
}

// As Prometheus estimates it: evenly within the bucket.
function quantile(share, counts, bounds) {
  let rank = share * sum(counts);
  if (rank <= 0) return null;
  for (const [at, bound] of bounds.entries()) {
    const lower = bounds[at - 1] ?? 0;
    if (rank <= counts[at]) return lower + ((bound - lower) * rank) / counts[at];
    rank -= counts[at];
  }
  return bounds.at(-1);
}

const hitRate = (hits, misses) => (hits + misses ? hits / (hits + misses) : null);

// There is one for the page's whole life, so that its charts go on while other views are shown.
class Shards {
  constructor() {
    this.node = template("shards");
    this.find = (selector) => this.node.querySelector(selector);
    this.steps = [];
    this.alone = null;
    const titles = ["Produced", "Fetched", "Latency", "Busy"];
    this.charts = titles.map((title) => new Chart(this.find(".charts"), title));
    this.table = new Table((it) => it.shard);
    this.node.append(this.table.node);
    this.node.addEventListener("change", () => this.draw());
    this.asker = new Asker((problem) => this.node.classList.toggle("stale", problem !== null));
  }

  get hasSeenMessages() {
    return Boolean(this.last?.shards.some((it) => it.produced_messages || it.fetched_messages));
  }

  async refresh() {
    const answer = await this.asker.ask(() => get("shards"));
    if (answer) this.add(answer);
  }

  add(answer) {
    const before = this.last;
    const follows = (shard, at) => RATES.every((name) => shard[name] >= before.shards[at][name]);
    const elapsed = answer.uptime_seconds - before?.uptime_seconds;
    this.last = answer;
    if (elapsed > 0 && before.shards.length === answer.shards.length && answer.shards.every(follows)) {
      this.steps.push(stepBetween(before, answer));
      this.steps = this.steps.filter((step) => answer.uptime_seconds - step.time <= SPANS_S.at(-1));
    } else {
      // The page or the broker has just started.
      [this.steps, this.alone] = [[], null];
      this.find(".legend").replaceChildren(...answer.shards.map(({ shard }) => this.toggle(shard)));
    }
    this.draw();
  }

  toggle(shard) {
    const onClick = () => {
      this.alone = this.alone === shard ? null : shard;
      this.draw();
    };
    const node = button({ title: "Show only this shard" }, onClick, swatch(shard), `shard ${shard}`);
    return tinted(node, shard);
  }

  draw() {
    if (!this.last) return;
    const [unit, share, stage] = ["unit", "quantile", "stage"].map((it) => this.find(`[name=${it}]`));
    const [shareName, stageName] = [share, stage].map((it) => it.selectedOptions[0].text);
    const estimate = (counts) => quantile(+share.value, counts, this.last.latency_bounds_seconds);
    const latency = (shard) => estimate(shard.latency[stage.value]);
    const shards = this.alone === null ? this.last.shards.map((it) => it.shard) : [this.alone];
    const [format, floor] = unit.value === "bytes" ? [bytes, 400] : [count, 4];
    const rate = { note: `${unit.value} a second`, format, floor };
    [
      { ...rate, value: (it) => it[`produced_${unit.value}`] },
      { ...rate, value: (it) => it[`fetched_${unit.value}`] },
      { note: `${shareName}, ${stageName}`, value: latency, format: seconds, floor: 0.0004 },
      { note: "share of one CPU", value: (it) => it.cpu_seconds, format: percent, floor: 0.04 },
    ].forEach((data, at) => this.charts[at].show({ ...data, steps: this.steps, shards }));
    [...this.find(".legend").children].forEach((it, at) => (it.ariaPressed = at === this.alone));

    const now = this.steps.at(-1)?.shards ?? [];
    const counts = now.map((shard) => shard.latency[stage.value]);
    const merged = counts.reduce((total, it) => it.map((one, at) => one + (total[at] ?? 0)), []);
    this.drawTiles(now, [`Latency, ${shareName}`, known(estimate(merged), seconds), stageName]);
    this.table.node.hidden = now.length === 0;
    this.table.draw([
      column("Shard", (it) => html("span", {}, swatch(it.shard), `shard ${it.shard}`)),
      headline(figure("Busy", (it) => percent(it.cpu_seconds))),
      figure("Connections", (it) => whole(it.connections)),
      figure("Produced /s", (it) => count(it.produced_messages)),
      figure("Bytes in /s", (it) => bytes(it.produced_bytes)),
      figure("Fetched /s", (it) => count(it.fetched_messages)),
      figure("Bytes out /s", (it) => bytes(it.fetched_bytes)),
      figure(`Latency, ${shareName}`, (it) => known(latency(it), seconds)),
      figure("Cache hits", (it) => known(hitRate(it.cache_hits, it.cache_misses), percent)),
    ], now);
  }

  drawTiles(now, latency) {
    const total = (name, shards = now) => sum(shards.map((it) => it[name]));
    const rate = (name, format) => (now.length ? `${format(total(name))}/s` : "–");
    const { shards, uptime_seconds } = this.last;
    patch(this.find(".totals"), [tiles([
      ["Messages produced", rate("produced_messages", count), rate("produced_bytes", bytes)],
      ["Messages fetched", rate("fetched_messages", count), rate("fetched_bytes", bytes)],
      latency,
      ["Cache hits", known(hitRate(total("cache_hits"), total("cache_misses")), percent), "of reads"],
      ["Connections", whole(total("connections", shards)), `on ${plural(shards.length, "shard")}`],
      ["Up for", duration(1000 * Math.ceil(uptime_seconds)), "since its start"],
    ])]);
  }
}
