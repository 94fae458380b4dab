// Small charts. Every name reaches the page as text, never as markup.

export const POINTS = 120;

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export function element(tag, properties) {
  return Object.assign(document.createElement(tag), properties);
}

/** Rows of [name, share]. */
export function drawBars(place, rows) {
  place.replaceChildren(
    ...rows.flatMap(([name, share]) => [
      element("span", { textContent: name }),
      element("progress", { value: share, ariaHidden: "true" }),
      element("output", { textContent: percent(share), ariaLive: "off" }),
    ]),
  );
}

/** Lines of values by their CSS class, the newest at the right. The scale covers the values and [low, high]. */
export function drawLines(svg, lines, low, high, write) {
  const known = Object.values(lines).flat().filter((value) => value !== null);
  const [bottom, top] = [Math.min(low, ...known), Math.max(high, ...known)];
  Object.assign(svg.parentElement.dataset, { top: write(top), bottom: write(bottom) });
  svg.setAttribute("viewBox", "-1 -8 102 116");
  svg.setAttribute("preserveAspectRatio", "none");
  svg.ariaHidden = "true"; // the caption has the figures
  svg.replaceChildren(
    ...Object.entries(lines).map(([name, values]) => {
      const step = 100 / Math.max(values.length - 1, 10);
      const points = values.map((value, i) =>
        value === null ? "" : `${100 - step * (values.length - 1 - i)},${(100 * (top - value)) / (top - bottom)}`,
      );
      const line = document.createElementNS(svg.namespaceURI, "polyline");
      line.setAttribute("class", name);
      line.setAttribute("points", points.join(" "));
      return line;
    }),
  );
}
