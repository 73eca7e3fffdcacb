// Asks the broker. Only GET is ever used.

const TIMEOUT_MS = 30000;
// An answer that takes longer is still awaited, but the page says that it is late.
const LATE_MS = 3000;
const REFRESH_MS = 3000;
const LIVE_MS = 1000;

// After a 401, each further request would have the browser ask for a password.
let isSignedOut = false;

// The broker's times are compared with its own clock, which its answers give to the second.
let brokerAheadMs = 0;
const brokerNowMs = () => Date.now() + brokerAheadMs;

// Values are strings, or bytes that are percent-encoded already. Those that are null are left out.
async function get(path, parameters = {}) {
  const encode = (value) => value.encoded ?? encodeURIComponent(String(value).toWellFormed());
  const given = Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined);
  const query = given.map(([name, value]) => `${name}=${encode(value)}`).join("&");
  // Relative, for a proxy; and without the page's own user and password, which fetch refuses.
  const url = new URL(`v1/${path}?${query}`, location.origin + location.pathname);
  if (isSignedOut) throw new Error("The broker has refused the password. Reload the page to sign in.");
  let response, body;
  try {
    response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    body = await response.text();
  } catch {
    throw new Error("The broker does not answer.");
  }
  brokerAheadMs = Date.parse(response.headers.get("date")) - Date.now() || 0;
  isSignedOut ||= response.status === 401;
  const answer = response.headers.get("content-type") === "application/json" ? JSON.parse(body) : null;
  // The health route gives its problems with a 503, so the body decides.
  if (answer && !answer.error) return answer;
  const cause = answer?.error ?? `${response.status} ${response.statusText}`;
  throw Object.assign(new Error(cause), { isForbidden: response.status === 403 });
}

const topicRoute = (topic, part) => `topics/${encodeURIComponent(topic.toWellFormed())}/${part}`;

// Does `work` now, and again after each pause for as long as `node` is in the page. A round ends
// before the next begins, so a slow broker is asked less, and a hidden page asks nothing.
async function poll(node, pauseMs, work) {
  await work();
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
    if (!node.isConnected) return;
    if (!document.hidden) await work();
  }
}

// The requests of one part of the page. Only the latest counts, and `onProblem` is told why it has
// no answer, or null once it has one.
class Asker {
  constructor(onProblem) {
    Object.assign(this, { onProblem, asked: 0, isWaiting: false, isForbidden: false });
  }

  // The broker logs each denial, so a request that it has forbidden is not repeated unasked.
  get mayRefresh() {
    return !this.isWaiting && !this.isForbidden;
  }

  // Gives null if the request fails, or if a later one has replaced it.
  async ask(request) {
    const asked = ++this.asked;
    const warn = () => asked === this.asked && this.onProblem("The broker does not answer. Still waiting…");
    const timer = setTimeout(warn, LATE_MS);
    this.isWaiting = true;
    let [answer, failure] = [null, null];
    try {
      answer = await request();
    } catch (error) {
      failure = error;
    }
    clearTimeout(timer);
    if (asked !== this.asked) return null;
    [this.isWaiting, this.isForbidden] = [false, Boolean(failure?.isForbidden)];
    this.onProblem(failure?.message ?? null);
    return answer;
  }
}

// An element that shows `draw` of a request's answer, and keeps it fresh.
function panel(request, draw) {
  const [body, problem] = [html("div", { class: "stack", tabindex: -1 }), problemLine()];
  const [node, asker] = [stack(problem, body), new Asker((it) => report(problem, it))];
  poll(node, REFRESH_MS, async () => {
    const answer = asker.mayRefresh && (await asker.ask(request));
    if (answer) patch(body, draw(answer));
  });
  return node;
}
