// Calls to the router's admin port.

const timeout = 8000;

// Relative to the page, so that a proxy may add a prefix, but without a user name
// and password from its address, which fetch refuses.
const base = location.origin + location.pathname;

// call throws an Error whose message is fit to show.
async function call(method, path) {
  let response, body;
  try {
    response = await fetch(new URL(path, base), { method, signal: AbortSignal.timeout(timeout) });
    body = await response.text();
  } catch {
    throw new Error("The router does not answer.");
  }
  if (response.ok) return body;
  let message;
  try {
    message = JSON.parse(body).error.message;
  } catch {
    // A proxy's error page.
  }
  throw new Error(message ?? `The answer had status ${response.status}.`);
}

export const readStatus = async () => JSON.parse(await call("GET", "status"));

export const drainWorker = (name) => call("POST", `workers/${encodeURIComponent(name)}/drain`);
