// What the server and its providers are doing now.

/** @import { Load, ProviderLoad } from "#api" */

import { client } from "../app/state.js";
import { formatCount } from "../ui/text.js";
import { gauge, heading, healthPill, section, table, tiles } from "./layout.js";

export const live = section({
  isLive: true,
  load: () => /** @type {Promise<Load>} */ (client.request("GET", "load")),
  view: ({ running, loaded, viewers, providers }) => [
    heading("Live", "Updated every second."),
    tiles({
      "Turns running": formatCount(running),
      "Conversations in memory": formatCount(loaded),
      // `viewers` is the API's name for the count of subscribers.
      Viewers: formatCount(viewers),
    }),
    table({
      label: "Providers",
      columns: ["Provider", "Health", "Running", "#In the queue"],
      rows: providers.map(row),
    }),
  ],
});

/** @param {ProviderLoad} provider */
function row({ id, reachable, running, waiting, max_concurrency: limit }) {
  const load = limit
    ? [`${running} of ${limit}`, gauge(`Places taken at ${id}`, running, limit)]
    : formatCount(running);
  return { cells: [id, healthPill(reachable), load, formatCount(waiting)] };
}
