// What the server and its providers are doing now.

/** @import { Section } from "./page.js" */

import { h, refill } from "../app/dom.js";
import { client, on, state } from "../app/state.js";
import { count } from "../app/text.js";
import { gauge, heading, health, table, tiles } from "./parts.js";

/** @typedef {{ id: string, reachable: boolean | null, running: number, waiting: number, max_concurrency: number | null }} ProviderLoad */

/** @type {Section} */
export async function live(_, signal) {
  const element = h("div", "stack");
  const load = async () => {
    const now = await client.request("GET", "load");
    refill(element, now, () => [
      tiles({
        "Turns running": count(now.running),
        "Conversations in memory": count(now.loaded),
        Viewers: count(now.viewers),
      }),
      table("Providers", ["Provider", "Health", "Running", "#In the queue"], now.providers.map(row)),
    ]);
  };
  await load();
  on("second", () => !document.hidden && state.connection === "online" && load().catch(() => {}), signal);
  return [heading("Live", "Updated every second."), element];
}

/** @param {ProviderLoad} provider */
function row({ id, reachable, running, waiting, max_concurrency: most }) {
  return [
    id,
    health(reachable),
    most ? [`${running} of ${most}`, gauge(`Places taken at ${id}`, running, most)] : count(running),
    count(waiting),
  ];
}
