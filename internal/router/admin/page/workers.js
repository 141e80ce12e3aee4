// The table of workers, with its filter and order.

import { byId, create, fromTemplate, isInUse, keyedList, setClipped, setText, setTone } from "./dom.js";
import { askToDrain } from "./drain.js";
import { count, dash, percent, plural, some, stateTones, versionLabel } from "./format.js";
import { showGaps } from "./gaps.js";

const highKVUsage = 0.9;

const section = byId("workers");
const body = section.querySelector("tbody");
const filter = byId("filter");
const states = [...stateTones.keys()];
const byText = new Intl.Collator("en", { numeric: true }).compare;

const sortKeys = {
  name: (w) => w.name,
  state: (w) => states.indexOf(w.state),
  engine: (w) => (w.engine ? `${w.engine} ${w.engine_version}` : null),
  limit: (w) => w.max_model_len,
  load: (w) => w.sequences,
  kv: (w) => w.kv_cache_usage,
  cache: (w) => w.cache_hit_rate,
  drafts: (w) => w.draft_acceptance_rate,
  served: (w) => w.served,
};
const ascendingAtFirst = new Set(["name", "state", "engine", "limit"]);

let status = { workers: [], models: [] };
let order = { column: "state", ascending: true };
let mostLoad = 1;
let gapNumbers = new Map();

// compare puts the unknown last in either direction.
function compare(a, b) {
  const [x, y] = [a, b].map(sortKeys[order.column]);
  if (x === null || y === null) return (x === null) - (y === null) || byText(a.name, b.name);
  return (typeof x === "string" ? byText(x, y) : x - y) * (order.ascending ? 1 : -1) || byText(a.name, b.name);
}

function matches(worker, words) {
  const text = [worker.name, worker.state, worker.role, worker.engine, worker.engine_version, worker.link_address, worker.weights_version, ...worker.models].join(" ").toLowerCase();
  return words.every((word) => text.includes(word));
}

// Among equals, the worker that sets a limit is nothing to look into.
const holdsOthersBack = ({ name }) =>
  status.models.some((model) => model.limited_by === name && status.workers.some((w) => w.max_model_len > model.max_model_len && w.models.includes(model.id)));

function setMeter(meter, share, text = percent(share)) {
  setText(meter.querySelector(".value"), text);
  meter.classList.toggle("unknown", share === null);
  meter.lastElementChild.style.setProperty("--share", `${Math.round(share * 100)}%`);
}

function setSlots(node, use) {
  setText(node, use ? `${count(use.resident.length)} of ${plural(use.slots, "slot")}${use.waiting.length ? `, ${count(use.waiting.length)} waiting` : ""}` : "");
  node.title = use ? `Adapters in a slot: ${use.resident.join(", ") || "none"}. Waiting for one: ${some(use.waiting) || "none"}.` : "";
}

// The old and the new life of a worker may be listed together, under one name.
const rows = keyedList(body, (w) => `${w.link_address} ${w.name}`, ({ name }) => {
  const node = fromTemplate("worker");
  const [models, weights, state, role, reason, gaps, engine, version, slots, limit, sets, load, waiting, kv, cache, drafts, served] = [
    "model-ids", "weights", "state", "role", "reason", "gaps", "engine", "version", "slots", "limit", "sets", "load", "waiting", "kv", "cache", "drafts", "served",
  ].map((part) => node.querySelector(`.${part}`));
  const button = node.querySelector("button");
  setClipped(node.querySelector(".name"), name);
  button.ariaLabel = `Drain ${name}`;
  button.addEventListener("click", () => button.ariaDisabled === "true" || askToDrain(name, status));

  const update = (w) => {
    setClipped(models, some(w.models));
    setText(weights, versionLabel(status, w.weights_version));
    weights.title = w.weights_version ?? "";
    setSlots(slots, status.adapters.length > 0 ? w.adapter_slots : null);
    setText(state, w.state);
    setTone(state, (w.resting || w.pause) && w.state === "ready" ? "warn" : stateTones.get(w.state));
    setText(role, w.role ?? "");
    role.hidden = !w.role;
    role.title = w.transfer_kind ?? "";
    setClipped(reason, w.reason ?? w.pause ?? (w.resting ? "resting: its last calls failed" : ""));
    setClipped(gaps, gapNumbers.has(w.name) && !reason.textContent ? `resume gaps: ${gapNumbers.get(w.name).join(", ")}` : "");
    setClipped(engine, w.engine ?? dash);
    setClipped(version, w.engine_version ?? "");
    setText(limit, count(w.max_model_len));
    setText(sets, holdsOthersBack(w) ? "sets the limit" : "");
    setMeter(load, w.sequences / mostLoad, count(w.sequences));
    setText(waiting, w.engine_waiting ? `${count(w.engine_waiting)} waiting` : "");
    setMeter(kv, w.kv_cache_usage);
    kv.classList.toggle("high", w.kv_cache_usage >= highKVUsage);
    setMeter(cache, w.cache_hit_rate);
    setMeter(drafts, w.draft_acceptance_rate);
    setText(served, count(w.served));
    button.ariaDisabled = w.state === "draining"; // disabled would drop its focus
  };
  return { node, update };
});

const stateCounts = keyedList(byId("states"), ([state]) => state, () => {
  const node = create("span", "pill");
  const update = ([state, workers]) => {
    setText(node, `${count(workers.length)} ${state}`);
    setTone(node, stateTones.get(state));
  };
  return { node, update };
});

function draw(keepOrder) {
  const { workers } = status;
  const words = filter.value.toLowerCase().split(/\s+/);
  const shown = workers.filter((worker) => matches(worker, words)).sort(compare);
  mostLoad = Math.max(8, ...workers.map((worker) => worker.sequences));
  section.hidden = workers.length === 0;
  byId("no-match").hidden = shown.length > 0;
  setText(byId("shown"), shown.length < workers.length ? `${count(shown.length)} of ${count(workers.length)} shown` : "");
  stateCounts([...Map.groupBy(workers, (worker) => worker.state)].sort(([a], [b]) => states.indexOf(b) - states.indexOf(a)));
  rows(shown, keepOrder);
  for (const button of section.querySelectorAll("[data-sort]")) {
    button.parentNode.ariaSort = button.dataset.sort !== order.column ? null : order.ascending ? "ascending" : "descending";
  }
}

filter.addEventListener("input", () => draw(false));
section.querySelector("thead").addEventListener("click", ({ target }) => {
  const column = target.dataset.sort;
  if (!column) return;
  order = { column, ascending: column === order.column ? !order.ascending : ascendingAtFirst.has(column) };
  draw(false);
});

export function showWorkers(latest) {
  status = latest;
  gapNumbers = showGaps(status.resume_gaps);
  // A row must not move from under a pointer that is about to drain it, or from
  // under someone who is reading down the list.
  draw(isInUse(body) || body.contains(document.activeElement) || byId("drain").open || section.querySelector(".scroll").scrollTop > 0);
}
