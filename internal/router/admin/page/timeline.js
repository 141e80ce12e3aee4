// One request as a bar: queue, prefill and decode, for each of its calls.

import { create } from "./dom.js";
import { millis } from "./format.js";

// phasesOf returns [phase, from, to] for a call. Where the engine does not say when
// it scheduled the call, its queue counts as prefill.
function phasesOf({ start_ms: start, scheduled_ms: scheduled, first_token_ms: first, end_ms: end }) {
  if (first === null) return [["untimed", start, end]];
  const queue = scheduled === null ? [] : [["queue", start, scheduled]];
  return [...queue, ["prefill", scheduled ?? start, first], ["decode", first, end]];
}

export function describeCall(call) {
  const phases = phasesOf(call).map(([phase, from, to]) => `${phase === "queue" ? "engine queue" : phase} ${millis(to - from)}`);
  return `sent to ${call.worker} at ${millis(call.start_ms)}: ${phases.join(", ")}${call.finished ? "" : ", not finished"}`;
}

// lanesOf puts calls that ran at the same time, the parts of a split request, one above another.
function lanesOf(calls) {
  const lanes = [];
  for (const call of calls) {
    const lane = lanes.find((lane) => !lane.at(-1).finished && lane.at(-1).end_ms <= call.start_ms);
    if (lane) lane.push(call);
    else lanes.push([call]);
  }
  return lanes.length > 0 ? lanes : [[]];
}

// drawTimeline fills a node whose width stands for the request's duration.
export function drawTimeline(node, request) {
  const lanes = lanesOf(request.calls);
  const share = (ms) => `${(100 * ms) / (request.duration_ms || 1)}%`;
  lanes.forEach((calls, lane) => {
    const add = (className, from, to) => {
      const { style } = node.appendChild(create("i", className));
      Object.assign(style, { left: share(from), top: `${(100 * lane) / lanes.length}%`, height: `${(lanes.length > 1 ? 80 : 100) / lanes.length}%` });
      if (to !== undefined) style.width = share(to - from);
    };
    let reached = 0;
    for (const call of calls) {
      add("queue", reached, call.start_ms);
      for (const phase of phasesOf(call)) add(...phase);
      if (!call.finished) add("cut", call.end_ms);
      reached = call.end_ms;
    }
    if (!calls.at(-1)?.finished) add("untimed", reached, request.duration_ms);
  });
  node.ariaLabel = request.calls.map(describeCall).join("; ") || "no call came to an end";
}
