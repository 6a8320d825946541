// Consumer groups and their lag.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { badge, blockNotices, card, empty, field, form, header, link, notice, pages, table, topicLink } from "./parts.js";

function lagColumns(items) {
  const max = items.reduce((most, it) => Math.max(most, it.lag), 1);
  return [["Lag", (it) => count(it.lag), "number"], ["", (it) => h("meter", { max, value: it.lag, "aria-hidden": "true" }), "narrow"]];
}

export async function groups({ query, signal }) {
  const page = await get("/groups", { prefix: query.prefix, after: query.after }, signal);
  const columns = [
    ["Group", (it) => link(path`/groups/${it.name}`, it.name), "wide"],
    ["Members", (it) => (it.member_count ? badge("good", `${count(it.member_count)} connected`) : badge(it.lag ? "warn" : "calm", "none"))],
    ...lagColumns(page.groups),
  ];
  const nothing = query.prefix
    ? empty("Nothing matches", `No group's name begins with “${query.prefix}”.`)
    : empty("No consumer groups", "A group appears when its first consumer joins:", "halfpipe consume orders --group warehouse");
  return [
    header("Consumer groups", "Lag is what a group has yet to read.", form("/groups", {}, "Filter", field("prefix", "Name begins with", query))),
    page.groups.length ? table(columns, page.groups) : nothing,
    pages("/groups", query, page.next),
  ];
}

export async function group({ name, signal }) {
  const { members, offsets, lag } = await get(path`/groups/${name}`, {}, signal);
  const next = ({ topic, partition, offset }) => (offset === null ? null : link(path`/topics/${topic}`, count(offset), { partition, offset }));
  const columns = [
    ["Topic", (it) => topicLink(it.topic)],
    ["Partition", (it) => it.partition, "number"],
    ["Next offset", next, "number"],
    ["End", (it) => count(it.end_offset), "number"],
    ...lagColumns(offsets),
  ];
  return [
    header(name, `Consumer group · ${plural(members.length, "member")} · lag ${count(lag)}`),
    !members.length && lag > 0 && notice("warn", "No member is connected.", "Messages wait for this group until their retention ends."),
    blockNotices(offsets),
    offsets.length ? table(columns, offsets) : empty("No offsets yet", "The group has not committed any."),
    members.length > 0 && card("Members", members.map((member) => h("p.mono", member))),
  ];
}
