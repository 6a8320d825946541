// Polls the overview on every page, and keeps its recent past for the charts.

import { get } from "./api.js";

const EVERY = 2000;
const KEPT = 300;

/** The oldest first. */
export const samples = [];

/** It has the events "sample" and "failure". */
export const pulse = new EventTarget();

export async function takeSample() {
  const sample = await get("/overview", {}, AbortSignal.timeout(5000));
  const sinceLast = sample.time_ms - (samples.at(-1)?.time_ms ?? 0);
  // A rate over a moment would be noise.
  if (sinceLast >= 0 && sinceLast < EVERY / 4) samples.pop();
  samples.push(sample);
  samples.splice(0, samples.length - KEPT);
  pulse.dispatchEvent(new CustomEvent("sample", { detail: sample }));
  return sample;
}

export async function poll() {
  await takeSample().catch((error) => pulse.dispatchEvent(new CustomEvent("failure", { detail: error })));
  setTimeout(poll, EVERY);
}
