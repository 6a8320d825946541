// Shortcuts. All that they do can also be reached with Tab and Enter.

import { show } from "./dialogs.js";
import { h } from "./dom.js";
import { facts, reload } from "./parts.js";

const row = () => document.activeElement.closest("tbody tr");

function move(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a, button)")];
  rows[row() ? rows.indexOf(row()) + step : 0]?.querySelector("a, button").focus();
}

const KEYS = {
  "/": ["Filter", () => document.querySelector("main form input")?.select()],
  j: ["Next row", () => move(1)],
  k: ["Previous row", () => move(-1)],
  x: ["Select this row", () => row()?.querySelector("input")?.click()],
  a: ["Go to the selection's actions", () => document.querySelector(".selection button")?.focus()],
  r: ["Load the page again", reload],
  "?": ["Show these keys", showKeys],
};

export function showKeys() {
  const pages = document.querySelectorAll("aside nav a").length;
  const keys = Object.entries(KEYS).map(([key, [effect]]) => [h("kbd", key), effect]);
  show("Keys", facts([[[h("kbd", 1), " to ", h("kbd", pages)], "Go to a page"], ...keys]));
}

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog")) return;
  if (event.target.matches("input:not([type=checkbox]), select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const page = /^[1-9]$/.test(event.key) && document.querySelectorAll("aside nav a")[event.key - 1];
  const act = page ? () => page.click() : KEYS[event.key]?.[1];
  if (!act) return;
  event.preventDefault();
  act();
}
