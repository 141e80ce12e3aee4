// Joins, departures, changes of state and of limits, and resumed streams.

import { byId, fromTemplate, keyedList, setText, setTone } from "./dom.js";
import { clock, count, plural, stateTones } from "./format.js";

function describe(event) {
  switch (event.kind) {
    case "state":
      return { subject: event.worker, what: `is ${event.state}`, why: event.reason, tone: stateTones.get(event.state) };
    case "limit":
      return { subject: event.model, what: `now has a limit of ${count(event.max_model_len)}`, why: `set by ${event.worker ?? "--max-model-len"}`, tone: "warn" };
    case "resumed":
      return { subject: plural(event.streams, "stream"), what: "resumed", why: `after a cut on ${event.worker}`, tone: "saved" };
    default:
      return { subject: event.worker, what: event.kind, tone: event.kind === "joined" ? "busy" : "" };
  }
}

// Numbers start again with the router, so the time is part of the key.
const list = keyedList(byId("events").querySelector("ol"), (event) => `${event.number} ${event.time}`, () => {
  const node = fromTemplate("event");
  const [subject, what, why, time] = [".subject", ".what", ".why", "time"].map((selector) => node.querySelector(selector));
  const update = (event) => {
    const words = describe(event);
    setText(subject, words.subject ?? "");
    setText(what, words.what);
    setText(why, words.why ?? "");
    setText(time, clock(event.time));
    setTone(node, words.tone);
  };
  return { node, update };
});

export const showEvents = ({ events }) => list(events);
