// The progress indicator and the error message.

import { $ } from "./dom.js";
import * as server from "./server.js";

const POLL_INTERVAL_MS = 500;
let activity = null;
let serverState = {}; // {loading, download}, polled while an activity is in progress
let renderedError = null;

export function renderActivity(latest) {
  activity = latest;
  $("progress").hidden = !activity;
  if (!activity) return void (serverState = {});
  const { loading, download } = serverState;
  const text = download ? `Downloading ${download.name}` : loading ? "Loading the model" : activity.text;
  const seconds = Math.floor((Date.now() - activity.startTime) / 1000);
  const elapsed = seconds > 1 ? `${seconds} s` : "";
  // An unchanged text is not assigned, or a screen reader would repeat it.
  if ($("activity").textContent !== text) $("activity").textContent = text;
  $("amount").textContent = download ? `${Math.round(download.bytes / 1e6)} MB` : elapsed;
}

async function pollServer() {
  if (activity) {
    serverState = await server.getState().catch(() => ({})); // the activity reports the failure
    renderActivity(activity);
  }
  setTimeout(pollServer, POLL_INTERVAL_MS);
}
pollServer();

export function renderError(error) {
  if (error === renderedError) return;
  renderedError = error;
  const message = error?.message;
  $("error").textContent = message ? `${message[0].toUpperCase()}${message.slice(1)}.` : "";
  Object.assign($("retry"), { hidden: !error?.retry, onclick: error?.retry ?? null });
  if (error) $("error").scrollIntoView({ block: "nearest" });
}
