// The list of sessions, with those that need a person first.

import { announce, count, fill, h, icon } from "./dom.js";
import { inline } from "./text.js";

/** @type {[string, State[]][]} */
const GROUPS = [
  ["Needs you", ["blocked"]],
  ["Working", ["working"]],
  ["At rest", ["done", "failed", "stopped"]],
];

/** @param {Row} row */
export function badge({ state, kind }) {
  const word = state === "blocked" ? "needs you" : state === "done" && kind === "terminal" ? "idle" : state;
  return h("span", { class: `state ${state}` }, word);
}

/**
 * Where a session is, in a few words.
 * @param {Row} row
 */
export function place(row) {
  const how = { background: "", command: "command", terminal: "at a terminal", job: `toolgate ${row.interface}` };
  return [row.project !== row.name && row.project, how[row.kind]].filter(Boolean).join(" · ");
}

/** @param {string} time */
function age(time) {
  const minutes = Math.floor((Date.now() - Date.parse(time)) / 60_000);
  if (minutes < 60) return minutes < 1 ? "now" : `${minutes}m`;
  return minutes < 24 * 60 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / (24 * 60))}d`;
}

export class List {
  /** @type {Row[] | null} */
  #rows = null;
  #open = "";
  #drawn = "";
  #body = h("div", { class: "scroller" });
  #hint = h("a", { class: "hint", href: "#/device", hidden: true }, icon("bell"), "Turn on notifications");
  #newTask = h("a", { class: "tool accent", href: "#/new", "aria-label": "New task", hidden: true }, icon("plus"));

  element = h(
    "nav",
    { class: "list", "aria-label": "Sessions" },
    h(
      "header",
      { class: "bar" },
      h("img", { src: "/icon.svg", alt: "", class: "logo" }),
      h("h1", { class: "title", tabindex: "-1" }, "Sessions"),
      h("a", { class: "tool", href: "#/device", "aria-label": "This device" }, icon("device")),
      this.#newTask,
    ),
    this.#body,
    this.#hint,
  );

  /** @param {string} id the session that is open */
  select(id) {
    this.#open = id;
    this.#draw();
  }

  /** @param {News} news */
  update({ sessions, device }) {
    if (device) {
      this.#newTask.hidden = device.role !== "control";
      this.#hint.hidden = device.notified;
    }
    if (sessions) {
      const before = new Map(this.#rows?.map((row) => [row.id, row.state]));
      const changed = sessions.filter((row) => row.state !== "working" && row.state !== before.get(row.id));
      if (this.#rows && changed.length) announce(changed.map((row) => `${row.name}: ${badge(row).textContent}`).join(". "));
      const waiting = sessions.filter((row) => row.state === "blocked").length;
      document.title = waiting ? `(${waiting}) toolgate` : "toolgate";
      this.#rows = sessions;
    }
    this.#draw();
  }

  /** Link elements are reused, so that a redraw loses neither the keyboard's focus nor a tap in progress. */
  #draw() {
    const rows = this.#rows;
    if (!rows) return;
    const links = new Map([...this.#body.querySelectorAll("a")].map((link) => [link.id, link]));
    const link = (/** @type {Row} */ row) => {
      const id = `session-${row.id}`;
      return this.#fillLink(links.get(id) ?? h("a", { id, class: "row", href: `#/sessions/${row.id}` }), row);
    };
    const groups = GROUPS.map(([title, states]) => ({
      title,
      links: rows.filter((row) => states.includes(row.state)).map(link),
    })).filter((group) => group.links.length);
    const order = JSON.stringify(groups.map((group) => [group.title, group.links.map((it) => it.id)]));
    if (order === this.#drawn) return;
    this.#drawn = order;
    const focused = document.activeElement;
    const sections = groups.flatMap((group) => [
      h("h2", {}, group.title),
      h("ul", {}, ...group.links.map((it) => h("li", {}, it))),
    ]);
    fill(this.#body, ...sections, rows.length === 0 && empty());
    if (focused instanceof HTMLElement && this.#body.contains(focused)) focused.focus();
  }

  /**
   * @param {HTMLAnchorElement} link
   * @param {Row} row
   */
  #fillLink(link, row) {
    const facts = [place(row), age(row.started), row.denials > 0 && `${count(row.denials, "call")} denied`];
    const shown = JSON.stringify([row, facts]);
    link.setAttribute("aria-current", row.id === this.#open ? "page" : "false");
    if (link.dataset.shown === shown) return link;
    Object.assign(link.dataset, { shown, state: row.state });
    fill(
      link,
      h("strong", {}, row.name),
      badge(row),
      h("span", { class: "action" }, row.state === "done" ? inline(row.action, true) : row.action),
      h("span", { class: "facts" }, facts.filter(Boolean).join(" · ")),
    );
    return link;
  }
}

function empty() {
  const way = (/** @type {string} */ command, /** @type {string} */ what) => [h("dt", {}, h("code", {}, command)), h("dd", {}, what)];
  return h(
    "div",
    { class: "empty" },
    h("h2", {}, "No sessions yet"),
    h(
      "dl",
      {},
      ...way("toolgate agent --bg TASK", "starts one in the background"),
      ...way("/remote-control", "shares the one at your terminal"),
      ...way("--approver remote", "sends a job's questions here"),
    ),
  );
}
