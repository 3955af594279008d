// Draws what a model or a command wrote. None of it becomes a link, an image or markup.

import { h } from "./dom.js";

/** @type {string | null} */
let home = null;

/** @param {string | null} path the user's home */
export function setHome(path) {
  home = path;
}

/**
 * Abbreviates the home folder as `~` in toolgate's own messages. Never applied to a command.
 * @param {string} text
 */
export function tidy(text) {
  return text.replace(/\S+/g, (word) => (home && word.startsWith(`${home}/`) ? `~${word.slice(home.length)}` : word));
}

/**
 * Highlights the escapes that the server wrote for hidden characters.
 * @param {string} text
 */
function marked(text) {
  const fragment = document.createDocumentFragment();
  for (const [index, part] of text.split(/((?:\\u\{[0-9a-f]+\})+)/).entries()) {
    fragment.append(index % 2 ? h("mark", { title: "A hidden character" }, part) : part);
  }
  return fragment;
}

/**
 * A command or its output. It wraps, so that no part of it is out of sight to the side.
 * @param {string} text
 * @param {string} kind a further class
 */
export function code(text, kind = "") {
  return h("pre", { class: `code ${kind}` }, marked(text));
}

/**
 * A command that is asked about. Its lines are numbered, so that one which wraps cannot pass for two.
 * @param {string} text
 */
export function command(text) {
  const lines = text.split("\n");
  const element = h("pre", { class: lines.length > 1 ? "code action numbered" : "code action" });
  for (const line of lines) element.append(h("span", {}, marked(line), "\n"));
  return element;
}

/** @param {string} text a unified diff */
export function diff(text) {
  const element = h("pre", { class: "code diff" });
  for (const line of text.replace(/\n$/, "").split("\n")) {
    const kind = { "+": "added", "-": "removed", "@": "place" }[line.charAt(0)] ?? "";
    element.append(h("span", { class: kind }, marked(line), "\n"));
  }
  return element;
}

/**
 * A line with `code` in it, and **bold** if it is Markdown.
 * @param {string} text
 */
export function inline(text, isMarkdown = false) {
  const spans = isMarkdown ? /(`[^`\n]+`|\*\*[^*\n]+\*\*)/ : /(`[^`\n]+`)/;
  const fragment = document.createDocumentFragment();
  for (const [index, part] of text.split(spans).entries()) {
    if (index % 2 === 0) fragment.append(marked(part));
    else if (part.startsWith("`")) fragment.append(h("code", {}, marked(part.slice(1, -1))));
    else fragment.append(h("strong", {}, marked(part.slice(2, -2))));
  }
  return fragment;
}

/**
 * A model's reply, with the little of Markdown that helps on a small screen.
 * @param {string} text
 */
export function prose(text) {
  const element = h("div", { class: "prose" });
  for (const [index, part] of text.split(/^ *```.*\n?/m).entries()) {
    if (index % 2) element.append(code(part.trimEnd()));
    else for (const block of part.split(/\n{2,}/)) addBlock(element, block);
  }
  return element;
}

/**
 * @param {HTMLElement} parent
 * @param {string} block lines with no blank one among them
 */
function addBlock(parent, block) {
  if (block.trimStart().startsWith("|")) {
    parent.append(code(block.trim(), "table"));
    return;
  }
  for (const line of block.split("\n").filter((it) => it.trim())) {
    const [start = "", mark = ""] = /^\s*(#{1,6}|[-*]|\d{1,9}\.) /.exec(line) ?? [];
    const rest = inline(line.slice(start.length), true);
    if (mark.startsWith("#")) parent.append(h("p", { class: "heading" }, rest));
    else if (mark) parent.append(h("p", { class: "point" }, h("span", {}, mark.replace(/[-*]/, "•")), h("span", {}, rest)));
    else parent.append(h("p", {}, rest));
  }
  parent.lastElementChild?.classList.add("last");
}
