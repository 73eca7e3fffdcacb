// Numbers and times in words.

const whole = (number) => number.toLocaleString("en");
const short = (number) => String(Number(number.toPrecision(3)));
const plural = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const known = (value, format) => (value === null ? "–" : format(value));
const sum = (numbers) => numbers.reduce((total, it) => total + it, 0);

function scaled(number, units) {
  let at = 0;
  for (; number >= 999.5 && at < units.length - 1; at++) number /= 1000;
  return (number < 1 ? String(Number(number.toFixed(2))) : short(number)) + units[at];
}

const count = (number) => scaled(number, ["", " k", " M", " G"]);
const bytes = (number) => scaled(number, [" B", " kB", " MB", " GB", " TB", " PB"]);
const seconds = (number) => (number ? scaled(number * 1e6, [" µs", " ms", " s"]) : "0");
const percent = (share) => `${Number((share * 100).toFixed(1))}%`;

function duration(ms) {
  const units = [[86400000, "d"], [3600000, "h"], [60000, "min"], [1000, "s"]];
  const [size, unit] = units.find(([it]) => ms >= 2 * it || (ms > 0 && ms % it === 0)) ?? [1, "ms"];
  return `${Math.floor(ms / size)} ${unit}`;
}

// A producer may give any number as a message's time.
function instant(unixMs) {
  const date = new Date(unixMs);
  return isNaN(date) ? `${unixMs} ms` : date.toISOString().replace("T", " ").replace("Z", " UTC");
}

const toTheSecond = (unixMs) => instant(unixMs).replace(/\.\d+/, "");
