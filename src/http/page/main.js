// Shows the view that the address names, and keeps it fresh while the page can be seen.

const shards = new Shards(view("shards"));
const search = new Search(view("search"));
const lists = new Map([
  ["topics", topicsView(view("topics"), search)],
  ["groups", groupsView(view("groups"))],
]);
let current;

function navigate() {
  const links = [...document.querySelectorAll("nav a")];
  const chosen = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) {
    link.ariaCurrent = link === chosen ? "page" : null;
    view(link.hash.slice(1)).hidden = link !== chosen;
  }
  current = chosen.hash.slice(1);
  lists.get(current)?.refresh();
}

// One round ends before the next begins, so a slow broker is asked less.
async function every(ms, work) {
  for (;;) {
    if (!document.hidden) await work();
    await new Promise((resolve) => setTimeout(resolve, ms));
  }
}

addEventListener("hashchange", navigate);
navigate();
every(1000, () => shards.isRefused || shards.refresh());
setTimeout(() => every(3000, () => lists.get(current)?.refresh()), 3000);
