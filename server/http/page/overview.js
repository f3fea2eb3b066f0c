// The slots, the queue, and all jobs.

import { get } from "./api.js";
import { el, facts, fill, table } from "./dom.js";
import * as format from "./format.js";

export function overview(before) {
  const chosen = new Set();
  const summary = el("div", {});
  const tables = el("div", {});
  const compare = el("button", { type: "button", disabled: "" }, "Compare the ticked jobs");
  compare.addEventListener("click", () => {
    location.hash = `#/compare/${[...chosen].join(",")}`;
  });
  const showTicks = () => {
    for (const box of tables.querySelectorAll("input")) box.checked = chosen.has(box.value);
    compare.disabled = chosen.size === 0;
  };
  tables.addEventListener("change", ({ target }) => {
    chosen[target.checked ? "add" : "delete"](target.value);
    showTicks();
  });

  async function refresh() {
    const now = await get(before ? `jobs?before=${encodeURIComponent(before)}` : "jobs");
    fill(
      summary,
      facts([
        ["Slots in use", `${now.slots_used} of ${now.slots}`],
        ["Jobs waiting", now.queued],
        ["Signed in as", now.user],
        ["Version", now.version],
      ]),
    );
    fill(
      tables,
      el("h2", {}, "Running, and next in the queue"),
      jobTable(now.queue),
      el("h2", {}, "All jobs, newest first"),
      jobTable(now.jobs),
      now.older > 0 ? el("p", {}, el("a", { href: `#/before/${now.older}` }, "Older jobs")) : [],
    );
    showTicks();
  }

  return { nodes: [summary, tables, el("p", {}, compare)], refresh };
}

function jobTable(jobs) {
  if (jobs.length === 0) return el("p", { class: "faint" }, "None.");
  return table(
    [
      "",
      "Job",
      "Name",
      "Tags",
      "Owner",
      "State",
      "Step",
      "Loss",
      "Left",
      "Ranks",
      "Priority",
      "Disk",
      "Message",
    ],
    jobs.map((job) => [
      el("input", { type: "checkbox", value: job.id, "aria-label": `Compare ${job.id}` }),
      el("a", { href: `#/job/${job.id}` }, job.id),
      job.name,
      format.tags(job),
      job.owner,
      format.state(job.state),
      format.steps(job),
      format.loss(job),
      format.timeLeft(job),
      job.spec.resources.ranks,
      job.spec.priority ?? 0,
      format.disk(job),
      [job.wait_reason, job.message].filter(Boolean).join("; "),
    ]),
  );
}
