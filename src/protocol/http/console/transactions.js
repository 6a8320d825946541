// The list of open transactions, with its filters and its selection.

import { API, get, href } from "./api.js";
import { fill, h } from "./dom.js";
import { brief, count, plural, sentence, span } from "./format.js";
import { button, empty, field, form, header, notice, refresh, stateBadge, table, transactionLink } from "./parts.js";
import { takeSample } from "./pulse.js";
import { reason } from "./reasons.js";
import { actions } from "./settle.js";

const PAGE = 100;
const STATES = { "": "All open", parked: "Parked", pending: "Pending", withdrawn: "Withdrawn", delayed: "Delayed" };

export async function transactions({ query, signal }) {
  const filter = { state: query.state, group: query.group?.trim(), topic: query.topic?.trim(), key: query.key };
  const counts = (await takeSample().catch(() => null))?.transactions;
  const [found, selected, search] = [new Map(), new Set(), { cursor: "", isRunning: false, failure: null }];
  const [list, bar] = [h("div.stack"), h("div.row.selection", { hidden: true })];

  function select(ids, isOn) {
    for (const id of ids) isOn ? selected.add(id) : selected.delete(id);
    for (const box of list.querySelectorAll("tbody input")) box.checked = selected.has(box.value);
    const all = list.querySelector("thead input");
    if (all) [all.checked, all.indeterminate] = [selected.size === found.size, selected.size > 0 && selected.size < found.size];
    bar.hidden = !selected.size;
    fill(bar, h("b", `${count(selected.size)} selected`), actions([...selected].map((id) => found.get(id))));
  }

  function draw() {
    const rows = [...found.values()].sort((a, b) => a.sent_at.localeCompare(b.sent_at));
    const hasMore = search.cursor !== null;
    const status = search.isRunning ? "Searching…" : hasMore ? "There are more, which may be older." : "";
    fill(list,
      rows.length ? table(columns(select, () => found.keys()), rows) : !hasMore && nothing(filter, counts),
      search.failure && notice("bad", "The search stopped.", sentence(search.failure.message)),
      (rows.length > 0 || hasMore) &&
        h("div.row.apart", h("p.dim", `${plural(rows.length, "transaction")}, oldest first. ${status}`),
          hasMore && !search.isRunning && Object.assign(button("", "Load more", loadMore), { id: "more" })));
    select([]);
  }

  // The broker bounds the time of each call, so a page may take many.
  async function loadMore() {
    const wanted = found.size + PAGE;
    Object.assign(search, { isRunning: true, failure: null });
    try {
      while (search.cursor !== null && found.size < wanted) {
        const page = await get("/transactions", { ...filter, cursor: search.cursor, limit: wanted - found.size }, signal);
        page.transactions.forEach((it) => found.set(it.id, it));
        search.cursor = page.next;
        if (page.next !== null && found.size < wanted && (page.transactions.length || !list.hasChildNodes())) draw();
      }
    } catch (error) {
      search.failure = error;
    }
    search.isRunning = false;
    draw();
  }

  await Promise.race([loadMore(), new Promise((go) => setTimeout(go, 300))]);
  const fields = [field("group", "Group", filter), field("topic", "Topic", filter), field("key", "Key or message id", filter)];
  return [
    header("Transactions", "What has not been decided yet, and what each one waits for.", refresh()),
    h("div.row.apart", tabs(filter, counts), form("/transactions", filter, "Filter", ...fields)),
    list,
    bar,
  ];
}

const total = (counts, state) => counts[state] ?? counts.pending + counts.parked + counts.withdrawn;

function tabs(filter, counts) {
  const hasCounts = counts && !(filter.group || filter.topic || filter.key);
  const tab = ([state, label]) => {
    const attributes = { id: `tab-${state}`, href: href("/transactions", { ...filter, state }), "aria-current": state === (filter.state ?? "") && "true" };
    return h("a", attributes, label, hasCounts && h("span.dim", ` ${brief(total(counts, state))}`));
  };
  return h("nav.tabs", { "aria-label": "States" }, Object.entries(STATES).map(tab));
}

function columns(select, all) {
  const box = (id, label, ids) =>
    h("input", { type: "checkbox", id: `select-${id}`, value: id, "aria-label": label, onchange: (event) => select(ids(), event.target.checked) });
  const why = (it) => {
    const [tone, headline] = reason(it);
    return h(`span.toned.${tone}`, headline);
  };
  return [
    [box("all", "Select all", all), (it) => box(it.id, `Select ${it.id}`, () => [it.id]), "narrow"],
    ["Id", (it) => transactionLink(it.id)],
    ["State", (it) => stateBadge(it.state)],
    ["Why", why],
    ["Group", (it) => it.group, "short"],
    ["Topic", (it) => it.topic, "short"],
    ["Key", (it) => it.key, "short"],
    ["Checks", (it) => it.checks, "number"],
    ["Age", (it) => span(it.age_ms), "number"],
  ];
}

function nothing({ state, group, topic, key }, counts) {
  if (group || topic || key) {
    const byId = /^[0-9a-f]{32}$/i.test(key ?? "") && [" ", h("a", { href: href(`/transactions/${key}`) }, "Try it as a transaction's id"), "."];
    return empty("Nothing matches", ["Names and keys must match whole. A decided transaction is found only by its id.", byId]);
  }
  if (!counts || total(counts, state) > 0) {
    return empty("None to show", "Any others have just been decided, or belong to groups that your user may not administer.");
  }
  if (state) return empty(`Nothing is ${state}`, state === "parked" ? "A half message is parked when all its checks were answered “unknown”." : "");
  const half = `{"group": "shop", "messages": [{"topic": "orders", "body": "order 7"}]}`;
  return empty("No open transactions", "Every half message has been decided. To see one here, send it and do not commit it:",
    `curl ${API}/transactions \\\n  --json '${half}'`);
}
