// A sheet with the diff of one call or of a whole session. Only from here is anything undone.

import { act, request } from "./api.js";
import { announce, button, count, h, sheet } from "./dom.js";
import { diff } from "./text.js";

/** Beyond this many files, each starts folded. */
const OPEN_FILES = 8;

/**
 * @param {string} session
 * @param {string | null} change with none, all of the session's
 * @param {boolean} canUndo
 */
export async function showChanges(session, change, canUndo) {
  /** @type {Changes} */
  const changes = await (await request("GET", `sessions/${session}/changes${change ? `?change=${change}` : ""}`)).json();
  const folders = Object.entries(changes.folders).map(([name, paths]) => `${name}/ (${count(paths, "path")})`);
  const others = [...folders, ...(changes.more ? [count(changes.more, "more file")] : [])];
  const isEmpty = changes.files.length + others.length === 0;
  const undo = async () => {
    await act(session, "undo", { change });
    dialog.close();
    announce("Undone.");
  };
  /** @type {HTMLDialogElement} */
  const dialog = sheet(
    change ? "What this call changed" : "What this session changed",
    h(
      "div",
      { class: "scroller files", tabindex: "0" },
      changes.undone && h("p", { class: "note" }, "This has been undone."),
      isEmpty && h("p", { class: "note" }, "Nothing is changed."),
      ...changes.files.map((it) => file(it, changes.files.length <= OPEN_FILES)),
      others.length > 0 && h("p", { class: "note" }, `Also ${others.join(", ")}.`),
    ),
    canUndo &&
      !isEmpty &&
      !changes.undone &&
      h("footer", {}, button({ class: "danger acts" }, undo, change ? "Undo this call" : "Undo all of this")),
  );
}

/**
 * @param {FileChange} file
 * @param {boolean} open
 */
function file({ path, from, verb, added, removed, diff: hunks, instead }, open) {
  const summary = h(
    "summary",
    {},
    h("code", {}, from ? `${from} → ${path}` : path),
    verb !== "modified" && h("span", { class: "verb" }, verb),
    added > 0 && h("span", { class: "good" }, `+${added}`),
    removed > 0 && h("span", { class: "bad" }, `−${removed}`),
  );
  return h("details", { class: "file", open }, summary, hunks && diff(hunks), instead && h("p", { class: "how" }, instead));
}
