// One session: its history, what it asks, and the ways to steer it.

import { act } from "./api.js";
import { askCard } from "./ask.js";
import { showChanges } from "./changes.js";
import { Conversation, message, reply } from "./conversation.js";
import { announce, bar, button, fill, form, h, icon } from "./dom.js";
import { badge, place } from "./list.js";
import { code, tidy } from "./text.js";

/** Within this many pixels of the end, the view follows what is added. */
const NEAR_END = 80;

/** @type {Map<string, string>} what has been typed and not sent, by session */
const unsent = new Map();

/** @implements {Pane} */
export class Session {
  #id;
  #canAct = false;
  /** @type {Detail | null | undefined} `null` once it is gone */
  #detail;
  #token = "";
  #conversation;
  #name = h("h1", { tabindex: "-1" }, "Session");
  #subtitle = h("p");
  #about = h("div", { class: "about" });
  #draft = h("div", { "aria-hidden": "true" });
  #answers = h("div");
  #status = h("div");
  #ask = h("div");
  #scroller = h("div", { class: "scroller", tabindex: "0", role: "region", "aria-label": "History" });
  #text = h("textarea", { rows: "1", placeholder: "Message", "aria-label": "Message" });
  #composer = form("composer acts", () => this.#say());
  #changes = button({ class: "small", hidden: true }, () => showChanges(this.#id, null, this.#canUndo()), icon("diff"), "Diff");
  #stop = button({ class: "small acts", hidden: true }, () => act(this.#id, "stop"), icon("stop"), "Stop");
  #respawn = button({ class: "small acts", hidden: true }, () => act(this.#id, "respawn"), icon("respawn"), "Respawn");
  #toEnd = button({ class: "tool to-end", "aria-label": "Go to the latest", hidden: true }, () => this.#scrollToEnd(), icon("down"));

  /** @param {string} id */
  constructor(id) {
    this.#id = id;
    this.#conversation = new Conversation(id, () => this.#canUndo());
    const column = h("div", { class: "column" }, this.#about, this.#conversation.element, this.#draft, this.#answers, this.#ask, this.#status);
    this.#scroller.append(column);
    this.#scroller.addEventListener("scroll", () => (this.#toEnd.hidden = this.#isAtEnd() || this.#token !== ""));
    this.#prepareComposer();
    const top = bar(h("div", {}, this.#name, this.#subtitle), this.#changes, this.#stop, this.#respawn);
    this.element = h("div", { class: "pane" }, top, this.#scroller, h("div", { class: "foot" }, this.#toEnd, this.#composer));
  }

  interest() {
    const { end } = this.#conversation;
    return { session: this.#id, ...(end && { after: end }) };
  }

  /** @param {News} news */
  update({ device, sessions, session, history, draft }) {
    const follows = this.#isAtEnd() || history?.continues === false;
    const asked = this.#token;
    if (device) this.#canAct = device.role === "control";
    if (sessions) this.element.classList.toggle("others-wait", sessions.some((row) => row.state === "blocked" && row.id !== this.#id));
    if (history) {
      this.#conversation.add(history);
      const said = history.items.filter((item) => item.type === "text").pop();
      if (said && history.continues) announce(said.text);
    }
    if (draft !== undefined) fill(this.#draft, draft && reply(draft));
    if (session !== undefined) this.#show(session);
    if (this.#token && this.#token !== asked) this.#turnToAsk();
    else if (follows && !this.#token && (history || draft || session)) this.#scrollToEnd();
  }

  /** @param {Detail | null} detail */
  #show(detail) {
    this.#detail = detail;
    const { state, kind } = detail?.row ?? {};
    const isLive = state === "working" || state === "blocked";
    const hasModel = kind === "background" || kind === "terminal";
    this.#changes.hidden = !detail || kind === "job";
    this.#stop.hidden = !(this.#canAct && isLive && kind !== "job");
    this.#respawn.hidden = !(this.#canAct && kind === "background" && (state === "failed" || state === "stopped"));
    this.#composer.hidden = !(this.#canAct && hasModel && state !== "blocked");
    const token = detail?.ask?.token ?? "";
    const onAnswered = (/** @type {string} */ words) => {
      announce(words);
      // A job has no conversation in which the answer would show.
      if (kind === "job") this.#answers.append(h("p", { class: "note" }, words));
    };
    if (token !== this.#token) fill(this.#ask, detail?.ask && askCard(this.#id, detail.ask, this.#canAct, onAnswered));
    this.#token = token;
    this.#toEnd.hidden ||= token !== "";
    if (!detail) {
      fill(this.#subtitle, "Ended");
      fill(this.#status, h("p", { class: "note" }, "This session has ended, or is no longer shared."));
      return;
    }
    const { row, folder, branch, command, unread } = detail;
    fill(this.#name, row.name);
    fill(this.#subtitle, badge(row), h("span", {}, place(row)));
    fill(this.#about, h("p", { title: folder }, branch ? `On the branch ${branch}` : `In ${tidy(folder)}`), command && code(command));
    fill(this.#status, ...unread.map((text) => message(text, "not read yet")), status(row));
  }

  /** Shows a request from its start. The focus goes to its heading, where a key that is being typed does nothing. */
  #turnToAsk() {
    const heading = this.#ask.querySelector("h2");
    this.#ask.scrollIntoView({ block: "start" });
    if (!document.querySelector("dialog[open]")) heading?.focus({ preventScroll: true });
  }

  #canUndo() {
    return this.#canAct && ["done", "failed", "stopped"].includes(this.#detail?.row.state ?? "");
  }

  #isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.#scroller;
    return scrollHeight - scrollTop - clientHeight < NEAR_END;
  }

  #scrollToEnd() {
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
  }

  #prepareComposer() {
    this.#composer.hidden = true;
    this.#composer.append(this.#text, h("button", { type: "submit", class: "tool accent", "aria-label": "Send" }, icon("send")));
    this.#text.value = unsent.get(this.#id) ?? "";
    this.#text.addEventListener("input", () => this.#onTyped());
    // With a keyboard, Enter sends. On a touch screen it starts a line.
    this.#text.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || matchMedia("(pointer: coarse)").matches) return;
      event.preventDefault();
      this.#composer.requestSubmit();
    });
  }

  #onTyped() {
    unsent.set(this.#id, this.#text.value);
    this.#text.style.height = "auto";
    if (this.#text.value) this.#text.style.height = `${this.#text.scrollHeight + 2}px`;
  }

  async #say() {
    const text = this.#text.value;
    if (!text.trim()) return;
    await act(this.#id, "say", { text });
    // More may have been typed meanwhile.
    this.#text.value = this.#text.value.replace(text, "");
    this.#onTyped();
    this.#scrollToEnd();
  }
}

/**
 * The line under the history.
 * @param {Row} row
 */
function status({ state, kind, action }) {
  if (state === "working") return h("p", { class: "note working" }, kind === "job" ? "It is running, and has nothing to ask." : "Working…");
  if (state === "failed") return h("p", { class: "failure" }, h("strong", {}, "Failed: "), action);
  if (state === "stopped") return h("p", { class: "note" }, "Stopped.");
  return kind === "command" && state === "done" && h("p", { class: "note" }, action);
}
