// What a device sees until it is paired.

import { events, keepToken, request } from "./api.js";
import { fill, form, h, messageOf } from "./dom.js";
import { inline } from "./text.js";

function guessName() {
  return /iPhone|iPad|Android|Mac|Windows/.exec(navigator.userAgent)?.[0] ?? "Browser";
}

/**
 * @param {string | null} secret from the link
 * @param {string | null} remark why the device is here
 * @param {() => void} onPaired
 */
export function pairing(secret, remark, onPaired) {
  const card = h("div", { class: "card" });

  /** @type {(title: string, ...children: import("./dom.js").Child[]) => void} */
  const step = (title, ...children) => {
    const heading = h("h1", { tabindex: "-1" }, title);
    fill(card, heading, ...children);
    heading.focus();
  };

  // A home-screen app has its own storage and cannot be opened by a QR code, so the link can be pasted.
  const askForLink = (/** @type {string | null} */ why) => {
    const link = h("input", { type: "url", required: true, pattern: ".*#/pair/.+", autocomplete: "off" });
    step(
      "Pair this device",
      why && h("p", { class: "failure", role: "alert" }, inline(why)),
      h("p", {}, inline("On your computer, run `toolgate remote pair`, and scan the code that it shows.")),
      form("fields", () => askForName(link.value.split("/").pop() ?? ""), h("label", {}, "Or paste its link", link), h("button", { type: "submit" }, "Continue")),
    );
  };

  const askForName = (/** @type {string} */ linkSecret) => {
    const name = h("input", { type: "text", required: true, maxlength: "40", value: guessName() });
    const pair = () => claim(linkSecret, name.value).catch((error) => askForLink(messageOf(error)));
    step(
      "Pair this device",
      h("p", {}, "Follow your sessions from here. The model and its tools stay on your computer."),
      form("fields", pair, h("label", {}, "Its name in the log", name), h("button", { type: "submit", class: "primary" }, "Pair")),
    );
  };

  const claim = async (/** @type {string} */ linkSecret, /** @type {string} */ name) => {
    for await (const { code, token } of events(await request("POST", "pair", { secret: linkSecret, name }))) {
      if (token) {
        keepToken(token);
        onPaired();
        return;
      }
      if (code) step("Confirm on your computer", h("p", { class: "digits" }, code), h("p", {}, "If the terminal shows the same digits, answer yes there."));
    }
    throw new Error("the pairing was not confirmed at the terminal");
  };

  if (secret) askForName(secret);
  else askForLink(remark);
  return h("div", { class: "pairing" }, h("p", { class: "brand" }, h("img", { src: "/icon.svg", alt: "", class: "logo" }), "toolgate"), card);
}
