// Draws what stands around the content: the heading, the controls, the links and the footer.

import { token } from "../data/api.js";
import { h } from "../drawing/dom.js";
import { redraw } from "../drawing/redraw.js";
import { name, soft } from "../drawing/widgets.js";
import { link } from "./router.js";

export function drawHeading(title, about, controls) {
  redraw("#title", h("h1", { tabindex: -1 }, title), about && soft(about));
  redraw("#controls", controls);
  document.title = `${document.querySelector("h1").textContent} · stilltrue`;
}

export function drawCaller({ prefix }) {
  const signOut = () => {
    token.set(null);
    location.replace(location.pathname); // without the tenant, which the next token may not reach
  };
  const button = h("button", { class: "link", onclick: signOut }, "Forget token");
  redraw("#caller", `Prefix ${prefix}`, token.get() && button);
}

/** Draws a link to each of these `[key, page]` pairs. A tenant's pages stand under its name. */
export function drawNavigation(pages, current, tenant) {
  const links = (ofTenant) =>
    pages
      .filter(([, page]) => Boolean(page.ofTenant) === ofTenant && !page.isUnlisted)
      .map(([key, page]) =>
        h(
          "a",
          { href: link(key), "data-key": key, "aria-current": key === current && "page" },
          page.title,
        ),
      );
  redraw(
    "nav",
    h("div", {}, links(false)),
    tenant && h("div", {}, h("b", { id: "tenant", title: tenant }, name(tenant)), links(true)),
  );
}
