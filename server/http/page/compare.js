// Several jobs' curves together.

import { get, jobPath } from "./api.js";
import { curve, heldOut, throughput } from "./curves.js";
import { el, fill, table } from "./dom.js";
import * as format from "./format.js";
import { Plot } from "./plot.js";

export function comparison(ids) {
  const plots = new Map();
  const jobs = el("div", {});
  const grid = el("div", { class: "plots" });
  function plot(title, options) {
    if (!plots.has(title)) {
      plots.set(title, new Plot(title, options));
      grid.append(plots.get(title).node);
    }
    return plots.get(title);
  }

  async function refresh() {
    const all = await Promise.all(ids.map((id) => get(jobPath(id))));
    fill(
      jobs,
      table(
        ["Job", "Name", "State", "Step", "Loss"],
        all.map(({ job }) => [
          el("a", { href: `#/job/${job.id}` }, job.id),
          job.name,
          format.state(job.state),
          format.steps(job),
          format.loss(job),
        ]),
      ),
    );
    // Every plot has a series for each job, so that a job keeps its colour.
    const each = (points) =>
      all.map((details) => ({
        name: `${details.job.name} (${details.job.id.slice(0, 4)})`,
        points: points(details),
      }));
    plot("Loss").show(each((details) => curve(details, (step) => step.loss)));
    plot("Learning rate", { zero: true }).show(
      each((details) => curve(details, (step) => step.learning_rate)),
    );
    plot("Tokens a second", { zero: true }).show(each((details) => curve(details, throughput)));
    for (const set of new Set(all.flatMap(heldOut).map(({ name }) => name))) {
      plot(`Held-out loss: ${set}`).show(
        each((details) => heldOut(details).find(({ name }) => name === set)?.points ?? []),
      );
    }
  }
  return { nodes: [jobs, grid], refresh };
}
