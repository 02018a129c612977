// Renders a session's result, in the panel and over the image.

import { $, createElement } from "./dom.js";
import * as stage from "./stage.js";

const STYLE_NAMES = { short: "Short", appearance: "Appearance", full: "Full" };
const AMBIGUITY_REASONS = {
  multiple_candidates: "More than one object fits the phrase.",
  low_confidence: "The model is not sure that this is right.",
  unparsed_words: "Part of the phrase was not understood.",
};
const REVIEW_REASONS = {
  other_object: "Typed back, this phrase does not pick out this object.",
  unverified: "The model is not sure that these words fit this object and no other.",
};
let snippets = null;

export function renderResult(result, onChoose) {
  $("match").replaceChildren();
  $("descriptions").replaceChildren();
  renderSnippets(result?.code);
  if (result?.kind === "match") renderMatch(result, onChoose);
  else if (result?.kind === "description") renderDescriptions(result);
  else stage.drawBoxes(result ? [{ box: result.box, kind: "target" }] : []);
  document.querySelector(".answer")?.scrollIntoView({ block: "nearest" });
}

function renderMatch({ matches: [match], choices }, onChoose) {
  const question = match.question?.text;
  const facts = [
    [match.boxes.length > 1 ? "Boxes" : "Box", match.boxes],
    ["Landmark", match.context ? [match.context] : []],
  ].filter(([, boxes]) => boxes.length);
  const options = choices.map(({ index, box, text }, i) =>
    stage.createBoxButton(box, { className: "option", onclick: () => onChoose(index) },
      createElement("b", {}, `${i + 1}`), text ?? `box ${i + 1}`));
  $("match").replaceChildren(
    createElement("div", { className: "answer" },
      createVerdict(match.confidence, createBadge(match.status, match.status), summarizeMatch(match, choices)),
      !question && createReason(AMBIGUITY_REASONS[match.ambiguity_reason]),
      match.unparsed_words.length && markUnparsedWords(match),
      question && createElement("p", { className: "question" }, question),
      ...options,
      !question && facts.length && createFactList(facts),
    ),
  );
  const getLabel = (i) => (match.boxes.length > 1 ? `${i + 1}` : match.phrase);
  stage.drawBoxes([
    ...(match.context ? [{ box: match.context, kind: "landmark", label: "landmark" }] : []),
    ...(question
      ? choices.map(({ box }, i) => ({ box, kind: "choice", label: `${i + 1}` }))
      : match.boxes.map((box, i) => ({ box, kind: "target", label: getLabel(i) }))),
  ]);
}

function renderDescriptions({ styles }) {
  const rows = Object.entries(styles).map(([style, { text, confidence, review_reason }]) =>
    createElement("div", { className: "style" },
      createVerdict(confidence, STYLE_NAMES[style], review_reason && createBadge("ambiguous", "needs review")),
      createElement("b", { dir: "auto" }, text),
      createReason(REVIEW_REASONS[review_reason])));
  $("descriptions").replaceChildren(createElement("div", { className: "answer" }, ...rows));
  stage.drawBoxes([{ box: styles.short.box, kind: "target", label: styles.short.text }]);
}

function summarizeMatch({ status, boxes }, choices) {
  if (status === "absent") return "Nothing fits";
  if (choices.length) return `${choices.length} could fit`;
  if (status === "ambiguous") return "Best guess";
  return boxes.length > 1 ? `${boxes.length} objects` : "One object";
}

function markUnparsedWords({ phrase, unparsed_words }) {
  // Words are split and normalized as in refexp/text.py.
  const word = /([\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]|[[\p{L}\p{N}\p{M}'’]--[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]]+)/v;
  const normalize = (text) => text.normalize("NFKC").toLowerCase().replace(/['’]/g, "");
  const unparsed = new Set(unparsed_words.map(normalize));
  const parts = phrase.split(word).map((part) => (unparsed.has(normalize(part)) ? createElement("mark", {}, part) : part));
  return createElement("p", { className: "unparsed" }, "Marked words had no effect: ", createElement("bdi", {}, ...parts));
}

const createBadge = (kind, text) => createElement("span", { className: `badge ${kind}` }, text);

const createReason = (text) => text && createElement("p", { className: "reason" }, text);

const createVerdict = (confidence, ...children) =>
  createElement("div", { className: "verdict" }, ...children,
    createElement("span", { className: "confidence" }, `confidence ${Math.round(confidence * 100)}%`));

const formatBoxes = (boxes) => boxes.map((box) => `[${box.map(Math.round).join(",\u00a0")}]`).join(" ");

const createFactList = (facts) =>
  createElement("dl", {}, ...facts.flatMap(([name, boxes]) => [
    createElement("dt", {}, name),
    createElement("dd", {}, createElement("code", {}, formatBoxes(boxes))),
  ]));

function renderSnippets(latest) {
  snippets = latest;
  const language = $("languages").querySelector(":checked").value;
  $("call").hidden = !snippets;
  $("code").textContent = snippets?.[language] ?? "";
  $("serve").hidden = language !== "curl";
  $("serve").lastElementChild.textContent = snippets?.serve ?? "";
  $("copy").textContent = "Copy";
}

$("languages").onchange = () => renderSnippets(snippets);
$("copy").onclick = () =>
  navigator.clipboard.writeText($("code").textContent).then(
    () => ($("copy").textContent = "Copied"),
    () => {
      getSelection().selectAllChildren($("code"));
      $("copy").textContent = "Press Ctrl-C";
    },
  );
