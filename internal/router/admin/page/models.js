// Each model's limit, and who sets it.

import { byId, fromTemplate, keyedList, setText, setTone } from "./dom.js";
import { count, plural } from "./format.js";

const list = keyedList(byId("models").querySelector("ul"), (model) => model.id, () => {
  const node = fromTemplate("model");
  const part = (name) => node.querySelector(`.${name}`);
  const update = (model) => {
    const ready = model.workers === 0 ? "no worker left" : `${count(model.ready_workers)} of ${plural(model.workers, "worker")} ready`;
    setText(part("id"), model.id);
    setText(part("ready"), model.parent ? `adapter of ${model.parent}, ${ready}` : ready);
    setTone(part("ready"), model.ready_workers === 0 ? "bad" : "");
    setText(part("limit"), count(model.max_model_len));
    setText(part("by"), model.limited_by ?? "--max-model-len");
  };
  return { node, update };
});

export function showModels({ models }) {
  byId("models").hidden = models.length === 0;
  list(models);
}
