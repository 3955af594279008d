// Builds elements. Strings only ever become text nodes, so nothing that a model wrote is markup.

/** @typedef {Node | string | false | null | undefined} Child */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean>} attributes `false` leaves one out
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  fill(element, ...children);
  return element;
}

/**
 * Replaces an element's children.
 * @param {Element} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...children.flatMap((child) => child || []));
}

const ICONS = {
  back: "m15 5-7 7 7 7",
  bell: "M6 16v-5a6 6 0 0 1 12 0v5l2 2H4zM10 21h4",
  close: "M6 6l12 12M18 6 6 18",
  device: "M8 3h8a2 2 0 0 1 2 2v14a2 2 0 0 1-2 2H8a2 2 0 0 1-2-2V5a2 2 0 0 1 2-2M11 17.5h2",
  diff: "M12 4v10M7 9h10M7 20h10",
  down: "M12 5v14M6 13l6 6 6-6",
  plus: "M12 5v14M5 12h14",
  respawn: "M20 12a8 8 0 1 1-2.6-5.9L20 8.5M20 4v4.5h-4.5",
  send: "M12 19V5M6 11l6-6 6 6",
  stop: "M7 7h10v10H7z",
};

/** @param {keyof typeof ICONS} name */
export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(svg.namespaceURI, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

/**
 * A button that takes no second press while `work` runs, and shows why that failed.
 * @param {Record<string, string | boolean>} attributes
 * @param {() => unknown} work
 * @param {Child[]} children
 */
export function button(attributes, work, ...children) {
  const element = h("button", { type: "button", ...attributes }, ...children);
  element.addEventListener("click", () => busy(element, work));
  return element;
}

/**
 * A form that ignores a second submit while `work` runs, and shows why that failed.
 * @param {string} kind its class
 * @param {() => unknown} work
 * @param {Child[]} children
 */
export function form(kind, work, ...children) {
  const element = h("form", { class: kind }, ...children);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    busy(element, work);
  });
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {() => unknown} work
 */
async function busy(element, work) {
  if (element.hasAttribute("aria-busy")) return;
  element.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    toast(messageOf(error));
  }
  element.removeAttribute("aria-busy");
}

/**
 * An error's message, as a sentence.
 * @param {unknown} error
 */
export function messageOf(error) {
  const text = (error instanceof Error ? error.message : String(error)).trim();
  return text.replace(/^(?!config\.toml)./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}

/**
 * Shows a failure for a while. It goes inside any open dialog, which would otherwise cover it.
 * @param {string} text
 */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = h("p", { class: "toast", role: "alert" }, text);
  (document.querySelector("dialog[open]") ?? document.body).append(element);
  setTimeout(() => element.remove(), 7000);
}

/**
 * Tells a screen reader.
 * @param {string} text
 */
export function announce(text) {
  document.getElementById("announcer")?.replaceChildren(text);
}

/**
 * A pane's top bar.
 * @param {Child} title
 * @param {Child[]} tools
 */
export function bar(title, ...tools) {
  const back = h("a", { class: "tool back", href: "#/", "aria-label": "All sessions" }, icon("back"));
  return h("header", { class: "bar" }, back, h("div", { class: "title" }, title), ...tools);
}

/**
 * Opens a modal sheet, which Escape or its own button closes.
 * @param {string} title
 * @param {Child[]} children
 */
export function sheet(title, ...children) {
  const close = button({ class: "tool", "aria-label": "Close" }, () => dialog.close(), icon("close"));
  const top = h("header", { class: "bar" }, h("h2", { class: "title" }, title), close);
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-label": title }, top, ...children);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function count(number, noun) {
  return `${number} ${noun}${number === 1 ? "" : "s"}`;
}
