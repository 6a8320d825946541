// The topics, and the messages in one.

import { API, get, path } from "./api.js";
import { h } from "./dom.js";
import { bytes, count, plural, span } from "./format.js";
import { PREVIEW_BYTES, messageColumns } from "./message.js";
import { badge, blockNotices, empty, field, form, header, link, pages, table, topicLink } from "./parts.js";

const PAGE = 50;

const retention = ({ retention_ms, retention_bytes }) =>
  (retention_ms < 0 ? "forever" : span(retention_ms)) + (retention_bytes < 0 ? "" : `, up to ${bytes(retention_bytes)} a partition`);

const sendCommand = (topic) => `curl ${API}${path`/topics/${topic}/messages`} \\\n  --json '{"body": "hello"}'`;

export async function topics({ query, signal }) {
  const page = await get("/topics", { prefix: query.prefix, after: query.after }, signal);
  const columns = [
    ["Topic", (it) => [topicLink(it.name), " ", it.compact && badge("calm", "compacted")], "wide"],
    ["Retention", retention],
    ["Partitions", (it) => count(it.partition_count), "number"],
    ["Messages", (it) => (it.messages === null ? null : count(it.messages)), "number"],
  ];
  const nothing = query.prefix
    ? empty("Nothing matches", `No topic's name begins with “${query.prefix}”.`)
    : empty("No topics yet", "A topic is created by its first message, unless that is turned off:", sendCommand("orders"));
  return [
    header("Topics", "All protocols read and write the same ones.", form("/topics", {}, "Filter", field("prefix", "Name begins with", query))),
    page.topics.length ? table(columns, page.topics) : nothing,
    pages("/topics", query, page.next),
  ];
}

export async function topic({ name, query, signal }) {
  const address = path`/topics/${name}`;
  const it = await get(address, {}, signal);
  const shown = it.partitions[query.partition] ?? it.partitions.find((one) => one.stable_offset > one.start_offset) ?? it.partitions[0];
  const about = [plural(it.partition_count, "partition"), it.messages !== null && plural(it.messages, "message"), it.compact && "compacted", `retention ${retention(it)}`];
  const option = ({ partition, start_offset, end_offset }) =>
    h("option", { value: partition, selected: partition === shown.partition },
      `Partition ${partition}: ${end_offset > start_offset ? `${start_offset} to ${end_offset - 1}` : "empty"}`);
  const onchange = (event) => {
    event.target.form.elements.offset.value = "";
    event.target.form.requestSubmit();
  };
  const chooser = h("select", { id: "partition", name: "partition", "aria-label": "Partition", onchange }, it.partitions.map(option));
  return [
    header(it.name, about.filter(Boolean).join(" · "), link("/transactions", "Its open transactions", { topic: name })),
    blockNotices(it.partitions),
    h("div.row.apart", form(address, {}, "Go", chooser, field("offset", "From offset", query)), form(address, {}, "Find", field("key", "Key or message id", query))),
    await (query.key ? found(address, query.key, signal) : stretch(name, shown, query.offset, signal)),
  ];
}

async function found(address, key, signal) {
  const { messages, has_more } = await get(`${address}/messages`, { key, body_bytes: PREVIEW_BYTES }, signal);
  if (!messages.length) return empty("Nothing matches", ["No delivered message has this key or id. It may be in ", link("/transactions", "an open transaction", { key }), "."]);
  return [table(messageColumns(["Partition", (it) => it.partition]), messages), has_more && h("p.dim", "These are only the latest.")];
}

/** Without an offset, the latest. */
async function stretch(name, { partition, start_offset, stable_offset }, wanted, signal) {
  const offset = wanted ?? Math.max(start_offset, stable_offset - PAGE);
  const query = { offset, limit: PAGE, body_bytes: PREVIEW_BYTES };
  const page = await get(path`/topics/${name}/partitions/${partition}/messages`, query, signal);
  const go = (id, text, to) => Object.assign(link(path`/topics/${name}`, text, { partition, offset: to }), { id });
  const nothing = stable_offset > start_offset
    ? empty("No messages here", "These offsets hold no committed message.")
    : empty("This partition has no messages", "Consumers see a message once it is committed. To send one:", sendCommand(name));
  return [
    page.messages.length ? table(messageColumns(["Tag", (it) => it.tag, "short"]), page.messages) : nothing,
    h("div.row.apart",
      h("span", offset > start_offset && go("earlier", "← Earlier", Math.max(start_offset, Math.min(offset, stable_offset) - PAGE))),
      page.next_offset < page.end_offset && go("later", "Later →", page.next_offset)),
  ];
}
