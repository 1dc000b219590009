// Talking to the server. An answer stays in the browser until the server has recorded it.

const start = JSON.parse(byId("start-data").textContent);
const TOKEN = `noisyt:${start.audit}:token`;
const OUTBOX = `noisyt:${start.audit}:outbox:`; // with an entry an answer, so that tabs lose none
const TIMEOUT = 30_000;

// After a restart, the tab that opens with the new token passes it on to the older ones.
let token = start.token;
withStorage((storage) => storage.setItem(TOKEN, token));
window.addEventListener("storage", (event) => {
  if (event.key === TOKEN && event.newValue) useToken(event.newValue);
});

function useToken(newToken) {
  token = newToken;
  history.replaceState(null, "", addressOf("/"));
}

const addressOf = (path) => `${path}${path.includes("?") ? "&" : "?"}token=${token}`;

async function post(path, content) {
  const response = await fetch(addressOf(path), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(content),
    signal: AbortSignal.timeout(TIMEOUT),
  });
  if (response.ok) return response.json();
  throw Object.assign(new Error(await response.text()), { status: response.status });
}

function describeFailure(error) {
  if (error.status === 403) return "The review was started again. Open its new address in this browser.";
  return error.status ? error.message : "There is no connection to the review.";
}

class Outbox {
  constructor() {
    this.actions = new Map();
    this.canStore = true;
    withStorage((storage) => {
      const names = Object.keys(storage).filter((name) => name.startsWith(OUTBOX));
      for (const name of names.sort()) this.actions.set(name, JSON.parse(storage.getItem(name)));
    });
  }

  get size() {
    return this.actions.size;
  }

  add(action) {
    const name = OUTBOX + newId();
    this.actions.set(name, action);
    this.canStore = withStorage((storage) => storage.setItem(name, JSON.stringify(action))) !== undefined;
  }

  // In their order, and those too that are added meanwhile. Any failure but a refusal is thrown.
  async send(onRemark) {
    for (const [name, action] of this.actions) {
      try {
        const { remark } = await post("/answer", action);
        if (remark) onRemark(remark);
      } catch (error) {
        if (error.status !== 422) throw error;
        onRemark(`The answer was not saved. ${error.message}`, action);
      }
      this.actions.delete(name);
      withStorage((storage) => storage.removeItem(name));
    }
  }
}

useToken(token);
