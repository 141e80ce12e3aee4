// One request as a bar: queue, prefill, transfer and decode, for each of its calls.

import { create } from "./dom.js";
import { millis } from "./format.js";
import { outcomeInWords } from "./roles.js";

const isSplit = ({ prefill }) => (prefill?.start_ms ?? null) !== null;

export const workersOf = (call) => (isSplit(call) ? `${call.prefill.worker} › ${call.worker}` : call.worker);

// phasesOf returns [phase, from, to] for a call. Where the engine does not say when
// it scheduled the call, its queue counts as prefill.
function phasesOf(call) {
  if (!isSplit(call)) return ownPhases(call);
  const { prefill } = call;
  // The legs are timed on two machines, and are put in order here.
  const within = (ms) => Math.max(call.start_ms, Math.min(ms, call.first_token_ms ?? call.end_ms));
  const [scheduled, computed] = [within(prefill.scheduled_ms ?? call.start_ms), within(prefill.end_ms)];
  const phases = [...(prefill.scheduled_ms === null ? [] : [["queue", call.start_ms, scheduled]]), ["prefill", scheduled, computed]];
  if (prefill.outcome !== "done") {
    return [...phases, ...ownPhases({ ...call, start_ms: computed, scheduled_ms: call.scheduled_ms === null ? null : Math.max(computed, call.scheduled_ms) })];
  }
  if (call.first_token_ms === null) return [...phases, ["untimed", computed, call.end_ms]];
  const received = prefill.transfer_ms === null ? call.first_token_ms : within(computed + prefill.transfer_ms);
  const queue = received < call.first_token_ms ? [["queue", received, call.first_token_ms]] : [];
  return [...phases, ["transfer", computed, received], ...queue, ["decode", call.first_token_ms, call.end_ms]];
}

function ownPhases({ start_ms: start, scheduled_ms: scheduled, first_token_ms: first, end_ms: end }) {
  if (first === null) return [["untimed", start, end]];
  const queue = scheduled === null ? [] : [["queue", start, scheduled]];
  return [...queue, ["prefill", scheduled ?? start, first], ["decode", first, end]];
}

export function describeCall(call) {
  const phases = phasesOf(call).map(([phase, from, to]) => `${phase === "queue" ? "engine queue" : phase} ${millis(to - from)}`);
  const partner = call.prefill ? `, with ${call.prefill.worker} to prefill (${outcomeInWords(call.prefill.outcome)})` : "";
  return `sent to ${call.worker} at ${millis(call.start_ms)}${partner}: ${phases.join(", ")}${call.finished ? "" : ", not finished"}`;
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
