import { get } from "./api.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { badge, empty, header, link, notice, table } from "./parts.js";

function checkers(group) {
  if (group.checkers) return badge("good", `${count(group.checkers)} connected`);
  return group.has_check_url ? badge("accent", "check URL") : badge(group.lacks_checker ? "warn" : "calm", "no checker");
}

export async function producers({ signal }) {
  const { producer_groups: groups } = await get("/producer-groups", {}, signal);
  const lacking = groups.filter((group) => group.lacks_checker).length;
  const column = (heading, state) => [
    heading,
    (it) => (it[state] ? link("/transactions", count(it[state]), { group: it.name, state }) : h("span.dim", 0)),
    "number",
  ];
  const columns = [
    ["Group", (it) => link("/transactions", it.name, { group: it.name })],
    ["Checkers", checkers],
    column("Pending", "pending"),
    column("Parked", "parked"),
    column("Withdrawn", "withdrawn"),
  ];
  return [
    header("Producer groups", "The groups that have open half messages, and who can answer their checks."),
    lacking > 0 &&
      notice("warn", `${plural(lacking, "group has", "groups have")} no checker.`,
        "Nothing is lost and no check is spent. Start a producer of the group, or give it a ", h("code", "--check-url"), "."),
    groups.length ? table(columns, groups) : empty("No group waits for a checker", "A producer group appears here while it has half messages that are not decided."),
  ];
}
