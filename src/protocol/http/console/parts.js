// What the pages are made of.

import { href, path } from "./api.js";
import { h } from "./dom.js";
import { words } from "./format.js";

const TONES = { pending: "accent", parked: "bad", withdrawn: "warn", committed: "good" };

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const stateBadge = (state) => badge(TONES[state] ?? "calm", words(state));
export const link = (address, text, query) => h("a", { href: href(address, query) }, text);
export const topicLink = (name) => name && link(path`/topics/${name}`, name);
export const notice = (tone, headline, ...rest) => h(`p.notice.${tone}`, h("b", headline), " ", rest);
export const card = (title, ...content) => h("section.card", h("h2", title), content);

/** The end of an id is the part that differs. */
export const transactionLink = (id) =>
  h("a.mono", { href: href(path`/transactions/${id}`), title: id }, `…${/0{16}$/.test(id) ? id.slice(8, 16) : id.slice(-8)}`);

export const button = (style, label, onclick) => h(`button.${style}`, { type: "button", onclick }, label);

export const header = (title, about, ...actions) =>
  h("header", h("div", h("h1", { tabindex: -1 }, title), h("p", about)), h("div.row", actions));

export const empty = (title, about, command) =>
  h("section.empty", h("h2", title), h("p", about), command && h("pre", command));

/** Pairs of a name and a value. Those without a value are left out. */
export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value || value === 0).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** Each column is its heading, a function from an item to its cell, and perhaps a class. */
export function table(columns, items) {
  const cell = (item, [, show, style = ""]) => {
    const content = show(item) ?? h("span.dim", "–");
    const isCut = typeof content === "string" && content.length > 16;
    return h(`td.${style}`, { title: isCut && content.slice(0, 500) }, content);
  };
  const headings = columns.map(([heading, , style = ""]) => h(`th.${style}`, { scope: "col" }, heading));
  const rows = items.map((item) => h("tr", columns.map((column) => cell(item, column))));
  return h("div.table", h("table", h("thead", h("tr", headings)), h("tbody", rows)));
}

export const field = (name, label, query) =>
  h("input", { id: `field-${name}`, name, value: query[name], placeholder: label, "aria-label": label, autocomplete: "off" });

/** It goes to `address`, with its fields added to `query`. */
export function form(address, query, label, ...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = href(address, { ...query, ...Object.fromEntries(new FormData(event.target)) });
  };
  return h("form.row", { role: "search", onsubmit }, fields, h("button", { id: `submit-${fields[0].name}` }, label));
}

/** For a list by name. */
export const pages = (address, { prefix, after }, next) =>
  (after || next) &&
  h("div.row.apart", h("span", after && link(address, "← First page", { prefix })), next && link(address, "Next page →", { prefix, after: next }));

export const blockNotices = (partitions) =>
  partitions
    .filter((it) => it.blocked_by)
    .slice(0, 5)
    .map(({ topic, partition, stable_offset, blocked_by }) =>
      notice("warn", `Readers of ${topic ?? "this topic"}, partition ${partition}, stop at offset ${stable_offset}.`,
        "They wait for the open transaction ", transactionLink(blocked_by), "."));

/** Has the router draw the page again. */
export const reload = () => dispatchEvent(new Event("reload"));

export const refresh = () => Object.assign(button("calm", "Refresh", reload), { id: "refresh" });
