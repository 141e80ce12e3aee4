// The question before a worker is drained.

import { byId, setText } from "./dom.js";
import { drainWorker } from "./router.js";

const dialog = byId("drain");
const confirm = byId("drain-confirm");
let question = null; // the one that is open

export function askToDrain(name, { workers }) {
  const ready = workers.filter((worker) => worker.state === "ready");
  const modelsOf = (named) => ready.filter((worker) => (worker.name === name) === named).flatMap((worker) => worker.models);
  const others = new Set(modelsOf(false));
  const orphans = [...new Set(modelsOf(true))].filter((model) => !others.has(model));

  question = { name };
  setText(byId("drain-name"), name);
  setText(byId("drain-last"), orphans.length > 0 ? `No other worker is ready to serve ${orphans.join(", ")}.` : "");
  setText(byId("drain-error"), "");
  confirm.ariaDisabled = false;
  dialog.showModal();
}

byId("drain-cancel").addEventListener("click", () => dialog.close());

confirm.addEventListener("click", async () => {
  if (confirm.ariaDisabled === "true") return;
  confirm.ariaDisabled = true;
  const asked = question;
  const failure = await drainWorker(asked.name).then(() => null, (error) => error.message);
  if (asked !== question) return;
  confirm.ariaDisabled = false;
  if (failure === null) dialog.close();
  else setText(byId("drain-error"), failure);
});
