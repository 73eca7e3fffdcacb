// The shards' view. The broker gives counters, and a *step* is the difference of two answers.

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
  let rank = share * counts.reduce((sum, it) => sum + it, 0);
  if (rank <= 0) return null;
  for (const [at, bound] of bounds.entries()) {
    const lower = bounds[at - 1] ?? 0;
    if (rank <= counts[at]) return lower + ((bound - lower) * rank) / counts[at];
    rank -= counts[at];
  }
  return bounds.at(-1);
}

function uptime(total) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"]];
  const [size, unit] = units.find(([it]) => total >= 2 * it) ?? [1, "s"];
  return `${Math.floor(total / size)} ${unit}`;
}

const hitRate = (hits, misses) => (hits + misses ? hits / (hits + misses) : null);

class Shards {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    this.steps = [];
    this.alone = null;
    const titles = ["Produced", "Fetched", "Latency", "Busy"];
    this.charts = titles.map((title) => new Chart(this.find(".charts"), title));
    root.addEventListener("change", () => this.draw());
  }

  async refresh() {
    const status = document.getElementById("status");
    try {
      this.add(await get("shards"));
      status.textContent = `${this.last.version} · up ${uptime(this.last.uptime_seconds)}`;
      status.className = "";
      report(this.find(".problem"), null);
    } catch (error) {
      // Asking again would have the browser prompt, or be refused, every second.
      this.isRefused = error.status === 401 || error.status === 403;
      status.textContent = this.isRefused ? "" : "not connected";
      status.className = "lost";
      report(this.find(".problem"), error.message);
    }
    this.find(".live").hidden = !this.last;
    this.find(".live").classList.toggle("stale", status.className === "lost");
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
    const merged = counts.reduce((sum, it) => it.map((one, at) => one + (sum[at] ?? 0)), []);
    this.drawTiles(now, [`Latency, ${shareName}`, known(estimate(merged), seconds), stageName]);
    tabulate(this.find("table"), [
      ["Shard", (it) => html("span", {}, swatch(it.shard), it.shard)],
      ["Busy", (it) => percent(it.cpu_seconds), true],
      ["Connections", (it) => whole(it.connections), true],
      ["Produced /s", (it) => count(it.produced_messages), true],
      ["Bytes in /s", (it) => bytes(it.produced_bytes), true],
      ["Fetched /s", (it) => count(it.fetched_messages), true],
      ["Bytes out /s", (it) => bytes(it.fetched_bytes), true],
      [`Latency, ${shareName}`, (it) => known(latency(it), seconds), true],
      ["Cache hits", (it) => known(hitRate(it.cache_hits, it.cache_misses), percent), true],
    ], now);
  }

  drawTiles(now, latency) {
    const sum = (name, shards = now) => shards.reduce((total, shard) => total + shard[name], 0);
    const rate = (name, format) => (now.length ? `${format(sum(name))}/s` : "–");
    const { shards } = this.last;
    const tile = ([title, figure, note]) =>
      html("div", { class: "card" },
        html("dt", {}, title), html("dd", {}, html("b", {}, figure), html("small", {}, note)));
    this.find(".tiles").replaceChildren(...[
      ["Messages produced", rate("produced_messages", count), rate("produced_bytes", bytes)],
      ["Messages fetched", rate("fetched_messages", count), rate("fetched_bytes", bytes)],
      latency,
      ["Cache hits", known(hitRate(sum("cache_hits"), sum("cache_misses")), percent), "of reads"],
      ["Connections", whole(sum("connections", shards)), `on ${shards.length} shard${shards[1] ? "s" : ""}`],
    ].map(tile));
  }
}
