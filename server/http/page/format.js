import { el } from "./dom.js";

export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e6) return `${Number((value / 1e6).toPrecision(4))}M`;
  if (size >= 1e4) return `${Number((value / 1e3).toPrecision(4))}k`;
  if (size > 0 && size < 1e-3) return value.toExponential(1);
  return String(Number(value.toPrecision(4)));
}

export const percent = (share) => `${Number((100 * share).toPrecision(3))}%`;

export function bytes(count) {
  return count >= 2 ** 30
    ? `${(count / 2 ** 30).toFixed(1)} GiB`
    : `${Number((count / 2 ** 20).toPrecision(3))} MiB`;
}

export function duration(seconds) {
  const minutes = Math.round(seconds / 60);
  if (seconds < 90) return `${Math.ceil(seconds)} s`;
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const state = (name) => el("span", { class: `state ${name}` }, name);
export const steps = (job) => (job.total_steps > 0 ? `${job.step} of ${job.total_steps}` : "");
export const loss = (job) => (job.step > 0 ? Number(job.loss).toFixed(4) : "");
export const disk = (job) => (job.disk_bytes > 0 ? bytes(job.disk_bytes) : "");
export const timeLeft = (job) => (job.eta_seconds > 0 ? duration(job.eta_seconds) : "");

// Each tag leads to the comparison of all jobs that have it.
export const tags = (job) =>
  el(
    "span",
    {},
    job.spec.tags.map((tag) =>
      el("a", { class: "tag", href: `#/tag/${encodeURIComponent(tag)}` }, tag),
    ),
  );
