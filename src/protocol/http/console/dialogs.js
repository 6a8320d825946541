// Asking before a change, and telling what came of it.

import { h } from "./dom.js";
import { sentence } from "./format.js";
import { button } from "./parts.js";

/** Resolves to whether its action was chosen. The focus starts on the way out, so that Enter alone changes nothing. */
function open(title, content, action) {
  const leave = h("button", { type: "button", autofocus: true, onclick: () => dialog.close() }, action ? "Cancel" : "Close");
  const buttons = h("div.row.buttons", leave, action && button(`solid.${action.tone}`, action.label, () => dialog.close("yes")));
  const dialog = h("dialog", { "aria-label": title }, h("div.stack", h("h2", title), content, buttons));
  document.body.append(dialog);
  dialog.showModal();
  dialog.scrollTop = 0;
  return new Promise((resolve) =>
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    }));
}

export const show = (title, ...content) => open(title, content);

export const confirm = (title, label, tone, ...content) => open(title, content, { label, tone });

export function toast(text) {
  const line = h("p", text);
  document.getElementById("toasts").append(line);
  setTimeout(() => line.remove(), 6000);
}

/** Resolves to the result of `work`, or to undefined once its failure has been shown. */
export const attempt = (work) => work().catch((error) => void show("That did not work", h("p", sentence(error.message))));
