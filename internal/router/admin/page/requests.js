// The list of finished requests. It stands still while someone is using it.

import { byId, create, fromTemplate, isInUse, keyedList, setClipped, setText, setTone } from "./dom.js";
import { clock, count, dash, millis, versionLabel } from "./format.js";
import { describeCall, drawTimeline, workersOf } from "./timeline.js";

const tones = new Map([["served", "good"], ["resumed", "saved"], ["retried", "saved"], ["refused", "warn"], ["failed", "bad"]]);

const scroll = byId("requests").querySelector(".scroll");
const parent = scroll.querySelector("ol");
const onlyTroubled = byId("troubled");
let requests = [];
let longest = 0; // the duration that fills a track

function verdictOf(request) {
  if (request.resumed) return "resumed";
  return request.outcome === "served" && request.attempts > 1 ? "retried" : request.outcome;
}

const isTroubled = (request) => request.attempts > 1 || request.outcome === "refused" || request.outcome === "failed";

function factsOf(request) {
  return [
    ["Id", request.id],
    ["Arrived", clock(request.arrival_time)],
    ["Route", request.route],
    ["Model", request.model ?? dash],
    ...(request.label ? [["Version", request.weights_version]] : []),
    ...(request.key_name ? [["Key", request.key_name]] : []),
    ["Status", [request.status, request.reason].join(" ")],
    ["Tokens", `${count(request.prompt_tokens)} of prompt, ${count(request.completion_tokens)} of output`],
    ["First token", millis(request.first_token_ms)],
    ...request.calls.map((call, i) => [`Call ${i + 1}`, describeCall(call)]),
    ...(request.calls_omitted ? [["Further calls", count(request.calls_omitted)]] : []),
  ];
}

// Numbers start again with the router, so the time is part of the key.
const list = keyedList(parent, (request) => `${request.number} ${request.arrival_time}`, (request) => {
  const node = fromTemplate("request");
  const part = (name) => node.querySelector(`.${name}`);
  const timeline = part("timeline");
  const workers = [...new Set(request.calls.map(workersOf))];
  setText(part("when"), clock(request.arrival_time + request.duration_ms / 1000));
  setText(part("pill"), verdictOf(request));
  setTone(part("pill"), tones.get(verdictOf(request)));
  setClipped(part("who"), workers.join(request.calls.length > request.attempts ? ", " : " → ") || dash);
  setClipped(part("whose"), [request.key_name, request.label].filter(Boolean).join(" · "));
  setText(part("tokens"), request.prompt_tokens === null ? dash : `${count(request.prompt_tokens)} + ${count(request.completion_tokens)}`);
  setText(part("took"), millis(request.duration_ms));
  drawTimeline(timeline, request);
  node.querySelector("dl").append(...factsOf(request).flatMap(([name, value]) => [create("dt", "", name), create("dd", "", value)]));
  return { node, update: () => (timeline.style.width = `${(100 * request.duration_ms) / (longest || 1)}%`) };
});

function draw() {
  const shown = onlyTroubled.checked ? requests.filter(isTroubled) : requests;
  longest = Math.max(0, ...shown.map((request) => request.duration_ms));
  list(shown);
}

onlyTroubled.addEventListener("change", draw);

export function showRequests(status) {
  requests = status.requests.map((request) => ({ ...request, label: versionLabel(status, request.weights_version) }));
  const held = isInUse(parent) || scroll.scrollTop > 0 || parent.querySelector("[open]") !== null;
  byId("transfer-legend").hidden = status.roles.length === 0;
  byId("held").hidden = !held;
  if (!held) draw();
}
