// A live line chart. The pointer or the arrow keys pick the moment that its legend shows.

import { div, h, render, span, svg } from "../core/dom.js";
import { NOTHING, bytes, byteRate, clock, compact } from "../core/format.js";

/** @import { Sample } from "../core/samples.js" */

/** @typedef {{title: string, lines: Record<string, string>, format: (value: number) => string, idle?: string}} Chart */

const HEIGHT = 132;
const MARGIN = { top: 8, right: 8, bottom: 22, left: 54 };
const SPANS_MS = [1, 2, 5, 10].map((minutes) => minutes * 60_000);
/** Samples further apart than this are not joined, since nobody was watching in between. */
const GAP_MS = 15_000;
const FEW_SAMPLES = 4;

/** A round top for the axis, whose half is round too. @param {number} highest @param {boolean} isBinary */
function ceiling(highest, isBinary) {
  if (isBinary) return 2 ** Math.ceil(Math.log2(Math.max(highest, 1024)));
  const power = 10 ** Math.floor(Math.log10(Math.max(highest, 2)));
  return power * ([2, 4, 6, 8].find((step) => step * power >= highest) ?? 10);
}

/** The unbroken stretches of one line. @param {Sample[]} samples @param {string} key */
function runsOf(samples, key) {
  /** @type {[time: number, value: number][][]} */
  const runs = [];
  let previous = -Infinity;
  for (const { time, values } of samples) {
    const value = values[key];
    if (value !== null && time - previous > GAP_MS) runs.push([]);
    if (value !== null) runs.at(-1)?.push([time, value]);
    previous = value === null ? -Infinity : time;
  }
  return runs;
}

/** @param {Chart} chart `lines` has the label of each key of the samples that it draws. */
function lineChart({ title, lines, format, idle }) {
  const keys = Object.keys(lines);
  const isBinary = format === bytes || format === byteRate;
  const legend = div("legend");
  const hint = `${title} chart. The left and right arrows pick a moment.`;
  const plot = h("div", { class: "plot", tabindex: 0, role: "img", "aria-label": hint });
  /** @type {Sample[]} */
  let samples = [];
  /** @type {Sample | undefined} */
  let picked;
  let width = 0;

  /** @param {number} time */
  const x = (time) => {
    const age = samples[samples.length - 1].time - time;
    return width - MARGIN.right - (age / shownSpan()) * (width - MARGIN.left - MARGIN.right);
  };
  const shownSpan = () =>
    SPANS_MS.find((it) => it >= samples[samples.length - 1].time - samples[0].time) ?? SPANS_MS[3];

  /** @param {number} top @param {(value: number) => number} y */
  function axes(top, y) {
    const levels = [0, top / 2, top].map((value) => [
      svg("line", { class: "grid", x1: MARGIN.left, x2: width - MARGIN.right, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
    ]);
    return svg(
      "g",
      {},
      levels,
      svg("text", { x: MARGIN.left, y: HEIGHT - 4 }, `${shownSpan() / 60_000} min ago`),
      svg(
        "text",
        { x: width - MARGIN.right, y: HEIGHT - 4, "text-anchor": "end" },
        picked ? clock(picked.time) : "now",
      ),
    );
  }

  /** @param {number} value */
  const label = (value) =>
    value === 0 ? "0" : isBinary ? bytes(value) : value < 1000 ? format(value) : compact(value);

  /** @param {string} key @param {number} index @param {(value: number) => number} y */
  function line(key, index, y) {
    const marked = picked ?? samples[samples.length - 1];
    const value = marked.values[key];
    const shapes = runsOf(samples, key).map((run) => {
      const points = run.map(([time, each]) => `${x(time).toFixed(1)} ${y(each).toFixed(1)}`);
      const path = `M${points[0]}L${points.join("L")}`;
      const area = `${path}V${y(0)}H${x(run[0][0]).toFixed(1)}z`;
      return [
        svg("path", { class: "area", d: area }),
        svg("path", { class: run.length > 1 ? "line" : "spot", d: path }),
      ];
    });
    const dot = value !== null && svg("circle", { cx: x(marked.time), cy: y(value), r: 3 });
    return svg("g", { class: `series-${index}` }, shapes, dot);
  }

  function draw() {
    const shown = picked ?? samples.at(-1);
    const entries = keys.map((key, index) => {
      const value = shown?.values[key] ?? null;
      return span(`series-${index}`, lines[key], " ", h("strong", {}, value === null ? NOTHING : format(value)));
    });
    render(legend, entries);
    if (!shown || width === 0) return;
    const values = samples.flatMap((sample) => keys.map((key) => sample.values[key])).filter((it) => it !== null);
    const top = ceiling(Math.max(0, ...values), isBinary);
    const y = (/** @type {number} */ value) => MARGIN.top + (1 - value / top) * (HEIGHT - MARGIN.top - MARGIN.bottom);
    const cursor =
      picked && svg("line", { class: "cursor", x1: x(picked.time), x2: x(picked.time), y1: y(top), y2: y(0) });
    const middle = { x: (width + MARGIN.left) / 2, y: y(top * 0.7), "text-anchor": "middle" };
    const remark = samples.length < FEW_SAMPLES ? "Fills while this page is open" : values.length === 0 && idle;
    const note = remark && svg("text", { class: "idle", ...middle }, remark);
    render(
      plot,
      svg(
        "svg",
        { width, height: HEIGHT, "aria-hidden": "true" },
        axes(top, y),
        keys.map((key, at) => line(key, at, y)),
        cursor,
        note,
      ),
    );
  }

  /** @param {Sample | undefined} sample */
  function pick(sample) {
    picked = sample;
    // Otherwise a screen reader would read out every poll.
    legend.setAttribute("aria-live", sample ? "polite" : "off");
    draw();
  }

  plot.onpointermove = ({ clientX }) => {
    const distance = (/** @type {Sample} */ it) => Math.abs(x(it.time) + plot.getBoundingClientRect().left - clientX);
    pick(samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best), samples[0]));
  };
  plot.onpointerleave = plot.onblur = () => pick(undefined);
  plot.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    pick(samples[Math.max(0, (picked ? samples.indexOf(picked) : samples.length) + step)]);
  };
  new ResizeObserver(() => {
    width = plot.clientWidth;
    draw();
  }).observe(plot);

  const head = div("chart-head", h("h2", {}, title), legend);
  return {
    element: h("section", { class: "card chart", "aria-label": title }, head, plot),
    show(/** @type {Sample[]} */ fresh) {
      samples = fresh;
      if (picked && !samples.includes(picked)) picked = undefined;
      draw();
    },
  };
}

/** Charts side by side, of the same samples. @param {(Chart | false)[]} definitions */
export function charts(definitions) {
  const all = definitions.filter((chart) => chart !== false).map(lineChart);
  return {
    element: div(
      "charts",
      all.map((chart) => chart.element),
    ),
    show: (/** @type {Sample[]} */ samples) => all.forEach((chart) => chart.show(samples)),
  };
}
