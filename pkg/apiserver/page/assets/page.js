// The fleet page. Names, labels and reasons come from users and edges, so they
// only ever become text nodes. The server searches and pages, which keeps the
// page's size the same for any fleet.
import { draw, span } from "./chart.js";

const pageSize = 12;
const $ = (id) => document.getElementById(id);
// Built from the origin, since fetch refuses a URL that has a password in it.
const endpoint = (name, query) => `${location.origin}${location.pathname}${name}?${new URLSearchParams(query)}`;
const count = (n = 0) => Math.round(n).toLocaleString("en");
const millis = (ms) => ms >= 1000 ? `${+(ms / 1000).toFixed(1)} s` : `${+ms.toPrecision(2)} ms`;

let samples = [];
let offset = 0;

function el(name, className, ...children) {
  const node = Object.assign(document.createElement(name), { className });
  node.append(...children);
  return node;
}

const text = (value = "", className = "") => Object.assign(el("td", className, value), { title: value });
const number = (n) => el("td", n ? "number" : "number faint", count(n));
const tag = (label, colour) => el("td", "", el("span", `tag ${colour}`, label));

function age(time) {
  if (!time) return el("td", "");
  const seconds = Math.max(0, ((samples.at(-1)?.time ?? Date.now()) - Date.parse(time)) / 1000);
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return el("td", "number", Math.floor(seconds / size) + unit);
}

function bar(total, parts) {
  return el("td", "", el("div", "bar", ...Object.entries(parts).map(([colour, n = 0]) => {
    const part = el("span", colour);
    part.style.width = `${total ? 100 * n / total : 0}%`;
    return part;
  })));
}

// fill leaves unchanged cells alone, so that focus and selected text survive a refresh.
function fill(id, rows, empty) {
  const body = $(id);
  if (!rows.length && empty) rows = [el("tr", "", Object.assign(text(empty, "faint"), { colSpan: 7 }))];
  rows.forEach((row, i) => {
    const old = body.rows[i];
    if (old?.cells.length !== row.cells.length) return old ? old.replaceWith(row) : body.append(row);
    old.className = row.className;
    [...row.cells].forEach((cell, j) => old.cells[j].isEqualNode(cell) || old.cells[j].replaceWith(cell));
  });
  while (body.rows.length > rows.length) body.deleteRow(-1);
}

function showLink(label, colour) {
  Object.assign($("link"), { textContent: label, className: `tag ${colour}` });
}

// loader returns a function that fetches and shows. A request for something
// else abandons the one before; a refresh of the same thing waits its turn.
function loader(name, show, fail) {
  let running;
  return async (query) => {
    const url = endpoint(name, query);
    if (running?.url === url) return;
    running?.abort();
    const mine = running = Object.assign(new AbortController(), { url });
    try {
      const response = await fetch(url, { signal: mine.signal });
      if (!response.ok) throw new Error(await response.text());
      show(await response.json());
    } catch (error) {
      if (!mine.signal.aborted) fail(error.message);
    } finally {
      if (running === mine) running = undefined;
    }
  };
}

const chosen = () => new URLSearchParams(location.hash.slice(1)).get("node");

const loadNodes = loader("nodes", (found) => {
  offset = found.offset;
  $("found").value = found.total ? `${count(offset + 1)}–${count(offset + found.nodes.length)} of ${count(found.total)}` : "";
  $("previous").disabled = offset === 0;
  $("next").disabled = offset + pageSize >= found.total;
  fill("nodes", found.nodes.map(({ name, labels, online, hub, backlog, stuck, oldest }) => el("tr", name === chosen() ? "chosen" : "",
    el("td", "", Object.assign(el("a", "", name), { href: `#${new URLSearchParams({ node: name })}` })),
    stuck ? tag("stuck", "bad") : online ? tag("online", "good") : tag("offline", "faint"),
    text(hub), number(backlog), age(oldest), text(labels, "faint"),
  )), "No node matches.");
}, (reason) => fill("nodes", [], reason));

const loadQueue = loader("queue", (queue) => {
  $("why").textContent = queue.summary;
  fill("queue", (queue.entries ?? []).map((e) => el("tr", "",
    number(e.seq), text(e.kind), text(e.resource), age(e.acceptedTime), number(e.tries), text(e.reason, "prose"),
  )));
}, (reason) => {
  $("why").textContent = reason;
  fill("queue", []);
});

function refresh() {
  loadNodes({ q: $("query").value, only: $("only").value, offset, limit: pageSize });
  $("queue-node").value = chosen() ?? "";
  if (chosen()) loadQueue({ node: chosen() });
}

function showFleet() {
  const now = { hubs: [], rollouts: [], ...samples.at(-1) };
  $("totals").replaceChildren(...[
    ["Nodes", now.nodes], ["Online", now.online], ["Offline", now.nodes - now.online], ["Backlog", now.backlog], ["Stuck", now.stuck],
  ].map(([label, n]) => el("div", label === "Stuck" && n ? "bad" : "", el("dt", "", label), el("dd", "", count(n)))));

  $("rate-now").value = count(now.rate);
  draw($("rate"), samples, { blue: "rate" }, count);
  const timed = samples.findLast((s) => s.p50 !== undefined);
  $("latency-now").replaceChildren(...timed ? [el("span", "blue", `median ${millis(timed.p50)}`), " · ", el("span", "warn", `p99 ${millis(timed.p99)}`)] : []);
  draw($("latency"), samples, { warn: "p99", blue: "p50" }, millis);

  const held = now.hubs.reduce((sum, hub) => sum + hub.nodes, 0);
  fill("hubs", now.hubs.map((hub) => el("tr", "",
    text(hub.name), hub.draining ? tag("draining", "warn") : tag("serving", "good"),
    number(hub.nodes), bar(held, { blue: hub.nodes }), number(hub.rate),
  )), "No hub is running.");
  fill("rollouts", now.rollouts.map(({ name, status: s }) => el("tr", "",
    text(name), tag(s.phase ?? "Pending", { Complete: "good", Paused: "warn", Conflict: "bad" }[s.phase] ?? "blue"),
    bar(s.matched, { good: s.acked, blue: s.pending, faint: s.offline, bad: s.failed }),
    number(s.acked), number(s.pending), number(s.offline), number(s.failed),
  )), "There are no rollouts.");
}

function connect() {
  const events = new EventSource(endpoint("events"));
  let frame;
  events.onopen = () => samples = [];
  events.onmessage = ({ data }) => {
    const sample = JSON.parse(data);
    samples = [...samples.filter((s) => sample.time - s.time <= span), sample];
    cancelAnimationFrame(frame); // one drawing for the burst of history, and none in a hidden tab
    frame = requestAnimationFrame(() => {
      if (sample.error) showLink(sample.error, "bad"); else showLink("live", "good");
      showFleet();
      refresh();
    });
  };
  events.onerror = () => {
    cancelAnimationFrame(frame);
    showLink("reconnecting", "bad");
    events.close();
    setTimeout(connect, 1000);
  };
}

function turnTo(first) {
  offset = Math.max(0, first);
  refresh();
}

$("search").onsubmit = (event) => event.preventDefault();
$("search").oninput = () => turnTo(0);
$("previous").onclick = () => turnTo(offset - pageSize);
$("next").onclick = () => turnTo(offset + pageSize);
addEventListener("hashchange", refresh);
refresh();
connect();
