// One transaction: why it is open, what was said about it, and its messages.

import { get, path } from "./api.js";
import { h } from "./dom.js";
import { count, plural, span, time } from "./format.js";
import { message } from "./message.js";
import { card, facts, header, link, notice, refresh, stateBadge, table, topicLink } from "./parts.js";
import { reason } from "./reasons.js";
import { actions } from "./settle.js";

const SHOWN_MESSAGES = 50;
const TONES = { commit: "good", rollback: "bad", unknown: "calm" };

export async function story({ name: id, signal }) {
  const it = await get(path`/transactions/${id}`, {}, signal);
  const [tone, headline, advice] = it.kind ? reason(it) : ["calm", "It is decided", "Only its outcome and the latest answers are kept."];
  const details = facts([
    ["State", stateBadge(it.state)],
    [it.kind === "kafka" ? "Transactional id" : "Producer group", it.group && link("/transactions", it.group, { group: it.group })],
    ["Sender", it.sender],
    ["Age", it.kind && span(it.age_ms)],
    ["Checks spent", it.kind === "half" && count(it.checks)],
    ["Messages", it.kind === "half" && count(it.message_count)],
  ]);
  const unshown = it.messages.length - SHOWN_MESSAGES;
  return [
    header(it.key ? `Transaction ${it.key.slice(0, 80)}` : "Transaction", h("span.mono", it.id), actions([it]), refresh()),
    notice(tone, `${headline}.`, advice),
    h("div.columns", card("Details", details), card("Story", timeline(it))),
    it.partitions.length > 0 && writes(it),
    it.messages.slice(0, SHOWN_MESSAGES).map((one, index) =>
      message(one, it.messages.length > 1 ? `Message ${index + 1} of ${count(it.messages.length)}` : "Message")),
    unshown > 0 && h("p.dim", `The API has ${plural(unshown, "more message")}.`),
  ];
}

function timeline({ kind, sent_at, group, checks, answers }) {
  const event = (tone, text, at, until) =>
    h(`li.${tone}`, text, at && h("time", { datetime: at, title: at }, time(at), until && ` to ${time(until)}`));
  const deed = ({ by, verdict }) =>
    by !== "operator" ? `A ${by} answered ${verdict}` : verdict === "unknown" ? "An operator resumed its checks" : `An operator decided: ${verdict}`;
  const forgotten = checks - answers.filter((it) => it.by === "checker" && it.verdict === "unknown").length;
  if (!kind && !answers.length) return h("p.dim", "No answer of a checker or an operator is remembered.");
  return h("ol.timeline",
    kind && event("accent", `${kind === "kafka" ? "Begun" : "Sent"} by ${group}`, sent_at),
    forgotten > 0 && event("calm", `${plural(forgotten, "earlier check was", "earlier checks were")} answered unknown`),
    runs(answers).map(([first, ...more]) =>
      event(TONES[first.verdict], [deed(first), more.length > 0 && ` ${count(more.length + 1)} times`], first.time, more.at(-1)?.time)));
}

/** Equal answers in a row. */
function runs(answers) {
  const all = [];
  for (const answer of answers) {
    const last = all.at(-1);
    last?.[0].by === answer.by && last[0].verdict === answer.verdict ? last.push(answer) : all.push([answer]);
  }
  return all;
}

function writes({ partitions, blocks }) {
  const readers = ({ topic, partition }) => {
    const block = blocks.find((it) => it.topic === topic && it.partition === partition);
    return block && h("span.toned.warn", `Wait for it at offset ${block.offset}`);
  };
  return table([["Writes to", (it) => topicLink(it.topic)], ["Partition", (it) => it.partition], ["Readers", readers]], partitions);
}
