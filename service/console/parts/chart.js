// One chart over time, with a stream's events marked.

import { useEffect, useRef } from "preact/hooks";
import { html } from "../html.js";

/** @typedef {{name: string, values: Share[], colour: string, dashed?: boolean}} Line */
/** @typedef {{time: number, text: string}} Mark */

/** @param {string} name */
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * @param {{label: string, times: number[], lines: Line[], band?: [low: Share[], high: Share[]], marks: Mark[],
 *   top: number, height: number, write: (value: number) => string}} props The scale covers 0 to `top` at least.
 */
export function Chart({ label, times, lines, band, marks, top, height, write }) {
  const place = useRef(/** @type {HTMLDivElement | null} */ (null));
  const plot = useRef(/** @type {import("uplot") | null} */ (null));
  const latestMarks = useRef(marks);
  latestMarks.current = marks;

  useEffect(() => {
    const element = /** @type {HTMLDivElement} */ (place.current);
    const axis = { stroke: colour("muted"), grid: { stroke: colour("line"), width: 1 }, ticks: { show: false } };
    const edges = band ? [0, 1].map(() => ({ stroke: "transparent", points: { show: false } })) : [];
    const series = lines.map((line) => ({
      stroke: colour(line.colour),
      width: 2,
      dash: line.dashed ? [5, 4] : [],
      points: { size: 5, fill: colour(line.colour), space: 60 },
    }));
    /** @type {import("uplot").Options} */
    const options = {
      width: element.clientWidth,
      height,
      padding: [18, 18, 0, 0],
      legend: { show: false },
      cursor: { show: false },
      scales: {
        x: { range: (_, first, last) => spanOf([first, last, ...latestMarks.current.map((mark) => mark.time)]) },
        y: { range: (_, __, most) => [0, Math.max(top, most ?? 0)] },
      },
      axes: [
        { ...axis, space: 80, size: 30, values: (_, ticks, __, ___, step) => ticks.map((tick) => clock(tick, step)) },
        { ...axis, space: 24, size: 44, values: (_, ticks) => ticks.map(write) },
      ],
      series: [{}, ...edges, ...series],
      bands: band ? [{ series: [2, 1], fill: colour("band") }] : [],
      hooks: { draw: [(drawn) => drawMarks(drawn, latestMarks.current)] },
    };
    const made = new uPlot(options, [[]], element);
    const resizing = new ResizeObserver(() => made.setSize({ width: element.clientWidth, height }));
    resizing.observe(element);
    plot.current = made;
    return () => {
      resizing.disconnect();
      made.destroy();
    };
  }, []);
  useEffect(() => plot.current?.setData([times, ...(band ?? []), ...lines.map((line) => line.values)]));

  return html`<div class="chart" ref=${place} role="img" aria-label=${label} />`;
}

/** At least half a minute. @param {number[]} times @returns {[number, number]} */
function spanOf(times) {
  const known = times.filter(Boolean);
  const last = known.length ? Math.max(...known) : Date.now() / 1000;
  return [Math.min(last - 30, ...known), last];
}

/** @param {number} seconds @param {number} step Between two ticks. */
function clock(seconds, step) {
  /** @type {Intl.DateTimeFormatOptions} */
  const time = { hour: "2-digit", minute: "2-digit", second: step < 60 ? "2-digit" : undefined, hourCycle: "h23" };
  /** @type {Intl.DateTimeFormatOptions} */
  const parts =
    step >= 86_400 ? { month: "short", day: "numeric" } : step >= 10_800 ? { weekday: "short", ...time } : time;
  return new Date(1000 * seconds).toLocaleString(undefined, parts);
}

/** @param {import("uplot")} plot @param {Mark[]} marks */
function drawMarks(plot, marks) {
  const { ctx: pen, bbox: box } = plot;
  pen.save();
  pen.fillStyle = colour("mark")();
  pen.textAlign = "center";
  pen.textBaseline = "bottom";
  pen.font = `${11 * devicePixelRatio}px system-ui`;
  let written = Number.NEGATIVE_INFINITY;
  for (const { time, text } of marks) {
    const x = plot.valToPos(time, "x", true);
    pen.fillRect(x, box.top, devicePixelRatio, box.height);
    if (x - written < 14 * devicePixelRatio) continue;
    pen.fillText(text, x, box.top - 2);
    written = x;
  }
  pen.restore();
}
