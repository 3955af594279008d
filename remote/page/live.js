// Keeps one event stream open while the page is visible, and shows a banner whenever it is disconnected.

import { Refusal, events, request } from "./api.js";
import { messageOf } from "./dom.js";

/** The server sends a heartbeat every five seconds, so this much silence is a lost connection. */
const SILENCE_MS = 12_000;
const LOST = "Not connected. What you see may be out of date.";
const RETRY_MS = [200, 1000, 2000, 5000];

export class Live {
  #attempt = new AbortController();
  #isOn = false;
  #failures = 0;
  #timer = 0;
  #lastHeard = Date.now();
  #lastTried = 0;
  #listener;

  /**
   * @param {object} listener
   * @param {() => Record<string, string>} listener.interest
   * @param {(news: News) => void} listener.onNews
   * @param {() => void} listener.onRevoked
   */
  constructor(listener) {
    this.#listener = listener;
    // A phone that has slept cannot tell what it missed, so it starts afresh.
    const wake = () => {
      if (!this.#isOn) return;
      show("Catching up…");
      this.restart();
    };
    document.addEventListener("visibilitychange", wake);
    addEventListener("online", wake);
    addEventListener("offline", wake);
    // Silence is measured by the wall clock, since timers stop while the device sleeps.
    setInterval(() => {
      if (!this.#isOn || document.hidden || Date.now() - this.#lastHeard < SILENCE_MS) return;
      if (document.body.classList.contains("live")) show(LOST);
      if (Date.now() - this.#lastTried < SILENCE_MS) return;
      show(LOST);
      this.restart();
    }, 500);
  }

  /** Opens a new stream, as when another session is to be followed. */
  restart() {
    this.stop();
    this.#isOn = true;
    this.#attempt = new AbortController();
    if (!document.hidden) this.#follow(this.#attempt.signal);
  }

  stop() {
    this.#isOn = false;
    this.#attempt.abort();
    clearTimeout(this.#timer);
  }

  /** @param {AbortSignal} signal */
  async #follow(signal) {
    let why = LOST;
    const hear = () => (this.#lastHeard = Date.now());
    try {
      this.#lastTried = Date.now();
      const query = new URLSearchParams(this.#listener.interest());
      for await (const news of events(await request("GET", `events?${query}`, undefined, signal), hear)) {
        if (signal.aborted) return;
        this.#listener.onNews(news);
        this.#failures = 0;
        show(null);
      }
    } catch (error) {
      if (error instanceof Refusal && error.status === 401) {
        this.stop();
        this.#listener.onRevoked();
        return;
      }
      // A status above 500 comes from a tunnel, and only means that the server is down.
      if (error instanceof Refusal && error.status <= 500) why = messageOf(error);
    }
    if (signal.aborted) return;
    show(why);
    this.#timer = setTimeout(() => this.restart(), RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)]);
  }
}

/**
 * Says why the page is not live, or with `null` that it is.
 * @param {string | null} why
 */
export function show(why) {
  document.body.classList.toggle("live", why === null);
  const banner = document.getElementById("connection");
  if (banner && banner.textContent !== (why ?? "")) banner.textContent = why;
}
