// Shows the view that the URL's fragment names, and keeps it fresh.

import { hasToken, signIn, signOut } from "./api.js";
import { comparison, comparisonOfTag } from "./compare.js";
import { plain } from "./dom.js";
import { jobView } from "./job.js";
import { overview } from "./overview.js";

const REFRESH_MS = 2000;
const byId = (id) => document.getElementById(id);
let current = null;

function viewOf(hash) {
  const [, kind, argument = ""] = hash.split("/");
  if (kind === "job") return jobView(argument);
  if (kind === "tag") return comparisonOfTag(argument);
  return kind === "compare" ? comparison(argument.split(",")) : overview(argument);
}

async function keepFresh(view) {
  while (view === current) {
    const trouble = document.hidden
      ? ""
      : await view.refresh().then(
          () => "",
          (error) => error.message,
        );
    if (view !== current) return;
    byId("trouble").textContent = plain(trouble);
    if (!hasToken()) return show();
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
  }
}

function show() {
  current = hasToken() ? viewOf(location.hash) : null;
  byId("sign-in").hidden = hasToken();
  byId("sign-out").hidden = !hasToken();
  document.querySelector("main").replaceChildren(...(current?.nodes ?? []));
  if (current) keepFresh(current);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  // A header can hold nothing else, and no token does.
  signIn(byId("token").value.replace(/[^!-~]/g, ""));
  byId("token").value = "";
  show();
});
byId("sign-out").addEventListener("click", () => {
  signOut();
  show();
});
addEventListener("hashchange", show);
show();
