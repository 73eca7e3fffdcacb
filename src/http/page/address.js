// The address, `#view?name=value&…`, has all that is needed to show a view again. What matters only
// on coming back to it, such as a list's page and the focus, is in the history's entry.

function readAddress() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)$/s);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

function addressOf(view, parameters = {}) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return `#${view}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
}

const link = (view, parameters, ...children) =>
  html("a", { href: addressOf(view, parameters) }, ...children);
const topicLink = (topic) => link("topic", { topic }, nameOf(topic));

// Changes some parameters without showing the view anew. Back undoes a step, and skips the rest.
function amendAddress(changes, { isStep = false } = {}) {
  const { view, parameters } = readAddress();
  const address = addressOf(view, { ...parameters, ...changes });
  if (isStep && address !== location.hash) history.pushState(null, "", address);
  else history.replaceState(history.state, "", address);
}

const remember = (state) => history.replaceState({ ...history.state, ...state }, "");

// After Back, gives the focus to the link that led away, unless the user has moved it meanwhile.
function restoreFocus(root) {
  const left = [...root.querySelectorAll("a")].find((it) => it.hash === history.state?.leftBy);
  if (document.activeElement.matches("h2, body")) left?.focus();
}

// The title of a view of one thing, after a link to the list of its kind.
const trail = (view, title, ...name) =>
  html("div", { class: "trail" }, link(view, {}, title), heading(...name));
