import { el, fill } from "./dom.js";
import { number } from "./format.js";

const BOX = { width: 400, height: 190, left: 58, right: 384, top: 10, bottom: 168 };
const COLOURS = 8;
// With more, only the line is drawn.
const MOST_DOTS = 40;

// The classes of a series, by its position. Once the colours are used up, lines are dashed.
export const colourOf = (i) => `s${i % COLOURS}${i < COLOURS ? "" : " dashed"}`;

// Maps the values' range onto the pixels from `from` to `to`, with round ticks.
function axis(values, from, to, { zero = false, unit = 1 } = {}) {
  let least = values.reduce((a, b) => Math.min(a, b), zero ? 0 : Infinity);
  let most = values.reduce((a, b) => Math.max(a, b), zero ? 0 : -Infinity);
  if (most - least <= 1e-9 * Math.abs(most)) {
    const room = Math.abs(most) / 10 || 1;
    [least, most] = [zero ? 0 : least - room, most + room];
  }
  const rough = (most - least) / unit / 5;
  const power = 10 ** Math.floor(Math.log10(rough));
  const stride = unit * power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const ticks = [];
  for (let i = Math.ceil(least / stride); i * stride <= most; i++) ticks.push(i * stride);
  const place = (value) =>
    Math.round(10 * (from + ((to - from) * (value - least)) / (most - least))) / 10;
  return { ticks, place };
}

// A figure with a line for each series, {name, points: [[x, y], ...]}. The legend has the
// values under the pointer, or else the last ones.
export class Plot {
  constructor(title, { xName = "step", format = number, ...yAxis } = {}) {
    Object.assign(this, { xName, format, yAxis, series: [], pointer: null });
    this.lines = el("svg", {});
    this.cursor = el("line", {
      class: "cursor",
      y1: BOX.top,
      y2: BOX.bottom,
      visibility: "hidden",
    });
    this.legend = el("div", { class: "legend" });
    const svg = el(
      "svg",
      { viewBox: `0 0 ${BOX.width} ${BOX.height}`, role: "img", "aria-label": title },
      this.lines,
      this.cursor,
    );
    svg.addEventListener("pointermove", (event) => {
      const { left, width } = svg.getBoundingClientRect();
      this.point(((event.clientX - left) / width) * BOX.width);
    });
    svg.addEventListener("pointerleave", () => this.point(null));
    this.node = el("figure", { hidden: "" }, el("figcaption", {}, title), svg, this.legend);
  }

  show(series) {
    this.series = series
      .map(({ name, points }, i) => ({
        name,
        colour: colourOf(i),
        points: points.filter(([, y]) => Number.isFinite(y)),
      }))
      .filter(({ points }) => points.length > 0);
    this.node.hidden = this.series.length === 0;
    if (this.node.hidden) return;
    const all = this.series.flatMap(({ points }) => points);
    this.x = axis(
      all.map(([x]) => x),
      BOX.left,
      BOX.right,
    );
    this.y = axis(
      all.map(([, y]) => y),
      BOX.bottom,
      BOX.top,
      this.yAxis,
    );
    fill(
      this.lines,
      this.grid(),
      this.series.flatMap((one) => this.line(one)),
    );
    this.point(this.pointer);
  }

  grid() {
    const rows = this.y.ticks.flatMap((tick) => {
      const y = this.y.place(tick);
      return [
        el("line", { class: "grid", x1: BOX.left, x2: BOX.right, y1: y, y2: y }),
        el("text", { x: BOX.left - 6, y: y + 4, "text-anchor": "end" }, this.format(tick)),
      ];
    });
    const columns = this.x.ticks
      .filter((tick) => this.xName !== "step" || Number.isInteger(tick))
      .map((tick) =>
        el(
          "text",
          { x: this.x.place(tick), y: BOX.height - 6, "text-anchor": "middle" },
          number(tick),
        ),
      );
    return [...rows, ...columns];
  }

  line({ colour, points }) {
    const placed = points.map(([x, y]) => [this.x.place(x), this.y.place(y)]);
    const dots = placed.length <= MOST_DOTS ? placed : [];
    return [
      el("polyline", { class: colour, points: placed.join(" ") }),
      ...dots.map(([cx, cy]) => el("circle", { class: colour, cx, cy, r: 2 })),
    ];
  }

  point(pixel) {
    this.pointer = pixel;
    this.cursor.setAttribute("visibility", pixel === null ? "hidden" : "visible");
    for (const end of ["x1", "x2"]) this.cursor.setAttribute(end, pixel ?? 0);
    const distance = ([x]) => Math.abs(this.x.place(x) - (pixel ?? BOX.right));
    fill(
      this.legend,
      this.series.map(({ name, colour, points }) => {
        const [x, y] = points.reduce((a, b) => (distance(b) <= distance(a) ? b : a));
        const where = pixel === null ? "" : ` at ${this.xName} ${Number(x.toFixed(2))}`;
        return el("span", { class: colour }, `${name} ${this.format(y)}${where}`);
      }),
    );
  }
}
