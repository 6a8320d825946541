// What surrounds every page: the menu, the state of the connection, and the theme.

import { href } from "./api.js";
import { h, svg, update } from "./dom.js";
import { brief, sentence } from "./format.js";
import { badge } from "./parts.js";
import { pulse, samples } from "./pulse.js";

const THEMES = ["auto", "light", "dark"];

const element = (id) => document.getElementById(id);

export function drawMenu(sections, current) {
  const item = ({ name, title, icon, tone, alarms }) => {
    const number = samples.length > 0 && alarms?.(samples.at(-1));
    return h("a", { id: `menu-${name}`, href: href(`/${name}`), "aria-current": name === current && "page" },
      svg("svg", { viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: icon })), title,
      number > 0 && badge(tone, brief(number)));
  };
  update(document.querySelector("aside nav"), sections.map(item));
}

export function watchConnection() {
  const tell = (failure) => {
    element("connection").className = failure ? "bad" : "good";
    update(element("connection"), failure ? "Offline" : location.host);
    element("offline").hidden = !failure;
    update(element("offline"), failure && [h("b", sentence(failure.message)), " What you see may be out of date."]);
  };
  pulse.addEventListener("sample", () => tell(null));
  // A user who may not see the overview can still use other pages.
  pulse.addEventListener("failure", ({ detail }) => tell(detail.code === "forbidden" ? null : detail));
}

export function offerThemes() {
  const apply = (theme) => {
    document.documentElement.dataset.theme = theme;
    element("theme").textContent = `Theme: ${theme}`;
  };
  element("theme").addEventListener("click", () => {
    apply(THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
    stored((storage) => storage.setItem("theme", document.documentElement.dataset.theme));
  });
  apply(stored((storage) => storage.getItem("theme")) ?? "auto");
}

/** A browser that blocks storage throws. */
function stored(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}
