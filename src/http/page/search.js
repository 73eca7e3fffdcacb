// The search for messages by key, header or ID, or by time alone.

const HINTS = { key: "order-1234", base64: "/wA=", header: "name=value", id: "kmq-… or a message-id" };

function fromBase64(base64) {
  try {
    return { encoded: hexOf(bytesOf({ base64 }), "").replace(/../g, "%$&") };
  } catch {
    throw new Error("That is not base64.");
  }
}

// Without a text, every message matches. The empty key can still be sought in base64.
function searchRequest({ by = "key", text: sought = "", ...rest }) {
  const common = commonParameters(rest);
  if (!Object.hasOwn(HINTS, by)) throw new Error("A search is by key, base64, header or id.");
  if (by === "base64") return ["messages", { ...common, key: fromBase64(sought) }];
  return sought === "" ? ["newest", common] : ["messages", { ...common, [by]: sought }];
}

function suggestTopics(input) {
  async function suggest() {
    const prefix = input.value;
    const { topics } = await get("topics", { prefix, max: 20 }).catch(() => ({ topics: [] }));
    const options = topics.map((it) => html("option", { value: it.topic }));
    if (prefix === input.value) input.list?.replaceChildren(...options);
  }
  for (const event of ["focus", "input"]) input.addEventListener(event, suggest);
}

function searchView(parameters) {
  const [form, results] = [template("search-form"), stack()];
  const { topic, by, text: input, from, to } = form.elements;
  let answered;
  function show(values) {
    const nothing = ["No message matches."];
    const feed = new Feed({ topic: values.topic.trim(), request: () => searchRequest(values), nothing });
    results.replaceChildren(feed.node);
    answered = JSON.stringify(valuesOf(form));
  }
  // Results are shown only under the form that asked for them.
  function onChange() {
    input.placeholder = HINTS[by.value] ?? "";
    if (answered !== JSON.stringify(valuesOf(form))) results.replaceChildren();
  }
  bindForm(form, parameters, show);
  for (const event of ["input", "change"]) form.addEventListener(event, onChange);
  for (const preset of form.querySelectorAll("[data-hours]")) {
    preset.addEventListener("click", () => {
      [from.value, to.value] = [timeFieldValue(Date.now() - preset.dataset.hours * 3600000), ""];
      onChange();
      form.requestSubmit();
    });
  }
  suggestTopics(topic);
  onChange();
  if (parameters.topic && parameters.by) show(parameters);
  return [heading("Find messages"), form, results];
}
