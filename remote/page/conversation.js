// A session's history: what was said, and each call with its verdict, refusals and changes.

import { request } from "./api.js";
import { showChanges } from "./changes.js";
import { button, count, fill, h, icon } from "./dom.js";
import { code, prose, tidy } from "./text.js";

const HOLDING = { applied: "Held, then applied", dropped: "Held, then dropped", waiting: "Held, and waiting" };

export class Conversation {
  /** Where the history that is shown ends. */
  end = "";
  /** @type {string | null} */
  #earlier = null;
  /** @type {Map<string, { call: Call, element: HTMLElement }>} the calls that have no result yet */
  #running = new Map();
  /** @type {Map<string, Result>} the results whose calls are on an earlier page */
  #strays = new Map();
  #items = h("div", { class: "items" });
  #more = button({ class: "quiet more", hidden: true }, () => this.#loadEarlier(), "Show earlier");
  #session;
  #canUndo;

  element = h("section", { "aria-label": "Conversation" }, this.#more, this.#items);

  /**
   * @param {string} session
   * @param {() => boolean} canUndo
   */
  constructor(session, canUndo) {
    this.#session = session;
    this.#canUndo = canUndo;
  }

  /** @param {Page} page */
  add(page) {
    if (!page.continues) {
      this.#items.replaceChildren();
      this.#running.clear();
      this.#strays.clear();
      this.#setEarlier(page.earlier);
    }
    this.#items.append(this.#draw(page.items));
    this.end = page.end;
  }

  /** @param {string | null} cursor */
  #setEarlier(cursor) {
    this.#earlier = cursor;
    this.#more.hidden = cursor === null;
  }

  async #loadEarlier() {
    const before = this.#earlier;
    /** @type {Page} */
    const page = await (await request("GET", `sessions/${this.#session}/earlier?before=${before}`)).json();
    if (before !== this.#earlier) return;
    // What was being read stays where it is on the screen.
    const first = this.#items.firstElementChild;
    const top = first?.getBoundingClientRect().top ?? 0;
    this.#items.prepend(this.#draw(page.items));
    this.#setEarlier(page.earlier);
    this.element.closest(".scroller")?.scrollBy(0, (first?.getBoundingClientRect().top ?? 0) - top);
  }

  /** @param {Item[]} items */
  #draw(items) {
    const fragment = document.createDocumentFragment();
    for (const item of items) fragment.append(this.#drawItem(item) ?? "");
    return fragment;
  }

  /** @param {Item} item */
  #drawItem(item) {
    switch (item.type) {
      case "prompt":
        return message(item.text, item.device && `from ${item.device}`);
      case "text":
        return reply(item.text);
      case "note":
        return h("p", { class: "note" }, item.text);
      case "output":
        return code(item.text, "output");
      case "call": {
        if (item.tool === "PushNotification") return h("div", { class: "callout" }, icon("bell"), prose(item.text));
        const result = this.#strays.get(item.id);
        const element = this.#fillCall(h("article", { class: "call" }), item, result);
        if (!result) this.#running.set(item.id, { call: item, element });
        return element;
      }
      case "result": {
        const running = this.#running.get(item.id);
        this.#running.delete(item.id);
        if (running) this.#fillCall(running.element, running.call, item);
        else this.#strays.set(item.id, item);
        return null;
      }
    }
  }

  /**
   * @param {HTMLElement} element
   * @param {Call} call
   * @param {Result} [result]
   */
  #fillCall(element, call, result) {
    const isDenied = result?.outcome === "denied";
    const isEscape = result?.sandbox === "none";
    const failure = result?.exit_code ? `exit ${result.exit_code}` : "failed";
    const verdict = result
      ? [result.outcome, isEscape && "no sandbox", result.failed && !isDenied && failure].filter(Boolean).join(" · ")
      : "no result yet";
    const tone = !result ? "pending" : isDenied ? "bad" : isEscape || result.failed || !result.sandbox ? "wary" : "good";
    const summary = h(
      "summary",
      {},
      h("strong", {}, call.tool),
      h("span", { class: `verdict ${tone}` }, verdict),
      code(call.text, "gist"),
    );
    const how = [result?.rule && `By ${tidy(result.rule)}`, result?.sandbox && !isEscape && `Sandbox: ${result.sandbox}`];
    const isOpen = isDenied || Boolean(element.querySelector("details")?.open);
    const said = result?.text && code(isDenied ? tidy(result.text) : result.text, "said");
    fill(
      element,
      h("details", { open: isOpen }, summary, said, h("p", { class: "how" }, how.filter(Boolean).join(" · "))),
      ...(result?.refused ?? []).map((refusal) => h("p", { class: "refusal" }, h("strong", {}, "Refused"), ` to ${tidy(refusal)}`)),
      result?.holding && h("p", { class: "held" }, h("strong", {}, HOLDING[result.holding]), `: ${result.held?.join(", ")}`),
      result && this.#changeButton(result),
    );
    return element;
  }

  /** @param {Result} result */
  #changeButton({ change, changed = [], changed_count: total = 0 }) {
    if (!change || total === 0) return null;
    const paths = total === 1 ? changed.join() : `${changed[0]} and ${count(total - 1, "more path")}`;
    const open = () => showChanges(this.#session, change, this.#canUndo());
    return button({ class: "changed" }, open, icon("diff"), h("span", {}, `Changed ${paths}`));
  }
}

/**
 * What the user said.
 * @param {string} text
 * @param {string | null} remark
 */
export function message(text, remark) {
  return h("div", { class: "message" }, h("span", { class: "unseen" }, "You: "), h("p", {}, text), remark && h("small", {}, remark));
}

/**
 * What the model said.
 * @param {string} text
 */
export function reply(text) {
  return h("div", { class: "reply" }, h("span", { class: "unseen" }, "The model: "), prose(text));
}
