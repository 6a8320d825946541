// A line chart of the last minutes.

import { fill, h, svg } from "./dom.js";
import { span } from "./format.js";

const HEIGHT = 140;
const [LEFT, TOP, BOTTOM] = [52, 6, HEIGHT - 18];

export const DECIMAL = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((digit) => digit * 10 ** power)).flat();

/** `lines` are each a name and a tone. The top of the scale is the first of `tops` that is high enough. */
export function chart(title, lines, format, tops = DECIMAL) {
  const [legend, plot] = [h("div.row.legend"), svg("svg", { role: "img", "aria-label": title })];
  let [points, pointer] = [[], null];

  function draw() {
    const [right, end] = [plot.clientWidth, points.at(-1)?.time ?? 0];
    const period = Math.max(1, Math.ceil((end - (points[0]?.time ?? 0)) / 60_000)) * 60_000;
    const highest = Math.max(0, ...points.flatMap((point) => point.values));
    const top = tops.find((it) => it >= highest) ?? highest;
    const x = (time) => right - ((end - time) / period) * (right - LEFT);
    const y = (value) => BOTTOM - (value / top) * (BOTTOM - TOP);
    const grid = [0, top / 2, top].map((value) => [
      svg("line", { x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]);
    const curves = lines.map(([, tone], index) =>
      runs(points, index).map((run) => {
        const d = `M${run.map((point) => `${x(point.time)},${y(point.values[index])}`).join("L")}h0`;
        const area = `${d}V${BOTTOM}H${x(run[0].time)}Z`;
        return [svg("path", { class: `area ${tone}`, d: area }), svg("path", { class: `curve ${tone}`, d })];
      }));
    const pointed = pointer === null ? undefined : points.find((point) => x(point.time) >= pointer);
    fill(plot, grid, curves,
      svg("text", { x: LEFT, y: HEIGHT - 2 }, `${span(period)} ago`),
      svg("text", { x: right, y: HEIGHT - 2, "text-anchor": "end" }, "now"),
      !curves.flat().length &&
        svg("text", { x: (LEFT + right) / 2, y: BOTTOM / 3, "text-anchor": "middle" }, points.length < 2 ? "Measuring…" : "No requests since this page was opened"),
      pointed && svg("line", { class: "cursor", x1: x(pointed.time), x2: x(pointed.time), y1: TOP, y2: BOTTOM }));
    const values = (pointed ?? points.at(-1))?.values ?? [];
    fill(legend, lines.map(([name, tone], index) =>
      h(`span.${tone}`, `${name} `, h("b", (values[index] ?? null) === null ? "–" : format(values[index])))));
  }

  const point = (at) => {
    pointer = at;
    draw();
  };
  plot.addEventListener("pointermove", (event) => point(event.clientX - plot.getBoundingClientRect().left));
  plot.addEventListener("pointerleave", () => point(null));
  const element = h("figure.card.chart", h("figcaption.row.apart", h("h2", title), legend), plot);
  new ResizeObserver(draw).observe(element);
  return {
    element,
    /** Each has a time, and for each line a value or null. */
    show(latest) {
      points = latest;
      if (element.isConnected) draw();
    },
  };
}

/** The stretches in which a line has values. */
function runs(points, index) {
  const all = [[]];
  for (const point of points) point.values[index] === null ? all.push([]) : all.at(-1).push(point);
  return all.filter((run) => run.length);
}
