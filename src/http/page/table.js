// A table whose rows keep their elements from one drawing to the next. On a narrow screen each row
// is laid out as a card, whose first line has the first column and the headline.

const column = (title, cell) => ({ title, cell, kind: "word" });
const figure = (title, cell) => ({ title, cell, kind: "number" });
// For sentences and lists, which get a line of their own on a narrow screen.
const prose = (title, cell) => ({ title, cell, kind: "prose" });
const headline = (it) => ({ ...it, kind: `${it.kind} headline` });

class Table {
  // `identify` gives the values that tell a row from all others.
  constructor(identify) {
    Object.assign(this, { identify, rows: new Map(), titles: html("tr"), body: html("tbody") });
    const table = html("table", {}, html("thead", {}, this.titles), this.body);
    this.node = html("div", { class: "card scroll" }, table);
  }

  draw(columns, items) {
    patch(this.titles, columns.map(({ title, kind }) => html("th", { class: kind, scope: "col" }, title)));
    const rows = new Map();
    for (const item of items) {
      let key = JSON.stringify(this.identify(item));
      while (rows.has(key)) key += "'";
      const row = this.rows.get(key) ?? html("tr");
      patch(row, columns.map(({ title, cell, kind }) =>
        html("td", { class: kind, "data-title": title }, cell(item))));
      rows.set(key, row);
    }
    this.rows = rows;
    arrange(this.body, [...rows.values()]);
  }
}
