// The nodes and the shards, as the node that serves the console knows them.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { count, plural } from "./format.js";
import { badge, empty, header, notice, table } from "./parts.js";
import { pulse, takeSample } from "./pulse.js";

const TONES = { up: "good", starting: "accent", stopping: "warn", down: "bad" };

/** The worst of what is wrong with a cluster, from the overview's counts. */
export function trouble({ nodes_down, shards_without_leader, under_replicated_shards }, ...more) {
  if (shards_without_leader > 0) {
    return notice("bad", `${plural(shards_without_leader, "shard has", "shards have")} no leader.`,
      "A shard needs a majority of its copies. Until then it takes no requests, and is left out of all counts. ", more);
  }
  if (nodes_down > 0) return notice("warn", `${plural(nodes_down, "node is", "nodes are")} down.`, "The others serve all shards. ", more);
  return under_replicated_shards > 0 &&
    notice("warn", `${plural(under_replicated_shards, "shard has", "shards have")} too few copies in sync.`, more);
}

function copy({ node, is_voter, lag, is_in_sync }) {
  const notes = [!is_voter && "learner", lag === null ? "missing" : !is_in_sync && lag > 0 && `${count(lag)} behind`];
  return [badge(is_in_sync ? "calm" : "warn", [`node ${node}`, ...notes].filter(Boolean).join(", ")), " "];
}

function content({ node, nodes, shards }) {
  const counts = {
    nodes_down: nodes.filter((it) => it.state === "down").length,
    shards_without_leader: shards.filter((it) => it.leader === null).length,
    under_replicated_shards: shards.filter((it) => it.is_under_replicated).length,
  };
  return [
    trouble(counts) || notice("good", "All clear.", "Every shard has a leader, and all its copies are in sync."),
    table([
      ["Node", (it) => [it.id, it.id === node && h("span.dim", " (this one)")]],
      ["State", (it) => [badge(TONES[it.state], it.state), it.is_being_removed && [" ", badge("warn", "being removed")]]],
      ["Address", (it) => it.address],
      ["Host for clients", (it) => Object.values(it.endpoints ?? {}).find(Boolean)?.replace(/:\d+$/, "")],
      ["Leads", (it) => count(it.leads), "number"],
      ["Copies", (it) => count(it.copies), "number"],
    ], nodes),
    table([
      ["Shard", (it) => it.shard],
      ["Leader", (it) => (it.leader === null ? badge("bad", "none") : `node ${it.leader}`)],
      ["Copies", (it) => it.copies.map(copy)],
      ["Greatest lag", (it) => count(Math.max(0, ...it.copies.map(({ lag }) => lag ?? 0))), "number"],
      ["Term", (it) => count(it.term), "number"],
    ], shards),
  ];
}

export async function cluster({ signal }) {
  const read = () => get("/cluster", {}, signal);
  const first = (await takeSample()).cluster && (await read());
  if (!first) {
    return [header("Cluster", ""), empty("This broker runs alone", "It can become the first node of a cluster, with its data.",
      "halfpipe serve --node-id 1 --peers 1=HOST:PORT")];
  }
  const body = h("div.stack", content(first));
  // The frame says so if the node stops answering.
  pulse.addEventListener("sample", () => read().then((now) => update(body, content(now)), () => {}), { signal });
  return [header("Cluster", `As node ${first.node} sees it. Each shard is to have ${plural(first.replicas, "copy", "copies")}.`), body];
}
