// Messages that a consumer group has given up on.

import { call, get, path } from "./api.js";
import { attempt, confirm, toast } from "./dialogs.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { PREVIEW_BYTES, messageColumns } from "./message.js";
import { badge, button, empty, header, link, pages, reload, table, topicLink } from "./parts.js";

export async function deadLetterGroups({ query, signal }) {
  const page = await get("/dead-letters", { after: query.after }, signal);
  const columns = [
    ["Consumer group", (it) => link(path`/dead-letters/${it.name}`, it.name), "wide"],
    ["Dead letters", (it) => badge(it.dead_letters ? "warn" : "calm", count(it.dead_letters)), "number"],
  ];
  return [
    header("Dead letters", "Messages that consumers failed on until their retries were used up."),
    page.groups.length ? table(columns, page.groups) : empty("No dead letters", "No consumer group has given up on a message."),
    pages("/dead-letters", query, page.next),
  ];
}

export async function deadLetters({ name, query, signal }) {
  const address = path`/groups/${name}/dead-letters`;
  let page = { messages: [], next_offset: query.offset ?? 0 };
  while (!page.messages.length && page.next_offset !== null) {
    page = await get(address, { offset: page.next_offset, body_bytes: PREVIEW_BYTES }, signal);
  }

  async function resend(what, offsets) {
    if (!(await confirm(`Resend ${what}`, "Resend", "accent", h("p", `Only group ${name} gets a copy, with all its retries anew.`)))) return;
    await attempt(async () => {
      let sent = 0;
      while (offsets) {
        const { resent, rest } = await call("POST", `${address}/resend`, offsets);
        [sent, offsets] = [sent + resent.length, rest];
      }
      toast(`Resent ${plural(sent, "message")}.`);
    });
    reload();
  }

  const columns = [
    ...messageColumns(["First topic", (it) => topicLink(it.properties.RETRY_TOPIC), "short"]),
    ["Action", ({ offset }) => button("accent", "Resend", () => resend(`offset ${offset}`, { from: offset, to: offset + 1 })), "narrow"],
  ];
  const hasAny = page.messages.length > 0;
  return [
    header(`Dead letters of ${name}`, "Mend the consumer first, and then send them again.",
      hasAny && button("accent", "Resend all", () => resend("all dead letters", {}))),
    hasAny ? table(columns, page.messages) : empty("No dead letters", "All of this group's have been sent again, or have expired."),
    page.next_offset !== null && h("p", link(path`/dead-letters/${name}`, "Later →", { offset: page.next_offset })),
  ];
}
