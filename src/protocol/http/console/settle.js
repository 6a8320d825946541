// An operator's decisions, about one transaction or many.

import { call, path } from "./api.js";
import { confirm, show, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { count, plural, sentence } from "./format.js";
import { button, reload } from "./parts.js";

const AT_ONCE = 4;
const NAMED = 6;

const canGoOn = (it) => it.kind === "half" && it.state !== "delayed" && it.waiting_for !== "topic_deleted";

const ACTIONS = [
  {
    name: "commit", label: "Commit", done: "Committed", tone: "good", suits: canGoOn,
    effect: "Consumers will get the messages. This cannot be undone, so make sure that the sender's database committed.",
  },
  {
    name: "rollback", label: "Roll back", done: "Rolled back", tone: "bad", suits: (it) => it.kind && it.state !== "delayed",
    effect: "The messages will never be delivered. This cannot be undone, so make sure that the sender's database did not commit.",
  },
  {
    name: "resume", label: "Resume checks", done: "Resumed", tone: "accent", suits: canGoOn,
    effect: "The producer group will be asked again at once, with all its checks anew.",
  },
];

/** A button for each action that suits any of them. */
export const actions = (transactions) =>
  ACTIONS.filter((action) => transactions.some(action.suits))
    .map((action) => button(action.tone, action.label, () => settle(action, transactions)));

const named = (it) => [h("span.mono", it.key?.slice(0, 80) ?? it.id), h("span.dim", ` · ${it.group} → ${it.topic ?? "–"}`)];

async function settle({ name, label, done, tone, suits, effect }, selected) {
  const chosen = selected.filter(suits);
  const [unnamed, unsuited] = [chosen.length - NAMED, selected.length - chosen.length];
  const agreed = await confirm(`${label}: ${plural(chosen.length, "transaction")}`, label, tone,
    h("p", effect),
    chosen.some((it) => it.kind === "kafka") && h("p", "A producer of Kafka's kind is fenced by this, as by a timeout."),
    h("ul", chosen.slice(0, NAMED).map((it) => h("li", named(it))), unnamed > 0 && h("li.dim", `and ${count(unnamed)} more`)),
    unsuited > 0 && h("p.dim", `This does not apply to ${plural(unsuited, "other")} in the selection.`));
  if (!agreed) return;
  document.querySelector("main").ariaBusy = "true";
  const [queue, failures] = [chosen.values(), []];
  const work = async () => {
    for (const it of queue) {
      await call("POST", path`/transactions/${it.id}/${name}`).catch((error) => failures.push([it, error]));
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  if (failures.length < chosen.length) toast(`${done} ${plural(chosen.length - failures.length, "transaction")}.`);
  if (failures.length) {
    const lines = failures.map(([it, error]) => h("li", named(it), h("p.toned.bad", sentence(error.message))));
    await show(`${label} failed for ${plural(failures.length, "transaction")}`, h("ul", lines));
  }
  reload();
}
