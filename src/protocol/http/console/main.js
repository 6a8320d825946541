// Which page an address shows. A page is an async function that returns its elements.

import { cluster } from "./cluster.js";
import { conflicts } from "./conflicts.js";
import { deadLetterGroups, deadLetters } from "./dead-letters.js";
import { fill, visible } from "./dom.js";
import { sentence } from "./format.js";
import { drawMenu, offerThemes, watchConnection } from "./frame.js";
import { group, groups } from "./groups.js";
import { onKey, showKeys } from "./keys.js";
import { overview } from "./overview.js";
import { button, empty, header, reload } from "./parts.js";
import { producers } from "./producers.js";
import { poll, pulse } from "./pulse.js";
import { story } from "./story.js";
import { topic, topics } from "./topics.js";
import { transactions } from "./transactions.js";

const SECTIONS = [
  { name: "", title: "Overview", list: overview, icon: "M3 12h4l3-7 4 14 3-7h4" },
  {
    name: "transactions", title: "Transactions", list: transactions, one: story,
    icon: "M4 8h15m-4-4 4 4-4 4m5 4H5m4-4-4 4 4 4", tone: "bad", alarms: (now) => now.transactions.parked,
  },
  {
    name: "producers", title: "Producer groups", list: producers,
    icon: "M12 16V4M7 9l5-5 5 5M4 15v5h16v-5", tone: "warn", alarms: (now) => now.groups_without_checker,
  },
  { name: "conflicts", title: "Conflicts", list: conflicts, icon: "M12 4 3 20h18zm0 6v4m0 3h.01" },
  { name: "topics", title: "Topics", list: topics, one: topic, icon: "m3 8 9-4 9 4-9 4zm0 4.5 9 4 9-4M3 17l9 4 9-4" },
  { name: "groups", title: "Consumer groups", list: groups, one: group, icon: "M12 4v12m-5-5 5 5 5-5M4 15v5h16v-5" },
  { name: "dead-letters", title: "Dead letters", list: deadLetterGroups, one: deadLetters, icon: "M3 6h18v13H3zm0 1 9 7 9-7" },
  {
    name: "cluster", title: "Cluster", list: cluster, icon: "M4 4h16v6H4zm0 10h16v6H4zm4-7h.01M8 17h.01",
    tone: "bad", alarms: (now) => now.cluster?.nodes_down,
  },
];

const main = document.querySelector("main");
let [visit, current] = [new AbortController(), ""];

async function render(address, search, signal) {
  const [, first = "", name] = address.split("/");
  const section = SECTIONS.find((it) => it.name === first);
  const page = name ? section?.one : section?.list;
  drawMenu(SECTIONS, (current = first));
  if (!page) return [header("Not found", ""), empty("There is no such page", "The menu has all of them.")];
  try {
    return await page({ name: name && decodeURIComponent(name), query: Object.fromEntries(new URLSearchParams(search)), signal });
  } catch (error) {
    return [header(section.title, "", button("", "Try again", reload)), empty("This cannot be shown", sentence(error.message))];
  }
}

async function route(event) {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [address, ...search] = location.hash.slice(1).split("?");
  main.ariaBusy = "true";
  document.querySelector("dialog")?.close();
  const content = await render(address, search.join("?"), signal);
  if (signal.aborted) return;
  fill(main, content);
  main.ariaBusy = "false";
  document.title = visible(`${main.querySelector("h1").textContent} · Halfpipe`);
  if (event?.type === "hashchange") scrollTo(0, 0);
  if (event && !main.contains(document.activeElement)) focusContent();
}

const focusContent = () => main.querySelector("h1")?.focus({ preventScroll: true });

addEventListener("hashchange", route);
addEventListener("reload", route);
addEventListener("keydown", onKey);
document.getElementById("skip").addEventListener("click", focusContent);
document.getElementById("keys").addEventListener("click", showKeys);
pulse.addEventListener("sample", () => drawMenu(SECTIONS, current));
offerThemes();
watchConnection();
poll();
route();
