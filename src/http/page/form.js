// Forms whose fields are the address's parameters, so that a question can be reloaded and shared.

const valuesOf = (form) => Object.fromEntries([...form.elements].filter((it) => it.name).map((it) =>
  [it.name, it.type !== "checkbox" || it.checked ? it.value : ""]));

// Fills the form, and calls `onSubmit` with its values once the address has them.
function bindForm(form, parameters, onSubmit) {
  for (const input of form.elements) {
    if (!Object.hasOwn(parameters, input.name)) continue;
    if (input.type === "checkbox") input.checked = true;
    else input.value = parameters[input.name];
  }
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    amendAddress(valuesOf(form), { isStep: true });
    onSubmit(valuesOf(form));
  });
}

// A time field's value, which has no zone and means UTC.
const timeFieldValue = (unixMs) => new Date(unixMs).toISOString().slice(0, 19);

// The route's parameters for the fields that both forms have. `to` takes in the whole of its second.
function commonParameters({ from, to, uncommitted }) {
  function unixMs(title, value) {
    const time = /^\d{4}-\d\d-\d\dT\d\d:\d\d(:\d\d)?$/.test(value) ? Date.parse(`${value}Z`) : NaN;
    if (isNaN(time)) throw new Error(`${title} must be a time such as 2026-01-31T09:00:00.`);
    return time;
  }
  const [since, until] = [from ? unixMs("From", from) : null, to ? unixMs("To", to) + 999 : null];
  if (from && to && since > until) throw new Error("From is after To.");
  return { since, until, uncommitted: Boolean(uncommitted) };
}
