// Shows the view that the address names. A view is a function from the address's parameters to its
// elements, which keep themselves fresh until they leave the page. So a late answer for one view
// never shows in another.

const forAnyone = () => true;
const forOperators = (broker) => broker.may_describe_cluster;

// The first that the user may see is the first screen. `under` is its link in the header.
const VIEWS = [
  { name: "overview", draw: overviewView, isOpen: forOperators },
  { name: "topics", draw: topicsView, isOpen: forAnyone },
  { name: "topic", draw: topicView, isOpen: forAnyone, under: "topics" },
  { name: "groups", draw: groupsView, isOpen: forAnyone },
  { name: "group", draw: groupView, isOpen: forAnyone, under: "groups" },
  { name: "queues", draw: queuesView, isOpen: forAnyone },
  { name: "queue", draw: queueView, isOpen: forAnyone, under: "queues" },
  { name: "transactions", draw: transactionsView, isOpen: forAnyone },
  { name: "clients", draw: clientsView, isOpen: (it) => it.may_describe_cluster || it.may_describe_quotas },
  { name: "spikes", draw: spikesView, isOpen: forOperators },
  { name: "cluster", draw: clusterView, isOpen: forOperators },
  { name: "search", draw: searchView, isOpen: forAnyone },
];

const main = document.querySelector("main");
const shards = new Shards();

function show(broker) {
  const [{ view: name, parameters }, open] = [readAddress(), VIEWS.filter((it) => it.isOpen(broker))];
  const view = open.find((it) => it.name === name) ?? open[0];
  if (view.name !== name) history.replaceState(null, "", addressOf(view.name));
  for (const it of document.querySelectorAll("header nav a")) {
    it.hidden = !open.some((one) => addressOf(one.name) === it.hash);
    it.ariaCurrent = it.hash === addressOf(view.under ?? view.name) ? "page" : null;
  }
  main.replaceChildren(...view.draw(view.name === name ? parameters : {}, broker, shards));
  document.title = `${main.querySelector("h2").textContent} · keelmq`;
}

// The focus follows a link into its view. From a tab, it stays among the tabs.
function navigate() {
  if (!status.broker) return;
  const wasOnTab = document.activeElement.matches(".tabs a");
  show(status.broker);
  scrollTo(0, 0);
  ((wasOnTab && main.querySelector(".tabs [aria-current]")) || main.querySelector("h2")).focus();
}

const status = new Status((broker) => {
  show(broker);
  if (forOperators(broker)) shards.refresh();
});
poll(main, LIVE_MS, () => status.broker?.may_describe_cluster && shards.refresh());
addEventListener("hashchange", navigate);
main.addEventListener("click", ({ target }) => {
  const followed = target.closest("a");
  if (followed) remember({ leftBy: followed.hash });
});
