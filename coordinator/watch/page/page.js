// Draws overview.json each second. Whatever the cluster says becomes a text node, and never markup.

const INTERVAL_MS = 1000;
const PATIENCE_MS = 5000;

// Okabe and Ito's, which stay apart for colour-blind readers. Further workers get other hues.
const COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442", "#d55e00"];
const MISSING = "#d00000";
const PHASES = [["network", "#7b61c9"], ["queue", "#c9a0dc"], ["compute", "#4b5d78"]];
const TONES = {
  active: "good", ready: "good", running: "good", finished: "good",
  dead: "bad", failed: "bad", degraded: "bad", disconnected: "bad",
};

function tag(name, properties, ...children) {
  const { style, ...rest } = properties;
  const element = Object.assign(document.createElement(name), rest);
  Object.assign(element.style, style);
  element.append(...children);
  return element;
}

function shape(name, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.append(...children);
  return element;
}

const line = (className, ...children) => tag("p", { className }, ...children);
const remark = (className, text) => (text ? [line(className, text)] : []);
const state = (word) => tag("span", { className: `state ${TONES[word] ?? "warning"}` }, word);
const swatch = (background) => tag("span", { className: "swatch", style: { background } });
const figure = (caption, drawing) => tag("figure", {}, tag("figcaption", {}, caption), drawing);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const brief = (number) => (number === null ? "unknown" : String(Number(number.toPrecision(3))));
const colourOf = (index) => COLOURS[index] ?? `hsl(${(index * 137.5) % 360} 55% 55%)`;

function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(Math.max(size, 1)) / 10), 4);
  return `${brief(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function table(headings, rows) {
  const row = (kind, cells) => tag("tr", {}, ...cells.map((cell) => tag(kind, {}, ...[cell].flat())));
  return tag("table", {}, row("th", headings), ...rows.map((cells) => row("td", cells)));
}

function drawWorkers(workers) {
  const headings = ["Worker", "State", "Host", "Address", "Experts", "Speed", "Round trip", "Queue",
    "Calls", "Failed", "Release"];
  const rows = workers.map(({ hardware, usage, counters, ...worker }, index) => [
    [swatch(colourOf(index)), worker.id],
    state(worker.state),
    worker.host_name,
    worker.address,
    `${bytes(usage.expert_bytes)} of ${bytes(hardware.memory_bytes)}`,
    `${bytes(usage.speed || hardware.speed)}/s`,
    usage.round_trip_us ? `${brief(usage.round_trip_us / 1000)} ms` : "",
    usage.queued_calls,
    counters.calls.toLocaleString("en"),
    counters.failed_calls.toLocaleString("en"),
    worker.release,
  ]);
  const problems = workers.flatMap((each) => remark("bad", each.problem && `${each.id}: ${each.problem}`));
  return workers.length ? [table(headings, rows), ...problems] : [];
}

// A cell for each expert, and a row for each layer.
function drawGrid(manifest, className, colourAt, describe) {
  const [columns, rows] = [manifest.experts_per_layer, manifest.sparse_layers.length];
  const width = Math.max(1, Math.floor(560 / columns));
  const height = Math.max(1, Math.min(width, 24, Math.floor(240 / rows)));
  const gap = Math.min(width, height) > 3 ? 1 : 0;
  const canvas = tag("canvas", { className, width: columns * width, height: rows * height });
  const pen = canvas.getContext("2d");
  for (let at = 0; at < columns * rows; at++) {
    pen.fillStyle = colourAt(at);
    pen.fillRect((at % columns) * width, Math.floor(at / columns) * height, width - gap, height - gap);
  }
  canvas.onmousemove = ({ offsetX, offsetY }) => {
    const expert = Math.min(Math.floor((offsetX / canvas.clientWidth) * columns), columns - 1);
    const row = Math.min(Math.floor((offsetY / canvas.clientHeight) * rows), rows - 1);
    canvas.title = `Layer ${manifest.sparse_layers[row]}, expert ${expert}: ${describe(row * columns + expert)}`;
  };
  return canvas;
}

function drawHeat(manifest, heat, workers) {
  const most = heat.traffic.reduce((a, b) => Math.max(a, b), 1);
  const colours = heat.workers.map((id) => colourOf(workers.findIndex((worker) => worker.id === id)));
  const describe = (at) => `${count(heat.traffic[at], "recent row")}; ` + (heat.copies[at]
    ? `on ${heat.workers[heat.holders[at]]}${heat.copies[at] > 1 ? ` and ${heat.copies[at] - 1} more` : ""}`
    : "no live copy");
  const traffic = (at) => `rgb(214 72 16 / ${0.06 + (0.94 * heat.traffic[at]) / most})`;
  const holder = (at) => (heat.copies[at] ? colours[heat.holders[at]] : MISSING);
  return tag("div", { className: "pair" },
    figure("Traffic, by expert across and layer down; the busiest are strongest",
      drawGrid(manifest, "traffic", traffic, describe)),
    figure("Placement, in the colour of a worker that has a copy; red has none",
      drawGrid(manifest, "placement", holder, describe)));
}

function drawTiming({ timing, straggler }) {
  if (!timing?.calls) return [line("faint", "No recent call.")];
  const parts = PHASES.map(([name, colour]) => ({ name, colour, ms: timing[`${name}_ns`] / timing.calls / 1e6 }));
  const total = parts.reduce((sum, part) => sum + part.ms, 0);
  return [
    tag("div", { className: "bar" },
      ...parts.map((part) => tag("span", { style: { flex: part.ms / total, background: part.colour } }))),
    line("legend", tag("span", {}, `A layer takes ${brief(total)} ms`),
      ...parts.map((part) => tag("span", {}, swatch(part.colour), `${part.name} ${brief(part.ms)}`))),
    ...remark("warning", straggler && `Calls wait for ${straggler} far more than for any other worker.`),
  ];
}

function drawModel(model, heat, workers) {
  const { manifest } = model;
  return tag("article", {},
    tag("h3", {}, model.name, state(model.state)),
    line("faint", [
      manifest.model_type,
      `${count(manifest.sparse_layers.length, "layer")} of ${count(manifest.experts_per_layer, "expert")}`,
      bytes(model.bytes),
      count(model.replicas, "replica"),
      ...(model.moves ? [`${model.moves} moving`] : []),
    ].join(" · ")),
    ...remark("bad", model.missing && `No live copy of ${count(model.missing, "expert")}.`),
    ...remark("bad", model.problem),
    ...drawTiming(model),
    drawHeat(manifest, heat, workers));
}

function describeWait({ sequence, method, waited_ms, awaited, arrived }) {
  const ranks = awaited.slice(0, 20).join(", ") + (awaited.length > 20 ? ", …" : "");
  return `Call ${sequence} (${method}) has waited ${brief(waited_ms / 1000)} s for ` +
    `rank${awaited.length === 1 ? "" : "s"} ${ranks}; ${arrived.length} arrived.`;
}

function drawJob(job) {
  return tag("article", {},
    tag("h3", {}, job.settings.name),
    line("faint", [count(job.settings.world_size, "rank"), count(job.calls, "call"),
      `${bytes(job.bytes_received)} received`, count(job.failures, "failure")].join(" · ")),
    ...remark("warning", job.waiting && describeWait(job.waiting)),
    ...remark("bad", job.problem),
    ...remark("faint", job.last_failure && `Last failure: ${job.last_failure}`));
}

function drawCurve({ steps, losses }) {
  const [left, right, top, bottom] = [56, 550, 10, 120];
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const x = (step) => left + ((right - left) * (step - steps[0])) / (steps.at(-1) - steps[0] || 1);
  const y = (loss) => bottom - ((bottom - top) * (loss - least)) / (most - least || 1);
  const label = (text, x, y, anchor) => shape("text", { x, y, "text-anchor": anchor }, text);
  return shape("svg", { viewBox: "0 0 560 142", role: "img", "aria-label": "Loss by step" },
    ...[...new Set([least, (least + most) / 2, most])].flatMap((loss) => [
      shape("line", { x1: left, x2: right, y1: y(loss), y2: y(loss) }),
      label(brief(loss), left - 6, y(loss) + 4, "end"),
    ]),
    label(`step ${steps[0]}`, left, 138, "start"),
    label(steps.at(-1), right, 138, "end"),
    shape("polyline", { points: steps.map((step, i) => `${x(step)},${y(losses[i])}`).join(" ") }));
}

function drawRun(run, curve) {
  const total = run.settings.total_steps;
  return tag("article", {},
    tag("h3", {}, run.settings.name, state(run.state)),
    line("faint", [
      `step ${run.step}${total ? ` of ${total}` : ""}`,
      count(run.active, "trainer"),
      ...(run.last_step ? [`loss ${brief(run.last_step.loss)}`] : []),
      `${brief(run.samples_per_second)} samples/s`,
    ].join(" · ")),
    ...remark("warning", run.awaited && `Waiting for ${run.awaited}.`),
    ...remark("bad", run.problem),
    ...(curve.steps.length > 1 ? [figure("Loss", drawCurve(curve))] : []));
}

function drawGroups({ groups, demand }) {
  return [
    ...groups.map((group) => line("", `${group.id}: ${count(group.members.length, "member")}`)),
    ...demand.map((claim) => line("warning", `${claim.id} waits for room: ${claim.shortfall}`)),
  ];
}

function draw({ status, heat_maps, loss_curves }) {
  const { coordinator, workers, models, jobs, runs } = status;
  const sections = {
    workers: drawWorkers(workers),
    models: models.map((model, i) => drawModel(model, heat_maps[i], workers)),
    jobs: jobs.map(drawJob),
    runs: runs.map((run, i) => drawRun(run, loss_curves[i])),
    groups: drawGroups(status),
  };
  for (const [id, children] of Object.entries(sections)) {
    const section = document.getElementById(id);
    // Drawing afresh would drop the text that someone is selecting, or the tip that they are reading.
    const selection = getSelection();
    if (!selection.isCollapsed && section.contains(selection.anchorNode)) continue;
    if (section.querySelector("canvas:hover")) continue;
    section.replaceChildren(...(children.length ? children : [line("faint", "None.")]));
  }
  const active = workers.filter((worker) => worker.state === "active").length;
  return `${coordinator.release} at ${coordinator.addresses[0]} · ${active} of ${count(workers.length, "worker")} active`;
}

async function refresh() {
  const summary = document.getElementById("summary");
  let answered = true;
  try {
    const response = await fetch("overview.json", { signal: AbortSignal.timeout(PATIENCE_MS) });
    if (!response.ok) throw new Error(await response.text());
    summary.textContent = draw(await response.json());
  } catch (error) {
    answered = false;
    summary.textContent = `The coordinator does not answer, so this is out of date: ${error.message}`;
  }
  summary.className = answered ? "faint" : "bad";
  document.body.classList.toggle("stale", !answered);
  setTimeout(refresh, INTERVAL_MS);
}

refresh();
