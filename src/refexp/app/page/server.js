// Requests to the playground's server.

const STOPPED = "the playground has stopped; see its terminal, and run refexp app again";
const UNSENT = "the request did not reach the playground; choose the image again";

/** Return the response, or throw an Error whose `status` is the HTTP status (0 if there is none). */
async function sendRequest(path, options = {}) {
  let response;
  try {
    response = await fetch(path, options);
  } catch {
    options.signal?.throwIfAborted();
    // An unreadable file fails in the same way as a stopped server.
    const message = await fetch("/api/state").then(() => UNSENT, () => STOPPED);
    throw Object.assign(new Error(message), { status: 0 });
  }
  if (response.ok) return response;
  throw Object.assign(new Error((await response.json()).error), { status: response.status });
}

const fetchJson = async (path, options) => (await sendRequest(path, options)).json();

export const getState = () => fetchJson("/api/state");

export async function listExamples() {
  const examples = await fetchJson("/page/examples/index.json");
  return examples.map((example) => ({ ...example, url: `/page/examples/${example.file}` }));
}

export const fetchBlob = async (url, signal) => (await sendRequest(url, { signal })).blob();

export const uploadImage = (body, name, mode, signal) =>
  fetchJson(`/api/images?${new URLSearchParams({ name, mode })}`, { method: "POST", body, signal });

export const postQuery = (route, fields, signal) =>
  fetchJson(`/api/${route}`, { method: "POST", body: JSON.stringify(fields), signal });
