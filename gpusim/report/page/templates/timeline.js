// Draws the pipeline timeline. Times are nanoseconds from the launch's start.
// Names reach the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const pipelines = JSON.parse(byId("pipelines").textContent);

const LANE_HEIGHT = 20, TALLEST_LANE = 64, CURVE_HEIGHT = 40;
const FIRST_LANES = 16, SHORTEST_VIEW = 20, LETTER_WIDTH = 7, TICK_ROOM = 90;
const CURVES = [
  { name: "tensor cores", unit: "%", colour: "tensor", peak: 100 },
  { name: "HBM", unit: "%", colour: "HBM", peak: 100 },
  { name: "L2 reads", unit: " TB/s", colour: "L2" },
  { name: "SM clock", unit: " MHz", colour: "control" },
];

let launch, view, painters, allSlots = false;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const clamp = (value, least, most) => Math.max(least, Math.min(value, most));
const micros = (ns) => `${(ns / 1000).toLocaleString("en", { maximumFractionDigits: 3 })} us`;
const along = (time, [start, end]) => (time - start) / (end - start);
const percent = (share) => `${100 * share}%`;
const whole = () => [0, launch.length];

// Paths are stretched and text is placed in percent, so a drawing also fits the width of paper.
const stretched = (width, height, ...paths) =>
  svg("svg", { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none" }, ...paths);

function timeAt(event, plot, [start, end]) {
  const box = plot.getBoundingClientRect();
  return start + (end - start) * clamp((event.clientX - box.left) / box.width, 0, 1);
}

function track(parent, label, height, style = "") {
  const plot = svg("svg", { height });
  const name = html("span", { title: label[0] }, ...label);
  parent.append(html("div", { class: `track ${style}` }, name, plot));
  return plot;
}

function explain(plot, linesAt) {
  const tip = byId("tip");
  plot.onpointerleave = () => (tip.hidden = true);
  plot.onpointermove = (event) => {
    const lines = event.buttons ? null : linesAt(event);
    tip.hidden = !lines;
    if (!lines) return;
    tip.replaceChildren(...lines.filter(Boolean).map((line) => html("p", {}, line)));
    const { clientWidth, clientHeight } = document.documentElement;
    const fits = event.clientY + 24 + tip.offsetHeight < clientHeight;
    tip.style.left = `${clamp(event.clientX + 12, 4, clientWidth - tip.offsetWidth - 4)}px`;
    tip.style.top = `${event.clientY + (fits ? 18 : -tip.offsetHeight - 12)}px`;
  };
}

function addAxis(parent, range) {
  const plot = track(parent, [""], 20, "axis");
  painters.push((width) => {
    const [start, end] = range();
    const least = ((end - start) * TICK_ROOM) / width, power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].find((times) => times * power >= least) * power;
    plot.replaceChildren();
    for (let tick = Math.ceil(start / step) * step; tick < end; tick += step) {
      const share = along(tick, range()), x = percent(share), text = micros(Math.abs(tick));
      plot.append(svg("line", { class: "rule", x1: x, x2: x, y1: 3, y2: 20 }));
      if ((1 - share) * width > 4 + text.length * LETTER_WIDTH)
        plot.append(svg("text", { x, dx: 4, y: 14 }, text));
    }
  });
}

function unpacked(numbers) {
  const spans = [];
  for (let at = 0, cta = 0, end = 0; at < numbers.length; at += 4) {
    const start = end + numbers[at + 2];
    cta += numbers[at + 1];
    end = start + numbers[at + 3];
    spans.push({ ...launch.kinds[numbers[at]], cta, start, end });
  }
  return spans;
}

function addLane(name, rows, style) {
  const height = clamp(rows.length * 13, LANE_HEIGHT, TALLEST_LANE), pitch = height / rows.length;
  const plot = track(byId("lanes"), [name], height, style);
  painters.push((width) => {
    const paths = {}, labels = [], thickness = pitch > 3 && rows.length > 1 ? pitch - 1 : pitch;
    rows.forEach((row, index) => {
      for (const span of row.filter((x) => x.end > view[0] && x.start < view[1])) {
        const [left, right] = [span.start, span.end].map((x) => width * clamp(along(x, view), 0, 1));
        const size = right - left > 4 ? right - left - 1 : right - left;
        paths[span.colour] ??= "";
        paths[span.colour] += `M${left} ${index * pitch}h${size}v${thickness}h${-size}z`;
        if (pitch >= 13 && size > 6 + span.title.length * LETTER_WIDTH) {
          const y = index * pitch + thickness / 2 + 3.5;
          const place = { class: span.colour, x: percent(left / width), dx: 4, y };
          labels.push(svg("text", place, span.title));
        }
      }
    });
    const shapes = Object.entries(paths).map(([colour, d]) => svg("path", { class: colour, d }));
    plot.replaceChildren(stretched(width, height, ...shapes), ...labels);
  });
  explain(plot, (event) => {
    const box = plot.getBoundingClientRect(), time = timeAt(event, plot, view);
    const row = rows[clamp(Math.floor((event.clientY - box.top) / pitch), 0, rows.length - 1)];
    const reach = (2 * (view[1] - view[0])) / box.width;
    const within = (slack) => row.find((x) => x.start - slack <= time && time <= x.end + slack);
    const span = within(0) ?? within(reach);
    return span && [
      span.title,
      span.role && `${span.state}; role ${span.role}, CTA ${span.cta}`,
      `${(span.end - span.start).toLocaleString("en")} ns, from ${micros(span.start)}`,
      span.source,
      span.code && html("code", {}, span.code),
    ];
  });
}

function addCurve({ name, unit, colour, peak }, index) {
  const samples = launch.load.map(([start, end, ...all]) => ({ start, end, value: all[index] }));
  const top = peak ?? Math.max(0, ...samples.map((x) => x.value));
  const label = [name, html("small", {}, `0 to ${top}${unit}`)];
  const plot = track(byId("load"), label, CURVE_HEIGHT);
  const y = (value) => 1 - value / (top || 1), x = (time) => along(time, whole());
  const steps = samples.map((it) => `V${y(it.value)}H${x(it.end)}`).join("");
  const area = svg("path", { class: colour, d: `M${x(samples[0]?.start ?? 0)} 1${steps}V1z` });
  const frame = svg("rect", { class: "frame", height: CURVE_HEIGHT });
  plot.append(stretched(1, 1, area), frame);
  painters.push(() =>
    filled(frame, { x: percent(x(view[0])), width: percent(x(view[1] - view[0])) }, []));
  explain(plot, (event) => {
    const time = timeAt(event, plot, whole());
    const it = samples.find(({ start, end }) => start <= time && time <= end);
    return it && [`${name}: ${it.value}${unit}`, `${micros(it.start)} to ${micros(it.end)}`];
  });
}

function build() {
  const { slots, kinds } = launch;
  const few = Math.max(1, Math.floor(FIRST_LANES / (1 + (slots[0]?.lanes.length ?? 0))));
  painters = [];
  for (const id of ["lanes", "load"]) byId(id).replaceChildren();
  addAxis(byId("lanes"), () => view);
  slots.slice(0, allSlots ? slots.length : few).forEach(({ stays, lanes }, number) => {
    const ctas = stays.map(([cta, start, end]) => ({ title: `CTA ${cta}`, colour: "stay", start, end }));
    addLane(`CTA slot ${number}`, [ctas], "slot");
    for (const { name, rows } of lanes) addLane(name, rows.map(unpacked), "lane");
  });
  CURVES.forEach(addCurve);
  addAxis(byId("load"), whole);

  const legend = new Map();
  for (const { activity, colour } of kinds) legend.set(activity, colour);
  byId("legend").replaceChildren(...[...legend].sort().map(([activity, colour]) =>
    html("span", {}, html("i", { class: colour }), activity)));
  byId("all-slots").hidden = slots.length <= few;
  byId("all-slots").textContent = allSlots ? "Fewer CTA slots" : `All ${slots.length} CTA slots`;
}

function show(start, length) {
  length = clamp(length, Math.min(SHORTEST_VIEW, launch.length), launch.length);
  start = clamp(start, 0, launch.length - length);
  view = [start, start + length];
  const width = byId("lanes").querySelector("svg").clientWidth || 1;
  for (const paint of painters) paint(width);
  const cut = launch.truncatedAt !== null &&
    html("b", {}, ` Truncated: the SM's record is full after ${micros(launch.truncatedAt)}.`);
  byId("showing").replaceChildren(
    `${launch.kernel} on SM ${launch.sm}: ${micros(view[0])} to ${micros(view[1])} of ` +
    `${micros(launch.length)}. Gaps in a team's lane are scalar code.`, cut || "");
}

const viewLength = () => view[1] - view[0];
const pan = (share) => show(view[0] + share * viewLength(), viewLength());
const zoom = (factor, about = (view[0] + view[1]) / 2) => {
  const length = clamp(viewLength() / factor, SHORTEST_VIEW, launch.length);
  show(about - along(about, view) * length, length);
};

function select() {
  launch = pipelines.find(({ number }) => number === Number(byId("launch").value));
  build();
  show(launch.view[0], launch.view[1] - launch.view[0]);
}

function onDrag(area, begin) {
  area.onpointerdown = (event) => {
    if (event.button) return;
    area.setPointerCapture(event.pointerId);
    area.onpointermove = begin(event, area.querySelector("svg"));
    area.onpointermove(event);
  };
  area.onlostpointercapture = () => (area.onpointermove = null);
}

onDrag(byId("lanes"), (first, plot) => {
  const start = view[0], perPixel = viewLength() / plot.getBoundingClientRect().width;
  return (event) => show(start - (event.clientX - first.clientX) * perPixel, viewLength());
});
onDrag(byId("load"), (_, plot) => (event) =>
  show(timeAt(event, plot, whole()) - viewLength() / 2, viewLength()));

const pointedAt = (event) => timeAt(event, byId("lanes").querySelector("svg"), view);
byId("lanes").ondblclick = (event) => zoom(2, pointedAt(event));
byId("lanes").onwheel = (event) => {
  // The wheel alone keeps scrolling the page. A pinch arrives with ctrlKey set.
  if (event.ctrlKey || event.metaKey) zoom(2 ** clamp(-event.deltaY / 100, -0.5, 0.5), pointedAt(event));
  else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / 1000);
  else return;
  event.preventDefault();
};
byId("lanes").onkeydown = (event) => {
  const act = {
    ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2),
    "+": () => zoom(2), "=": () => zoom(2), "-": () => zoom(0.5),
  }[event.key];
  if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  act();
};
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(0.5);
byId("zoom-whole").onclick = () => show(0, launch.length);
byId("all-slots").onclick = () => {
  allSlots = !allSlots;
  build();
  pan(0);
};
byId("launch").onchange = select;
addEventListener("resize", () => pan(0));
matchMedia("print").onchange = () => pan(0);
select();
