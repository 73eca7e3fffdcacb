// A chart with a line for each shard, over the time that the page has been watching.

const MARGIN = { left: 58, right: 6, top: 12, bottom: 22 };
const SPANS_S = [30, 60, 120, 300];

function tinted(node, shard) {
  node.style.setProperty("--tint", `var(--s${shard % 8})`);
  return node;
}

const swatch = (shard) => tinted(html("span", { class: "swatch" }), shard);

// The least of 1, 2, 2.5 and 5 times a power of ten that is at least `value`.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 2.5, 5, 10].find((factor) => factor * power >= value) * power;
}

class Chart {
  constructor(parent, title) {
    this.note = html("span");
    this.canvas = svg("svg", { role: "img", "aria-label": `${title}, for each shard` });
    this.tip = html("div", { class: "tip card", hidden: "" });
    const caption = html("figcaption", {}, title, this.note);
    parent.append(html("figure", { class: "card" }, caption, this.canvas, this.tip));
    this.pointerX = null;
    const point = (x) => {
      this.pointerX = x;
      this.draw();
    };
    const left = () => this.canvas.getBoundingClientRect().left;
    this.canvas.addEventListener("pointermove", (event) => point(event.clientX - left()));
    this.canvas.addEventListener("pointerleave", () => point(null));
    new ResizeObserver(() => this.draw()).observe(this.canvas.parentNode);
  }

  // `value` reads one shard's part of a step, and gives null where there is none. The axis reaches
  // at least `floor`.
  show(data) {
    this.data = data;
    this.note.textContent = data.note;
    this.draw();
  }

  draw() {
    const { width, height } = this.canvas.getBoundingClientRect();
    if (!this.data || !width) return;
    const { steps, shards, value, format, floor } = this.data;
    const now = steps.at(-1)?.time ?? 0;
    const span = SPANS_S.find((it) => it >= now - (steps[0]?.time ?? 0)) ?? SPANS_S.at(-1);
    const lines = shards.map((shard) => steps.map((step) => value(step.shards[shard])));
    const tick = roundUp(Math.max(floor, ...lines.map((line) => Math.max(...line))) / 4);
    const [right, bottom] = [width - MARGIN.right, height - MARGIN.bottom];
    const x = (time) => right - ((now - time) / span) * (right - MARGIN.left);
    const y = (amount) => bottom - (amount / tick / 4) * (bottom - MARGIN.top);

    const nodes = [];
    for (const amount of [0, 1, 2, 3, 4].map((it) => it * tick)) {
      nodes.push(svg("line", { x1: MARGIN.left, x2: right, y1: y(amount), y2: y(amount) }));
      const place = { x: MARGIN.left - 8, y: y(amount) + 4, "text-anchor": "end" };
      nodes.push(svg("text", place, format(amount)));
    }
    for (const [ago, anchor] of [[span, "start"], [span / 2, "middle"], [0, "end"]]) {
      const place = { x: x(now - ago), y: height - 5, "text-anchor": anchor };
      nodes.push(svg("text", place, ago ? `${ago} s ago` : "now"));
    }
    lines.forEach((line, number) => {
      // A line of no length shows a lone point as a dot.
      const d = line.map((amount, at) => {
        if (amount === null) return "";
        const point = `${x(steps[at].time).toFixed(1)} ${y(amount).toFixed(1)}`;
        return (line[at - 1] ?? null) === null ? `M${point}h0` : `L${point}`;
      });
      nodes.push(tinted(svg("path", { d: d.join("") }), shards[number]));
    });

    this.tip.hidden = this.pointerX === null || steps.length === 0;
    if (!this.tip.hidden) {
      const distance = (step) => Math.abs(x(step.time) - this.pointerX);
      const step = steps.reduce((best, it) => (distance(it) < distance(best) ? it : best));
      const at = x(step.time);
      nodes.push(svg("line", { class: "rule", x1: at, x2: at, y1: MARGIN.top, y2: bottom }));
      this.explain(step, now);
      this.tip.style.left = `${at > width / 2 ? at - this.tip.offsetWidth + 6 : at + 26}px`;
    }
    this.canvas.replaceChildren(...nodes);
  }

  // Of many shards it lists the greatest.
  explain(step, now) {
    const { shards, value, format } = this.data;
    const rows = shards.map((shard) => [shard, value(step.shards[shard])]);
    const row = ([shard, amount]) =>
      html("div", {}, html("b", {}, known(amount, format)), swatch(shard), `shard ${shard}`);
    const greatest = rows.sort((a, b) => b[1] - a[1]).slice(0, 8);
    this.tip.replaceChildren(`${Math.round(now - step.time)} s ago`, ...greatest.map(row));
  }
}
