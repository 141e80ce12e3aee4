// The kinds of cut stream that some workers cannot resume, as numbered notes.

import { byId, create, keyedList, setText } from "./dom.js";
import { plural } from "./format.js";

const notes = keyedList(byId("gaps"), ({ streams, remedy }) => `${streams} ${remedy}`, () => {
  const node = create("li");
  const update = ({ workers, streams, remedy }) => setText(node, `${plural(workers.length, "worker")} cannot resume ${streams}. ${remedy ?? ""}`.trim());
  return { node, update };
});

// showGaps returns the numbers of each worker's notes, by its name.
export function showGaps(gaps) {
  byId("gaps").hidden = gaps.length === 0;
  notes(gaps);
  const numbers = new Map();
  gaps.forEach(({ workers }, i) => workers.forEach((name) => numbers.set(name, [...(numbers.get(name) ?? []), i + 1])));
  return numbers;
}
