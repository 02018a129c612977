// The controls' actions. Each acts on one Session, and the page is rendered from the current one.

import { $, createElement } from "./dom.js";
import { renderActivity, renderError } from "./status.js";
import { renderResult } from "./results.js";
import * as server from "./server.js";
import { Session } from "./session.js";
import * as stage from "./stage.js";

let current = null; // the session that is shown
let pending = null; // a user's file that is opening; it replaces `current` only if it is readable
let rendered = {};

function render() {
  const { source, image, result, overlay } = current;
  const isNewSession = rendered.session !== current;
  if (isNewSession) renderSource(source);
  if (isNewSession || rendered.image !== image) renderObjects(current);
  if (isNewSession || rendered.result !== result) renderResult(result, chooseOption);
  rendered = { session: current, image, result };
  stage.showOverlay(overlay);
  renderError(current.error);
  renderActivity(pending?.openingActivity ?? current.activity);
  for (const control of document.querySelectorAll("[data-of-image]")) control.inert = Boolean(pending);
}

function renderSource({ name, example, preview }) {
  stage.showImage(example?.url ?? preview, example?.title ?? name);
  $("credit").textContent = example ? `Photograph: ${example.credit}.` : name;
  Object.assign($("save"), { hidden: !example, href: example?.url ?? "", download: name });
  for (const button of $("examples").children) button.ariaPressed = button.title === example?.title;
  $("suggestions").replaceChildren(
    ...(example?.phrases ?? []).map((phrase) => {
      const onclick = () => findPhrase(($("phrase").value = phrase));
      return createElement("button", { type: "button", onclick }, phrase);
    }),
  );
}

function renderObjects({ image }) {
  stage.setImageSize(image?.size);
  $("objects").replaceChildren(
    ...(image?.objects ?? []).map(({ index, box, label }) =>
      stage.createBoxButton(box, { title: label, onclick: () => describeTarget(index, box) }, stage.createThumbnail(box)),
    ),
  );
}

function replaceSession(session) {
  // A phrase that was answered on the previous image does not apply to this one.
  if ($("phrase").value === current?.lastFind?.phrase && !session.queuedPhrase) $("phrase").value = "";
  pending?.close();
  current?.close();
  [current, pending] = [session, null];
  render();
}

/** Show an image that is known to be readable at once, and open it meanwhile. */
function openSource(source) {
  replaceSession(new Session(source, $("mode").value, render));
  current.runQuery(() => {});
}

/** The current image stays, with its controls disabled, until `file` proves to be readable. */
async function openFile(file) {
  pending?.close();
  const session = (pending = new Session({ name: file.name, blob: file }, $("mode").value, render));
  current.update({ error: null });
  const error = await session.open().then(() => null, (reason) => reason);
  if (session.isClosed) return;
  pending = null;
  if (!error) replaceSession(session);
  if (session.queuedPhrase) findPhrase(session.queuedPhrase);
  if (error) current.showError({ ...error, message: `cannot open ${file.name}: ${error.message}` }, () => openFile(file));
}

function openFiles(files) {
  if (files.length > 1) current.showError({ message: "give one image at a time" });
  else if (files.length) openFile(files[0]);
}

function findPhrase(phrase, among) {
  const session = current;
  const masks = $("masks").checked;
  session.update({ result: null, overlay: null, lastFind: { phrase, among } });
  session.runQuery(async (request) => {
    const response = await request("Finding the phrase", "find", { phrase, among, masks });
    session.update({ result: { kind: "match", ...response } });
    const { indexes } = response.matches[0];
    if (!masks || response.choices.length || !indexes.length) return;
    session.update(await request("Computing masks", "masks", { indexes }));
  });
}

function chooseOption(index) {
  $("match").focus({ preventScroll: true }); // the focused button is about to be removed
  findPhrase(current.lastFind.phrase, [index]);
}

/** `target` is an object's index, or `box` itself. */
async function requestDescription(session, request, target, box) {
  session.update({ result: { kind: "selection", box }, overlay: null, lastFind: null });
  const response = await request("Describing the object", "describe", { target });
  session.update({ result: { kind: "description", ...response } });
}

function describeTarget(target, box = target) {
  const session = current;
  session.runQuery((request) => requestDescription(session, request, target, box));
}

/** Return the smallest numbered box of the current question that contains `point`, if any. */
function getChoiceAt([x, y]) {
  const computeArea = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
  return (current.result?.choices ?? [])
    .filter(({ box }) => box[0] <= x && x <= box[2] && box[1] <= y && y <= box[3])
    .sort((a, b) => computeArea(a) - computeArea(b))[0];
}

function handleClick(point) {
  const session = current;
  const choice = getChoiceAt(point);
  if (choice) return chooseOption(choice.index);
  session.runQuery(async (request) => {
    const { index, box } = await request("Selecting the object", "pick", { point });
    if (index === null) throw new Error("no object was found there; draw a box around it");
    await requestDescription(session, request, index, box);
  });
}

/** Return the box that a click at `point` would select, or null. */
async function previewClick(point) {
  const session = current;
  if (session.activity) return null; // the request would wait in the server's queue
  const { box } = getChoiceAt(point) ?? (await session.post("pick", { point }).catch(() => ({})));
  return session.isClosed ? null : box;
}

function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    // Closes the on-screen keyboard, which would cover the result.
    if (matchMedia("(pointer: coarse)").matches) document.activeElement.blur();
    action();
  };
}

function bindControls() {
  onSubmit($("find"), () => (pending ? (pending.queuedPhrase = $("phrase").value) : findPhrase($("phrase").value)));
  onSubmit($("box"), () => describeTarget([...$("box").querySelectorAll("input")].map((input) => input.valueAsNumber)));
  $("masks").onchange = () => {
    localStorage.setItem("masks", $("masks").checked);
    if (current.lastFind) findPhrase(current.lastFind.phrase, current.lastFind.among);
  };
  $("mode").onchange = () => {
    const { lastFind, source } = current;
    openSource(source);
    if (lastFind) findPhrase(($("phrase").value = lastFind.phrase));
  };
  stage.bindPointer({ onClick: handleClick, onDrag: describeTarget, onHover: previewClick });

  $("choose").onclick = () => $("file").click();
  $("file").onchange = ({ target }) => {
    openFiles([...target.files]);
    target.value = ""; // so that the same file can be chosen again
  };
  document.onpaste = (event) => openFiles(event.clipboardData.files);
  document.ondragover = document.ondragleave = document.ondrop = (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", event.type === "dragover");
    if (event.type === "drop") openFiles(event.dataTransfer.files);
  };
}

const openExample = (example) => openSource({ name: example.file, example });

const [examples, state] = await Promise.all([server.listExamples(), server.getState()]);
$("mode").value = state.mode;
$("masks").checked = localStorage.getItem("masks") !== "false";
$("examples").append(
  ...examples.map((example) =>
    createElement("button", { type: "button", title: example.title, onclick: () => openExample(example) },
      createElement("img", { src: example.url, alt: example.title }))),
);
openExample(examples[0]);
bindControls();
