// The state of one opened image. Its requests, result and error end when it is closed.

import * as server from "./server.js";

const GONE = 410;
const RETRYABLE_STATUSES = [0, 502, 503]; // no response, failed download, full queue

export class Session {
  image = null; // the server's {key, size, preview, objects}, once the image is open
  result = null; // {kind: "selection" | "match" | "description", ...}
  overlay = null; // the data URL of the result's masks
  error = null; // {message, retry}
  activity = null; // {text, startTime} of the query in progress
  lastFind = null; // {phrase, among}, while `result` is that of a phrase
  #lifetime = new AbortController();
  #query = new AbortController();
  #opened = null;

  /** `source` is {name, blob}, or {name, example}. `onChange` is called after each update. */
  constructor(source, mode, onChange) {
    Object.assign(this, { source, mode, onChange, startTime: Date.now() });
  }

  get isClosed() {
    return this.#lifetime.signal.aborted;
  }

  close() {
    this.#lifetime.abort();
  }

  update(changes) {
    if (this.isClosed) return;
    Object.assign(this, changes);
    this.onChange();
  }

  showError({ message, status }, retry) {
    this.update({ error: { message, retry: RETRYABLE_STATUSES.includes(status) ? retry : null } });
  }

  /** Upload the image. Concurrent calls share one upload, and a call after a failure repeats it. */
  open() {
    this.#opened ??= this.#upload().catch((error) => {
      this.#opened = null;
      throw error;
    });
    return this.#opened;
  }

  /** Run `task(request)` once the image is open, cancelling the previous query. */
  async runQuery(task) {
    this.#query.abort();
    this.#query = new AbortController();
    const signal = AbortSignal.any([this.#lifetime.signal, this.#query.signal]);
    const request = (text, route, fields) => {
      this.update({ activity: { text, startTime: Date.now() } });
      return this.post(route, fields, signal);
    };
    this.update({ error: null, activity: this.image ? null : this.openingActivity });
    try {
      await this.open();
      signal.throwIfAborted();
      await task(request);
    } catch (error) {
      if (!signal.aborted) this.showError(error, () => this.runQuery(task));
    }
    if (!signal.aborted) this.update({ activity: null });
  }

  get openingActivity() {
    return { text: "Opening the image", startTime: this.startTime };
  }

  /** The server caches few images, so one that it has evicted is uploaded again. */
  async post(route, fields, signal = this.#lifetime.signal) {
    const send = () => server.postQuery(route, { key: this.image.key, ...fields }, signal);
    const response = await send().catch(async (error) => {
      if (error.status !== GONE) throw error;
      const { blob, name } = this.source;
      this.image.key = (await server.uploadImage(blob, name, this.mode, signal)).key;
      return send();
    });
    signal.throwIfAborted();
    return response;
  }

  async #upload() {
    const { signal } = this.#lifetime;
    const { name, example } = this.source;
    const blob = this.source.blob ?? (await server.fetchBlob(example.url, signal));
    const image = await server.uploadImage(blob, name, this.mode, signal);
    // A copy in memory, as the file may be moved later. The server has checked its size by now.
    this.source = { ...this.source, blob: new Blob([await blob.arrayBuffer()]), preview: image.preview };
    this.update({ image });
  }
}
