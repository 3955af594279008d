// The card of an approval or a question. A card belongs to one request, and its answer carries that request's token.

import { act } from "./api.js";
import { button, form, h, messageOf } from "./dom.js";
import { code, command, diff, inline, tidy } from "./text.js";

/** A new card is disabled for this long, so that a tap meant for the previous card does not answer it. */
const ARMING_MS = 700;

const ANSWERED = { allow: "You said yes.", always: "You said yes, for good.", deny: "You said no.", words: "You answered." };

/** @typedef {(answer: "allow" | "always" | "deny" | "words", text?: string) => Promise<void>} Answer */

/**
 * @param {string} session
 * @param {Ask} ask
 * @param {boolean} canAnswer
 * @param {(words: string) => void} onAnswered is told what the answer was, once the session has taken it
 */
export function askCard(session, ask, canAnswer, onAnswered) {
  const controls = h("fieldset", { class: "acts", disabled: true });
  /** @type {Answer} */
  const answer = async (choice, text) => {
    await act(session, "answer", { token: ask.token, answer: choice, text });
    onAnswered(ANSWERED[choice]);
  };
  const { title, body, answers } = "approval" in ask ? approval(ask.approval, answer) : question(ask.question, answer);
  controls.append(answers);
  if (canAnswer) setTimeout(() => (controls.disabled = false), ARMING_MS);
  // The buttons come last and are not sticky, so the user must scroll through the whole request to reach them.
  return h(
    "section",
    { class: `ask ${"approval" in ask ? ask.approval.kind : "question"}-request`, "aria-label": title },
    h("h2", { tabindex: "-1" }, title),
    ...body,
    (canAnswer || "question" in ask) && controls,
    !canAnswer && h("p", { class: "how" }, "This device can only view."),
  );
}

/**
 * @param {Approval} request
 * @param {Answer} answer
 */
function approval(request, answer) {
  const { kind, tool, suggestion, forbidden } = request;
  const isPlan = tool === "ExitPlanMode";
  const titles = {
    call: isPlan ? "A plan needs approval" : `${tool} needs approval`,
    grant: `${tool} asks for more than its sandbox gives`,
    unsandboxed: `${tool} asks to run with no sandbox`,
    change: `${tool} changed protected files`,
  };
  const yes = { call: isPlan ? "Accept" : "Allow", grant: "Allow", unsandboxed: "Allow with no sandbox", change: "Apply" };
  /** @type {(label: string, ...values: (Node | string)[]) => Node[]} */
  const fact = (label, ...values) => (values.length ? [h("dt", {}, label), ...values.map((it) => h("dd", {}, it))] : []);
  const facts = h(
    "dl",
    {},
    ...fact("Wants", ...request.wants.map((it) => h("strong", {}, it))),
    ...fact("Why", inline(tidy(request.reason))),
    ...fact("Rule", ...(request.rule ? [h("code", {}, tidy(request.rule))] : [])),
    ...fact("Sandbox", h("strong", {}, request.sandbox), ...request.allows.map((it) => h("span", { class: "allows" }, inline(it)))),
    ...fact("“Always” saves", ...(suggestion ? [h("code", {}, suggestion)] : [])),
  );
  const reason = h("input", { type: "text", placeholder: "Reason, if you deny it (optional)", "aria-label": "Reason for denying" });
  const answers = form(
    "answers",
    () => answer("deny", reason.value),
    reason,
    forbidden && h("p", { class: "how" }, inline(messageOf(forbidden))),
    h(
      "div",
      { class: "buttons" },
      h("button", { type: "submit" }, "Deny"),
      !forbidden && suggestion && button({}, () => answer("always"), "Always"),
      !forbidden && button({ class: kind === "unsandboxed" ? "danger" : "primary" }, () => answer("allow"), yes[kind]),
    ),
  );
  const says = request.says && h("p", { class: "says" }, "The model says: ", h("bdi", {}, h("q", {}, request.says)));
  return { title: titles[kind], body: [says, command(request.action), request.preview && diff(request.preview), facts], answers };
}

/**
 * @param {Question} question
 * @param {Answer} answer
 */
function question({ header, text, multiple, options }, answer) {
  const other = h("input", { type: "text", placeholder: "Or your own answer", "aria-label": "Your own answer" });
  const choices = options.map(({ label, description, preview }) => {
    const input = h("input", { type: multiple ? "checkbox" : "radio", name: "choice", value: label });
    const words = h("span", {}, h("strong", {}, label), description && h("span", {}, description));
    return { input, element: h("label", { class: "choice" }, input, words, preview && code(preview)) };
  });
  if (!multiple) {
    other.addEventListener("input", () => choices.forEach(({ input }) => (input.checked = false)));
    for (const { input } of choices) input.addEventListener("change", () => (other.value = ""));
  }
  const send = () => {
    const chosen = [...choices.filter(({ input }) => input.checked).map(({ input }) => input.value), other.value.trim()];
    if (!chosen.some(Boolean)) throw new Error("choose an option, or type an answer");
    return answer("words", chosen.filter(Boolean).join(", "));
  };
  const answers = form(
    "answers",
    send,
    h("div", { class: "choices", role: multiple ? "group" : "radiogroup", "aria-label": text }, ...choices.map((it) => it.element)),
    other,
    h("div", { class: "buttons" }, button({}, () => answer("deny"), "Skip"), h("button", { type: "submit", class: "primary" }, "Answer")),
  );
  return { title: `Question: ${header}`, body: [h("p", { class: "asked" }, text)], answers };
}
