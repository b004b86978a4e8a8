// Line charts over the last two minutes.

export const span = 120_000;

function shape(name, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return node;
}

// ceiling rounds up to a number whose half is round too.
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 4, 6, 10].find((step) => step * power >= value);
}

// draw plots each series, a map from colour class to field. A missing value leaves a gap.
export function draw(svg, samples, series, format) {
  const left = 58, right = svg.clientWidth - 4, top = 8, bottom = svg.clientHeight - 20;
  const end = samples.at(-1).time;
  const most = ceiling(Math.max(2, ...Object.values(series).flatMap((field) => samples.map((s) => s[field] ?? 0))));
  const x = (time) => right - (right - left) * (end - time) / span;
  const y = (value) => bottom - (bottom - top) * value / most;
  const path = (field) => samples.map((s, i) => {
    if (s[field] === undefined) return "";
    return `${samples[i - 1]?.[field] === undefined ? "M" : "L"}${x(s.time)},${y(s[field])}h0`;
  }).join("");
  svg.replaceChildren(
    ...[0, most / 2, most].flatMap((value) => [
      shape("line", { x1: left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: left - 8, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    ...[[span, "2 min ago", "start"], [span / 2, "1 min ago", "middle"], [0, "now", "end"]].map(([ago, label, anchor]) =>
      shape("text", { x: x(end - ago), y: bottom + 16, "text-anchor": anchor }, label)),
    ...Object.entries(series).map(([colour, field]) => shape("path", { class: colour, d: path(field) })),
  );
}
