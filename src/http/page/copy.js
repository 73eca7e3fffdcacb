// Copy buttons, and the commands that are offered with one.

async function copy(string) {
  if (navigator.clipboard) return navigator.clipboard.writeText(string);
  // A page that comes over plain HTTP from another machine has only the older way.
  const supply = (event) => {
    event.clipboardData.setData("text/plain", string);
    event.preventDefault();
  };
  document.addEventListener("copy", supply);
  const isCopied = document.execCommand("copy");
  document.removeEventListener("copy", supply);
  if (!isCopied) throw new Error("The browser refuses to copy.");
}

function copyButton(content) {
  const node = button({ class: "small copy", "aria-live": "polite" }, async () => {
    node.textContent = await copy(content()).then(() => "Copied", () => "Not copied");
    setTimeout(() => (node.textContent = "Copy"), 2000);
  }, "Copy");
  return node;
}

const copyable = (line) =>
  html("div", { class: "copyable" }, html("pre", {}, nameOf(line)), copyButton(() => line));

const shellWord = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// A `keelmq` command for this broker's first listener and this user.
function command({ addresses, user }, ...words) {
  const [protocol, address] = addresses[0].toLowerCase().split("://");
  const broker = protocol === "plaintext" ? address : `${protocol}://${address}`;
  const login = protocol.startsWith("sasl") ? ["--user", user] : [];
  return ["keelmq", ...words, "--broker", broker, ...login].map(shellWord).join(" ");
}

const firstMessage = (broker, topic) => copyable(`echo hello | ${command(broker, "produce", topic)}`);
