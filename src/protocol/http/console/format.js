// Numbers and times, as people read them.

export const count = (number) => number.toLocaleString("en-US");

export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

const compact = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });
export const brief = (number) => compact.format(Math.round(number * 10) / 10);

const SPANS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

/** Its two largest units. */
export function span(millis) {
  const first = SPANS.findIndex(([, size]) => millis >= size);
  if (first < 0) return millis > 0 ? `${Math.round(millis)}ms` : "0s";
  const parts = SPANS.slice(first, first + 2).map(([unit, size], index) => {
    const amount = Math.floor((index ? millis % SPANS[first][1] : millis) / size);
    return amount ? amount + unit : "";
  });
  return parts.join(" ").trim();
}

export const latency = (micros) =>
  micros < 1000 ? `${Math.round(micros)} µs` : micros < 1e6 ? `${brief(micros / 1e3)} ms` : `${brief(micros / 1e6)} s`;

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${+(size / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** In UTC, as the broker's log has it. */
export const time = (stamp) => stamp.replace("T", " ").replace(/\.\d+Z/, " UTC");

export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

export const words = (name) => name.replaceAll("_", " ");
