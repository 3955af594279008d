// The form that starts a background session in one of the owner's listed workspaces.

import { request } from "./api.js";
import { bar, fill, form, h } from "./dom.js";
import { code, tidy } from "./text.js";

/** @returns {Pane} */
export function newTask() {
  const workspace = h("select", { required: true });
  const text = h("textarea", { rows: "6", required: true, placeholder: "Find out why the login test is flaky" });
  const plan = h("input", { type: "checkbox" });
  const start = async () => {
    const task = { workspace: workspace.value, text: text.value, plan: plan.checked };
    const { id } = await (await request("POST", "sessions", task)).json();
    location.replace(`#/sessions/${id}`);
  };
  const fields = form(
    "card fields",
    start,
    h("label", {}, "Workspace", workspace),
    h("label", {}, "Task", text),
    h("label", { class: "choice" }, plan, h("span", {}, h("strong", {}, "Plan first"), h("span", {}, "It only reads, until you accept its plan."))),
    h("button", { type: "submit", class: "primary acts" }, "Start"),
    h("p", { class: "how" }, "It runs under that workspace's policy. In a git repository, it gets a branch of its own."),
  );
  const noneListed = h(
    "div",
    { class: "card" },
    h("h2", {}, "No workspace is listed"),
    h("p", {}, "A device can start tasks only where you allow it. On your computer, add this to ~/.config/toolgate/config.toml:"),
    code('[remote]\nworkspaces = ["~/src/app"]'),
  );
  const column = h("div", { class: "column" });
  return {
    element: h("div", { class: "pane" }, bar(h("h1", { tabindex: "-1" }, "New task")), h("div", { class: "scroller" }, column)),
    update({ device }) {
      if (!device) return;
      const chosen = workspace.value;
      fill(workspace, ...device.workspaces.map((path) => h("option", { value: path, selected: path === chosen }, tidy(path))));
      const shown = device.workspaces.length ? fields : noneListed;
      if (!shown.isConnected) fill(column, shown);
    },
  };
}
