// This device: what it may do, its notifications, and unpairing it.

import { keepToken, request } from "./api.js";
import { bar, button, fill, h, sheet } from "./dom.js";

const WORKER = "/worker.js";

/** Under Trusted Types, the service worker's URL must come from this policy, the only one that the CSP allows. */
const workerAddress = /** @type {any} */ (window).trustedTypes?.createPolicy("worker", { createScriptURL: () => WORKER });

/** @param {string} key the server's, in Base64 */
async function subscribe(key) {
  if ((await Notification.requestPermission()) !== "granted") throw new Error("this browser does not let the page notify you");
  await navigator.serviceWorker.register(workerAddress?.createScriptURL("") ?? WORKER);
  const { pushManager } = await navigator.serviceWorker.ready;
  // An existing subscription may be for another server key, or have been ended by its push service.
  await (await pushManager.getSubscription())?.unsubscribe();
  const subscription = await pushManager.subscribe({ userVisibleOnly: true, applicationServerKey: key });
  const { endpoint, keys } = subscription.toJSON();
  await request("PUT", "push", { endpoint, p256dh: keys?.p256dh, auth: keys?.auth });
}

/** @param {Device} device */
function notifications({ notified, push_key }) {
  if (notified) return button({}, () => request("DELETE", "push"), "Turn off notifications");
  if ("PushManager" in window) return button({ class: "primary" }, () => subscribe(push_key), "Turn on notifications");
  const how = "This browser takes no notifications here. On an iPhone, add the page to the Home Screen, open it from there, and pair that.";
  return h("p", { class: "how" }, how);
}

function confirmUnpairing() {
  const unpair = async () => {
    await request("DELETE", "device");
    keepToken(null);
    location.replace("/");
  };
  const warning = h("p", { class: "files" }, "To come back, you will need a new link from your computer.");
  sheet("Unpair this device?", warning, h("footer", {}, button({ class: "danger" }, unpair, "Unpair")));
}

/** @returns {Pane} */
export function thisDevice() {
  const column = h("div", { class: "column" });
  return {
    element: h("div", { class: "pane" }, bar(h("h1", { tabindex: "-1" }, "This device")), h("div", { class: "scroller" }, column)),
    update({ device }) {
      if (!device) return;
      const powers = device.role === "control" ? "It can read, approve and steer every session." : "It can only view.";
      fill(
        column,
        h(
          "section",
          { class: "card" },
          h("h2", {}, `Notifications are ${device.notified ? "on" : "off"}`),
          h("p", {}, "Hear when a session needs you, is done or fails. A notification holds no command, code or credential."),
          notifications(device),
        ),
        h(
          "section",
          { class: "card" },
          h("h2", {}, `${device.name} (${device.id})`),
          h("p", {}, `${powers} The log has its answers under this name.`),
          button({}, confirmUnpairing, "Unpair"),
        ),
      );
    },
  };
}
