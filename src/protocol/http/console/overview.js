// What needs a person, and how the traffic is doing.

import { href } from "./api.js";
import { DECIMAL, chart } from "./chart.js";
import { trouble } from "./cluster.js";
import { h, update } from "./dom.js";
import { brief, bytes, count, latency, plural, span } from "./format.js";
import { header, notice, table } from "./parts.js";
import { pulse, samples, takeSample } from "./pulse.js";

const LONG_PENDING = 600_000;
const NAMES = { rocketmq: "RocketMQ", grpc: "RocketMQ gRPC", kafka: "Kafka", native: "Native", http: "HTTP", check_url: "Check URLs" };
const AGES = [2, 10, 30, 60, 120, 600, 1800, 3600, 7200, 21_600, 43_200, 86_400, 172_800, 864_000].map((it) => it * 1000);

export async function overview({ signal }) {
  const { version, shards, topics, cluster } = await takeSample();
  const [notices, tiles, protocols] = [h("div.stack.notices"), h("div.tiles"), h("div")];
  const requests = (operation) => rate((it) => it.requests[operation]);
  const charts = [
    [chart("Transactions a second", [["half", "accent"], ["commit", "good"], ["rollback", "bad"]], brief),
      ["half", "commit", "rollback"].map(requests)],
    [chart("Messages a second", [["received", "accent"], ["delivered", "good"]], brief),
      [rate((it) => it.received_messages), rate((it) => it.delivered_messages)]],
    [chart("Latency", [["p50", "accent"], ["p99", "warn"], ["disk p99", "calm"]], latency, DECIMAL.filter((it) => it >= 500)),
      [quantile(0.5, requestTimes), quantile(0.99, requestTimes), quantile(0.99, (it) => [it.write_latency])]],
    [chart("Oldest pending transaction", [["age", "warn"]], span, AGES), [(now) => now.oldest_pending_age_ms]],
  ];
  const draw = () => {
    const now = samples.at(-1);
    update(notices, findings(now));
    update(tiles, figures(now));
    update(protocols, traffic(now, samples.at(-2)));
    for (const [{ show }, lines] of charts) {
      show(samples.map((it, index) => ({ time: it.time_ms, values: lines.map((line) => line(it, samples[index - 1])) })));
    }
  };
  draw();
  pulse.addEventListener("sample", draw, { signal });
  const about = `Halfpipe ${version} · ${cluster ? `node ${cluster.node} of ${cluster.nodes} · ` : ""}${plural(shards, "shard")} · ${plural(topics, "topic")}`;
  return [header("Overview", about), notices, tiles, h("div.columns", charts.map(([it]) => it.element)), protocols];
}

function findings({ transactions, groups_without_checker, oldest_pending_age_ms, disk, cluster }) {
  const go = (id, address, text, query) => h("a", { id, href: href(address, query) }, text);
  const all = [
    cluster && trouble(cluster, go("cluster", "/cluster", "See the cluster")),
    disk.is_full && notice("bad", "The disk is full.", "Sends are refused until there is room. ", go("full", "/topics", "See the topics")),
    transactions.parked > 0 &&
      notice("bad", `${plural(transactions.parked, "transaction is", "transactions are")} parked.`,
        "Checks have stopped, and a person has to decide. ", go("parked", "/transactions", "Settle them", { state: "parked" })),
    groups_without_checker > 0 &&
      notice("warn", `${plural(groups_without_checker, "producer group has", "producer groups have")} no checker.`,
        "Nobody can be asked about pending messages. ", go("unchecked", "/producers", "See which")),
    oldest_pending_age_ms > LONG_PENDING &&
      notice("warn", `A transaction has been pending for over ${span(LONG_PENDING)}.`,
        go("old", "/transactions", "See why", { state: "pending" })),
    !disk.is_full && disk.free_bytes < disk.total_bytes / 10 && notice("warn", "Less than a tenth of the disk is free."),
  ].filter(Boolean);
  return all.length ? all : notice("good", "All clear.", "Nothing is parked, and every pending message has a checker.");
}

function figures({ transactions, oldest_pending_age_ms, conflicts, disk }) {
  const tile = (label, value, address, tone) =>
    h(`a.tile.${tone || ""}`, { id: `tile-${label.replace(" ", "-")}`, href: address }, label, h("b", value));
  const state = (label, name, tone) =>
    tile(label, count(transactions[name]), href("/transactions", { state: name }), transactions[name] > 0 && tone);
  return [
    state("Pending", "pending"),
    state("Parked", "parked", "bad"),
    state("Withdrawn", "withdrawn"),
    tile("Oldest pending", transactions.pending ? span(oldest_pending_age_ms) : "–", href("/transactions", { state: "pending" })),
    tile("Conflicts", count(conflicts), href("/conflicts"), conflicts > 0 && "warn"),
    tile("Disk free", disk.free_bytes === null ? "–" : bytes(disk.free_bytes), href("/topics"), disk.is_full && "bad"),
  ];
}

function traffic(now, before) {
  const of = (measure, format) => ({ name }) => {
    const only = (sample) => sample && { ...sample, protocols: sample.protocols.filter((it) => it.name === name) };
    const value = measure(only(now), only(before));
    return value === null ? null : format(value);
  };
  return table([
    ["Protocol", (it) => NAMES[it.name] ?? it.name],
    ["Connections", (it) => count(it.connections), "number"],
    ["Received/s", of(rate((it) => it.received_messages), brief), "number"],
    ["Delivered/s", of(rate((it) => it.delivered_messages), brief), "number"],
    ["Checks/s", of(rate((it) => it.checks), brief), "number"],
    ["Failed checks", (it) => count(it.failed_checks), "number"],
    ["p99", of(quantile(0.99, requestTimes), latency), "number"],
  ], now.protocols.filter((it) => it.name !== "check_url" || it.connections));
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const requestTimes = (sample) => sample.protocols.flatMap((it) => Object.values(it.latency));

/** Counts fall when the broker restarts, which leaves a gap. */
function rate(counter) {
  return (now, before) => {
    const change = before ? sum(now.protocols.map(counter)) - sum(before.protocols.map(counter)) : -1;
    return change < 0 || now.time_ms <= before.time_ms ? null : (change * 1000) / (now.time_ms - before.time_ms);
  };
}

function quantile(share, histograms) {
  return (now, before) => {
    if (!before) return null;
    const ends = now.latency_buckets_us;
    const inBucket = (sample, index) => sum(histograms(sample).map((counts) => counts[index]));
    const changes = [...ends, Infinity].map((_, index) => inBucket(now, index) - inBucket(before, index));
    let rank = share * sum(changes);
    if (rank <= 0 || changes.some((change) => change < 0)) return null;
    for (const [index, end] of ends.entries()) {
      const start = ends[index - 1] ?? 0;
      if (rank <= changes[index]) return start + ((end - start) * rank) / changes[index];
      rank -= changes[index];
    }
    return ends.at(-1);
  };
}
