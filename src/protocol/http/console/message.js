// Showing messages. A body is text, or else a dump of its bytes.

import { get, path } from "./api.js";
import { attempt, show } from "./dialogs.js";
import { h } from "./dom.js";
import { bytes, span, time } from "./format.js";
import { button, facts, topicLink } from "./parts.js";

const SHOWN_CHARACTERS = 65_536;
const DUMPED_BYTES = 2048;

/** What a list asks for of each body. */
export const PREVIEW_BYTES = 200;

const content = (it) =>
  it.body === undefined ? Uint8Array.from(atob(it.body_base64), (byte) => byte.charCodeAt(0)) : new TextEncoder().encode(it.body);

export function message(it, title) {
  const isText = it.body !== undefined;
  const isCut = it.body_truncated || (isText ? it.body.length > SHOWN_CHARACTERS : it.body_bytes > DUMPED_BYTES);
  const about = [bytes(it.body_bytes), !isText && "not text", it.compression, isCut && "only the start is shown"];
  return h("section.card.message",
    h("div.row.apart", h("h2", title), h("div.row", h("span.dim", about.filter(Boolean).join(" · ")), !it.body_truncated && button("", "Save body", () => save(it)))),
    facts([
      ["Topic", [topicLink(it.topic), h("span.dim", ` partition ${it.partition}`)]],
      ["Time", it.time && time(it.time)],
      ["Key", it.key],
      ["Tag", it.tag],
      ["Message id", it.message_id],
      ["Order key", it.order_key],
      ["Delay", it.delay_ms > 0 && span(it.delay_ms)],
      ...Object.entries(it.properties).map(([name, value]) => [h("span.mono", name), value]),
    ]),
    it.body_bytes > 0 && h("pre", { tabindex: 0 }, isText ? it.body.slice(0, SHOWN_CHARACTERS) : dump(content(it).slice(0, DUMPED_BYTES))));
}

function dump(data) {
  const lines = [];
  for (let start = 0; start < data.length; start += 16) {
    const line = [...data.slice(start, start + 16)];
    const hex = line.map((byte) => byte.toString(16).padStart(2, "0")).join(" ");
    const text = line.map((byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : "·")).join("");
    lines.push(`${start.toString(16).padStart(4, "0")}  ${hex.padEnd(47)}  ${text}`);
  }
  return lines.join("\n");
}

function save(it) {
  const address = URL.createObjectURL(new Blob([content(it)], { type: "application/octet-stream" }));
  h("a", { href: address, download: `${it.topic}.body` }).click();
  setTimeout(() => URL.revokeObjectURL(address), 10_000);
}

/** For a list of delivered messages. Their offsets open them whole. */
export function messageColumns(...more) {
  const open = ({ topic, partition, offset }) =>
    attempt(async () => {
      const whole = await get(path`/topics/${topic}/partitions/${partition}/messages/${offset}`);
      await show(`Offset ${offset}`, message(whole, "Message"));
    });
  return [
    ["Offset", (it) => button("mono", it.offset, () => open(it)), "narrow"],
    ["Time", (it) => time(it.time)],
    ...more,
    ["Key", (it) => it.key, "short"],
    ["Body", (it) => (it.body === undefined ? h("span.dim", "not text") : h("span.mono", it.body)), "wide"],
    ["Size", (it) => bytes(it.body_bytes), "number"],
  ];
}
