// Why a transaction is still open.

import { plural, span } from "./format.js";

/** A tone, a few words, and what to do about it. */
export function reason({ state, waiting_for, due_in_ms, group, checks }) {
  const left = span(due_in_ms ?? 0);
  switch (waiting_for === "deadline" ? state : waiting_for) {
    case "pending":
      return ["calm", `Check in ${left}`, "Unless its sender decides first, the broker will ask its producer group."];
    case "withdrawn":
      return ["calm", `Rolls back in ${left}`, "A checker said rollback. Until then a commit overrules that."];
    case "delayed":
      return ["calm", `Delivery in ${left}`, "It is in no doubt, and waits for its time."];
    case "checker":
      return ["warn", "No checker connected", `Its check is due. Start a producer of group ${group}, or give the group a --check-url.`];
    case "turn":
      return ["calm", "Checker is busy", "Its check is due, and the checker has others to answer first."];
    case "answer":
      return ["calm", "Checker has not answered", "It has been asked. Silence, or a check URL that fails, spends no check."];
    case "operator":
      return ["bad", "Out of checks", `${plural(checks, "check was", "checks were")} answered “unknown”. Look it up in the sender's database and decide, or resume its checks.`];
    case "topic_deleted":
      return ["bad", "Its topic was deleted", "It can only be rolled back. Save its messages first if they are needed."];
    default:
      return ["calm", `Times out in ${left}`, "It is of Kafka's kind. Only its producer can commit it; a rollback aborts it now."];
  }
}
