// The service worker: it shows notifications, and opens their screens. It caches nothing, and has no token.

const worker = /** @type {ServiceWorkerGlobalScope} */ (/** @type {unknown} */ (self));

worker.addEventListener("install", () => worker.skipWaiting());

worker.addEventListener("push", (event) => {
  /** @type {{ title: string, body: string, session: string, url: string }} */
  const { title, body, session, url } = event.data?.json() ?? {};
  // A session's latest notification replaces its last.
  const options = { body, icon: "/icon.png", tag: `session-${session}`, renotify: true, data: new URL(url).hash };
  event.waitUntil(worker.registration.showNotification(title, options));
});

worker.addEventListener("notificationclick", (event) => {
  event.notification.close();
  event.waitUntil(openScreen(event.notification.data));
});

/** @param {string} fragment */
async function openScreen(fragment) {
  const [page] = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  if (!page) return worker.clients.openWindow(`/${fragment}`);
  page.postMessage(fragment);
  return page.focus();
}
