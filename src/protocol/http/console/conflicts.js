import { get } from "./api.js";
import { h } from "./dom.js";
import { count, time } from "./format.js";
import { empty, header, stateBadge, table, transactionLink } from "./parts.js";

function meaning({ verdict, state }) {
  if (state === "rolled_back") return "Never delivered, though its database may have committed";
  return verdict === "commit" ? "Delivered; this overruled a checker's rollback" : "Delivered, though its database may have rolled back";
}

export async function conflicts({ signal }) {
  const { total, conflicts: latest } = await get("/conflicts", { limit: 500 }, signal);
  const columns = [
    ["Time", (it) => time(it.time)],
    ["Id", (it) => transactionLink(it.id)],
    ["Later answer", (it) => `${it.verdict} by ${it.by}`],
    ["What stands", (it) => stateBadge(it.state)],
    ["What it means", meaning, "prose"],
  ];
  return [
    header("Conflicts", "Answers that contradicted earlier ones. The database and the topic may disagree about these."),
    latest.length ? table(columns, latest) : empty("No conflicts", "Senders, checkers and operators have agreed about every transaction."),
    total > latest.length && h("p.dim", `These are the latest of ${count(total)}.`),
  ];
}
