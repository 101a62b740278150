// Names reach the page only as text nodes or on a canvas, never as markup.
"use strict";

const $ = (id) => document.getElementById(id);
const COLOURS = ["#2a7ab0", "#3f9d6b", "#9467bd", "#c9a227", "#17a2b8", "#d4679f", "#8c6d4f", "#7f8c99"];
const FELL_BACK = "#e8590c";
const LABELS = 130;
const colours = new Map();
let latest;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function bytes(count) {
  const power = Math.min(5, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return power ? `${(count / 1024 ** power).toFixed(1)} ${" KMGTP"[power]}iB` : `${count} B`;
}

const speed = (rate) => (rate >= 1e9 ? `${(rate / 1e9).toFixed(1)} GB/s` : `${(rate / 1e6).toFixed(rate < 1e7 ? 1 : 0)} MB/s`);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const cell = (...children) => element("td", "", ...children);
const number = (text) => element("td", "number", text);

function bar(share, text) {
  const made = element("span", "bar", text);
  made.style.setProperty("--share", `${100 * share}%`);
  return made;
}

function key(colour, text) {
  const swatch = element("i", "");
  swatch.style.background = colour;
  return element("span", "", swatch, text);
}

// Each row has cells, and below them any lines that are too long for a cell.
function fill(table, rows) {
  $(table).tBodies[0].replaceChildren(...rows.flatMap(({ cells, details }) => {
    const below = element("tr", "details", Object.assign(cell(...details), { colSpan: cells.length }));
    return [element("tr", "", ...cells), ...(details.length ? [below] : [])];
  }));
}

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function waiting(wait) {
  const where = wait.worker === null ? "" : `, on worker ${wait.worker}`;
  const since = wait.seconds === null ? "" : `, for ${duration(wait.seconds)}`;
  return element("div", "bad", `Waits for ${wait.what}: ${wait.message}${where}${since}`);
}

function showJobs(jobs) {
  fill("jobs", [...jobs].sort((a, b) => b.id - a.id).map((job) => ({
    cells: [
      cell(`${job.id} ${job.name}`),
      cell(job.state),
      cell(job.user),
      number(duration(job.seconds)),
      cell(...job.phases.map((phase) => bar(phase.done / phase.total, `${phase.name} ${phase.done}/${phase.total}`))),
      number(job.rows_read.toLocaleString("en")),
      number(job.rows_written.toLocaleString("en")),
      number(job.running_tasks),
      number(bytes(job.traffic.bytes_sent)),
      number(bytes(job.traffic.bytes_spilled)),
      number(job.workers_lost),
    ],
    details: [
      ...(job.output === null ? [] : [element("div", "", `${job.kind} of ${job.inputs.join(", ")} into ${job.output}`)]),
      ...job.waiting_for.map(waiting),
      ...job.notes.map((note) => element("div", note.is_warning ? "bad" : "", note.text)),
      ...(job.error === null ? [] : [element("div", "bad", job.error)]),
    ],
  })));
}

function showWorkers(workers) {
  fill("workers", workers.map((worker) => ({
    cells: [
      Object.assign(cell(worker.name, worker.retiring ? " (retiring)" : ""), { title: `${worker.name}\n${worker.address}, process ${worker.pid}` }),
      number(worker.tasks),
      cell(bar(worker.bytes_held / worker.memory_limit, `${bytes(worker.bytes_held)} of ${bytes(worker.memory_limit)}`)),
      number(bytes(worker.bytes_on_disk)),
      cell(worker.device === null ? "–" : `${worker.device.slice(0, 12)}: ${bytes(worker.bytes_on_device)}`),
      cell(worker.version),
    ],
    details: worker.waiting_for.map((wait) => waiting({ ...wait, worker: null })),
  })));
}

// Gives a pen for a cleared canvas. `describe` says what lies at a point.
function start(id, width, height, describe) {
  const canvas = $(id);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  canvas.onmouseleave = () => ($("tip").hidden = true);
  canvas.onmousemove = (event) => {
    const text = describe(event.offsetX, event.offsetY);
    Object.assign($("tip"), { hidden: !text, textContent: text ?? "" });
    const left = Math.min(event.clientX + 12, innerWidth - $("tip").offsetWidth - 24);
    Object.assign($("tip").style, { left: `${left}px`, top: `${event.clientY + 14}px` });
  };
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  return Object.assign(pen, { font: "12px system-ui, sans-serif", textBaseline: "middle" });
}

function write(pen, text, x, y, align, colour = getComputedStyle(document.body).color) {
  Object.assign(pen, { fillStyle: colour, textAlign: align }).fillText(text, x, y);
}

// Names mostly differ at their ends. Thin rows get every so many.
const tail = (name, most) => (name.length > most ? `…${name.slice(1 - most)}` : name);
function nameRows(pen, names, top, step) {
  names.forEach((name, row) => {
    if (row % Math.ceil(14 / step) === 0) write(pen, tail(name, 17), LABELS - 6, top + Math.max(6, (row + 0.5) * step), "right");
  });
}

function showLinks(workers, links) {
  const names = workers.map((worker) => worker.name);
  const room = Math.min($("heat").parentNode.clientWidth - 30 - LABELS, 580);
  const step = Math.min(110, room / Math.max(1, names.length));
  const [side, top, gap] = [step * names.length, 18, step > 8 ? 1 : 0];
  const byPlace = new Map(links.map((link) => [`${link.from} ${link.to}`, link]));
  const pen = start("heat", LABELS + side, top + side, (x, y) => {
    const link = byPlace.get(`${Math.floor((y - top) / step)} ${Math.floor((x - LABELS) / step)}`);
    const how = link && `${link.transport}${link.fell_back ? " (fell back)" : ""}${link.bandwidth ? `, ${speed(link.bandwidth)}` : ""}`;
    return link && `${names[link.from]} → ${names[link.to]}\n${bytes(link.bytes)} over ${how}`;
  });
  nameRows(pen, names, top, step);
  names.forEach((name, column) => {
    if (column % Math.ceil(70 / step) === 0 && (step >= 70 || column * step + 60 < side)) write(pen, tail(name, 9), LABELS + column * step, 8, "left");
  });
  const rates = links.map((link) => link.bandwidth).filter(Boolean).sort((a, b) => a - b);
  const [least, most] = [rates[0], rates.at(-1)];
  const depth = (rate) => (rate ? 1 - Math.log(most / rate) / Math.max(Math.log(most / least), 2) : 0);
  const shade = (rate) => `hsl(205 65% ${86 - 56 * depth(rate)}%)`;
  pen.fillStyle = "#8882";
  pen.fillRect(LABELS, top, side, side);
  for (const link of links) {
    const [x, y] = [LABELS + link.to * step, top + link.from * step];
    pen.fillStyle = link.fell_back ? FELL_BACK : shade(link.bandwidth);
    pen.fillRect(x, y, step - gap, step - gap);
    if (step < 64) continue;
    const ink = link.fell_back || depth(link.bandwidth) > 0.5 ? "#fff" : "#000";
    write(pen, link.bandwidth ? speed(link.bandwidth) : bytes(link.bytes), x + step / 2, y + step / 2 - 8, "center", ink);
    write(pen, tail(link.transport, Math.floor(step / 6.5)), x + step / 2, y + step / 2 + 8, "center", ink);
  }
  const kinds = new Map();
  for (const link of links) {
    const kind = link.transport + (link.fell_back ? ", fell back" : "");
    (kinds.get(kind) ?? kinds.set(kind, []).get(kind)).push(link);
  }
  $("links").replaceChildren(
    rates.length ? key(`linear-gradient(to right, ${shade(least)}, ${shade(most)})`, `${speed(least)} to ${speed(most)}`) : "No data has moved yet.",
    ...[...kinds].map(([kind, alike]) => {
      const text = `${kind}: ${count(alike.length, "link")}`;
      return alike[0].fell_back ? key(FELL_BACK, text) : element("span", "", text);
    }),
  );
}

function showTimeline(workers, spans) {
  const names = [...new Set([...workers.map((worker) => worker.name), ...spans.map((span) => span.worker)])];
  const rows = new Map(names.map((name, row) => [name, row]));
  // An earlier job would squeeze the latest into a corner.
  const latestJobs = new Set([spans.at(-1), ...spans.filter((span) => span.isRunning)].map((span) => span?.job));
  const from = Math.min(...spans.filter((span) => latestJobs.has(span.job)).map((span) => span.start));
  const shown = spans.filter((span) => span.end >= from);
  const length = Math.max(1e-3, ...shown.map((span) => span.end - from));
  const [width, step] = [$("timeline").parentNode.clientWidth - 30, Math.max(3, Math.min(26, 420 / names.length))];
  const place = (time) => LABELS + (Math.max(0, time - from) / length) * (width - LABELS - 2);
  const pen = start("timeline", width, step * names.length + 20, (x, y) => {
    const span = shown.findLast((span) => rows.get(span.worker) === Math.floor(y / step) && place(span.start) - 1 <= x && x <= place(span.end) + 1);
    return span && `${span.function} of job ${span.job}\n${((span.end - span.start) * 1e3).toFixed(1)} ms${span.isRunning ? " so far" : ""} on ${span.worker}`;
  });
  nameRows(pen, names, 0, step);
  for (const span of shown) {
    if (!colours.has(span.function)) colours.set(span.function, COLOURS[colours.size % COLOURS.length]);
    const box = [place(span.start), rows.get(span.worker) * step + 0.5, Math.max(1, place(span.end) - place(span.start) - 1), step * 0.85];
    Object.assign(pen, { fillStyle: colours.get(span.function) + (span.isRunning ? "55" : "cc"), strokeStyle: colours.get(span.function) });
    pen.fillRect(...box);
    if (span.isRunning) pen.strokeRect(...box);
  }
  for (let tick = 0; tick <= 5 && shown.length; tick++) {
    const time = (length * tick) / 5;
    write(pen, `${+time.toPrecision(3)} s`, place(from + time), step * names.length + 11, tick === 5 ? "right" : "left");
  }
  const functions = [...new Set(shown.map((span) => span.function))];
  const running = shown.filter((span) => span.isRunning).length;
  $("functions").replaceChildren(
    ...functions.slice(0, 24).map((name) => key(colours.get(name), `${name}: ${shown.filter((span) => span.function === name).length}`)),
    running ? `${count(running, "task")} still running, in outline` : "",
  );
}

function show(overview) {
  const { jobs, timeline } = (latest = overview);
  // By name, so that the workers of one machine stand together.
  const workers = [...overview.workers].sort((a, b) => a.name.localeCompare(b.name, "en", { numeric: true }));
  const places = overview.workers.map((worker) => workers.indexOf(worker));
  const links = overview.links.map((link) => ({ ...link, from: places[link.from], to: places[link.to] }));
  const threads = workers.reduce((sum, worker) => sum + worker.nthreads, 0);
  const running = jobs.filter((job) => job.state === "running").length;
  $("totals").textContent = `${count(workers.length, "worker")}, ${count(threads, "thread")}, ${count(running, "running job")}`;
  showJobs(jobs);
  showWorkers(workers);
  showLinks(workers, links);
  showTimeline(workers, [...timeline, ...overview.running.map((span) => ({ ...span, isRunning: true }))]);
}

async function poll() {
  try {
    // A password in the page's own address must not be in this one.
    if (!document.hidden || !latest) show(await (await fetch(location.origin + location.pathname.replace(/[^/]*$/, "api/overview"))).json());
    Object.assign($("state"), { className: "", textContent: "Live" });
  } catch {
    Object.assign($("state"), { className: "bad", textContent: "The scheduler does not answer. This is the last that it said." });
  }
  setTimeout(poll, 1000);
}

addEventListener("resize", () => latest && show(latest));
const saved = JSON.parse($("data").textContent);
if (saved) {
  Object.assign($("outcome"), { hidden: false, className: saved.failed ? "bad" : "", textContent: [saved.command, ...saved.outcome].join("\n") });
  $("state").textContent = "Saved report";
  show(saved.overview);
} else {
  poll();
}
