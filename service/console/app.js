// The frame around the screens: signing in, and which screen an address means.

import { render } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { session } from "./api.js";
import { html } from "./html.js";
import { Fleet } from "./screens/fleet.js";
import { Models } from "./screens/models.js";
import { Review } from "./screens/review.js";
import { SignIn } from "./screens/sign-in.js";
import { Stream } from "./screens/stream.js";

/** @param {string} hash */
function partsOf(hash) {
  try {
    return hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** @param {{parts: string[]}} props */
function Screen({ parts: [screen, owner, name] }) {
  if (screen === "models") return html`<${Models} />`;
  if (screen === "streams" && name) return html`<${Stream} id=${{ owner, name }} />`;
  if (screen === "review" && name) return html`<${Review} id=${{ owner, name }} />`;
  return html`<${Fleet} first=${screen === "search" ? (owner ?? "") : ""} />`;
}

function App() {
  const [visit, setVisit] = useState(0);
  const [lockedOut, setLockedOut] = useState(false);
  const main = useRef(/** @type {HTMLElement | null} */ (null));
  useEffect(() => {
    addEventListener("unauthorized", () => setLockedOut(true));
    // A file that misses its place would replace the page.
    for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());
    addEventListener("hashchange", () => {
      setVisit((count) => count + 1);
      main.current?.focus();
      scrollTo(0, 0);
    });
  }, []);
  const parts = partsOf(location.hash);
  const onModels = parts[0] === "models";
  return html`
    <header>
      <b class="brand">Acclimate</b>
      <nav aria-label="Screens">
        <a href="#/" aria-current=${onModels ? undefined : "page"}>Fleet</a>
        <a href="#/models" aria-current=${onModels ? "page" : undefined}>Models</a>
        <a href="docs">API</a>
      </nav>
      ${session.key && !lockedOut && html`<button onClick=${session.signOut}>Sign out</button>`}
    </header>
    <main ref=${main} tabindex="-1">
      ${lockedOut ? html`<${SignIn} onDone=${() => setLockedOut(false)} />` : html`<${Screen} key=${visit} parts=${parts} />`}
    </main>`;
}

render(html`<${App} />`, document.body);
