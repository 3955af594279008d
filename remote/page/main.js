// Chooses the screen by the address's fragment, and hands it the news.

import { isPaired, keepToken } from "./api.js";
import { thisDevice } from "./device.js";
import { fill, h } from "./dom.js";
import { List } from "./list.js";
import { Live, show } from "./live.js";
import { pairing } from "./pair.js";
import { Session } from "./session.js";
import { newTask } from "./task.js";
import { setHome } from "./text.js";

const app = document.getElementById("app") ?? document.body;
const open = h("div", { class: "open" });
let list = new List();
/** @type {Pane | null} */
let pane = null;

const live = new Live({
  interest: () => pane?.interest?.() ?? {},
  onNews(news) {
    if (news.device) setHome(news.device.home);
    list.update(news);
    pane?.update?.(news);
  },
  onRevoked() {
    keepToken(null);
    showPairing(null, "This device is no longer paired.");
  },
});

/**
 * Shows the pairing screen, and removes all session data from the page.
 * @param {string | null} secret
 * @param {string | null} remark
 */
function showPairing(secret, remark) {
  live.stop();
  show("");
  list = new List();
  pane = null;
  document.title = "toolgate";
  fill(open);
  closeSheets();
  fill(app, pairing(secret, remark, route));
}

function closeSheets() {
  for (const sheet of document.querySelectorAll("dialog")) sheet.close();
}

function route() {
  const [, screen = "", id = ""] = /^#\/(\w+)(?:\/([\w-]+))?$/.exec(location.hash) ?? [];
  // The link's secret is kept out of the browser's history.
  if (screen === "pair") history.replaceState(null, "", "/");
  if (screen === "pair" || !isPaired()) {
    showPairing(screen === "pair" ? id : null, null);
    return;
  }
  closeSheets();
  if (screen === "sessions" && id) pane = new Session(id);
  else if (screen === "new") pane = newTask();
  else pane = screen === "device" ? thisDevice() : null;
  app.classList.toggle("has-pane", pane !== null);
  fill(open, pane?.element ?? h("p", { class: "placeholder" }, "Choose a session."));
  if (!list.element.isConnected) fill(app, list.element, open);
  list.select(id);
  (pane ?? list).element.querySelector("h1")?.focus();
  live.restart();
}

addEventListener("hashchange", route);
// A tapped notification asks the page that is open to turn to its screen.
navigator.serviceWorker?.addEventListener("message", ({ data }) => (location.hash = data));
route();
