// Every stream, the worst first. The server searches, sorts and counts.

import { useEffect, useState } from "preact/hooks";
import { withQuery } from "../api.js";
import { usePolled, useTitle } from "../hooks.js";
import { html } from "../html.js";
import { Accuracy, Badge, Notice } from "../parts/basics.js";
import { addressOf, counted, LEVELS, nameOf, reasonsOf } from "../words.js";

const PAGE = 25;
const TYPING_MS = 200;

/** @param {{first: string}} props The search that the address holds. */
export function Fleet({ first }) {
  const [typed, setTyped] = useState(first);
  const [{ search, starts }, setView] = useState({ search: first, starts: [""] });
  useEffect(() => {
    if (typed === search) return;
    const timer = setTimeout(() => {
      history.replaceState(null, "", typed ? `#/search/${encodeURIComponent(typed)}` : "#/");
      setView({ search: typed, starts: [""] });
    }, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed, search]);
  const path = withQuery("v1/streams", { sort: "status", limit: PAGE, search, after: starts.at(-1) ?? "" });
  /** @type {ReturnType<typeof usePolled<StreamPage>>} */
  const { data, error } = usePolled(path, 2000);
  useTitle("Fleet");
  const next = data?.next && !starts.includes(data.next) ? data.next : null;
  return html`
    <${Notice} error=${error} data=${data} />
    <div class="row spread">
      <div>
        <h1>Fleet</h1>
        <p class="muted">A stream is one camera’s or site’s images. The worst come first.</p>
      </div>
      <input type="search" placeholder="Find a stream" aria-label="Find a stream" maxlength="200" value=${typed}
        onInput=${(/** @type {any} */ event) => setTyped(event.target.value)} />
    </div>
    ${data && html`<${Streams} page=${data} search=${search} />`}
    ${
      (next || starts.length > 1) &&
      html`
        <nav class="row" aria-label="Pages of streams">
          <button disabled=${starts.length === 1} onClick=${() => setView({ search, starts: starts.slice(0, -1) })}>Previous</button>
          <span class="muted">Page ${starts.length}</span>
          <button disabled=${!next} onClick=${() => next && setView({ search, starts: [...starts, next] })}>Next</button>
        </nav>`
    }`;
}

/** @param {{page: StreamPage, search: string}} props */
function Streams({ page: { streams, counts }, search }) {
  const total = Object.values(counts).reduce((sum, count) => sum + count);
  if (!total && search) return html`<p class="card" role="status">No stream’s name has “${search}” in it.</p>`;
  if (!total) {
    return html`<p class="card">No stream yet. One appears with its first image:${" "}
      <code>acclimate predict FOLDER --url URL --stream NAME</code></p>`;
  }
  const levels = /** @type {Level[]} */ (Object.keys(LEVELS));
  return html`
    <ul class="counts" aria-label=${counted(total, "stream")}>
      ${levels.map(
        (level) =>
          html`<li class="card ${counts[level] ? level : ""}"><strong>${counts[level].toLocaleString()}</strong> ${LEVELS[level]}</li>`,
      )}
    </ul>
    <ol class="streams card" aria-label="Streams">
      ${streams.map((stream) => html`<${Row} key=${addressOf("streams", stream)} stream=${stream} />`)}
    </ol>`;
}

/** @param {{stream: StreamReport}} props */
function Row({ stream }) {
  const [reason, ...others] = reasonsOf(stream);
  const facts = [counted(stream.images, "image"), counted(stream.labels, "label"), `model ${stream.model_name}`];
  if (stream.served?.answers === "frozen") facts.push("frozen answers");
  if (stream.mode === "pinned") facts.push("pinned");
  return html`
    <li>
      <div><${Badge} level=${stream.status.level} /></div>
      <div>
        <a class="name" href=${addressOf("streams", stream)}>${nameOf(stream)}</a>
        <p>${reason} ${others.length > 0 && html`<span class="muted">(and ${counted(others.length, "more reason")})</span>`}</p>
        <p class="muted">${facts.join(" · ")}</p>
      </div>
      <div><span class="muted">Accuracy</span><${Accuracy} of=${stream.served?.accuracy} basis=${stream.served?.basis} /></div>
    </li>`;
}
