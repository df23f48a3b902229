// Requests, and the token. It is kept only while a tab is open, since whoever listens on this port
// later has the same origin. Open tabs hand it to new ones.

const KEY = "pathprobe-token";
const tabs = new BroadcastChannel(KEY);

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export function token() {
  return sessionStorage.getItem(KEY);
}

/** @param {string} text */
export function setToken(text) {
  sessionStorage.setItem(KEY, text.trim());
}

/** @param {() => void} received is called if another tab has had the token */
export function shareToken(received) {
  tabs.onmessage = ({ data }) => {
    if (data === null && token()) tabs.postMessage(token());
    if (typeof data === "string" && !token()) {
      setToken(data);
      received();
    }
  };
  if (!token()) tabs.postMessage(null);
}

/**
 * @param {string} path
 * @param {URLSearchParams | Record<string, string>} query
 * @param {AbortSignal} [signal]
 */
async function ask(path, query, signal) {
  const headers = { Authorization: `Bearer ${(token() ?? "").replace(/[^!-~]/g, "")}` };
  const response = await fetch(`api/v1/${path}?${new URLSearchParams(query)}`, { headers, signal }).catch((error) => {
    throw signal?.aborted ? error : new Refusal(0, "pathprobe does not answer. Is it still running?");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(response.status, body.error ?? `The answer was HTTP ${response.status}.`);
}

/**
 * @template T
 * @param {string} path
 * @param {URLSearchParams | Record<string, string>} query
 * @param {AbortSignal} [signal]
 * @returns {Promise<T>}
 */
export async function get(path, query = {}, signal) {
  return (await ask(path, query, signal)).json();
}

/**
 * @param {string} id
 * @param {string} format
 */
export async function download(id, format) {
  const response = await ask(`pathways/${id}/export`, { format });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await response.blob());
  link.download = `pathway-${id}.${format}`;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
