// A stream's settings. Nothing is sent until Save, and then only what was changed.

import { useState } from "preact/hooks";
import { call, streamPath } from "../api.js";
import { useAction } from "../hooks.js";
import { html } from "../html.js";
import { nameOf } from "../words.js";
import { Card, Outcome } from "./basics.js";

const CHOICES = {
  mode: {
    live: "live: learn, and answer with it",
    shadow: "shadow: learn, but answer as frozen",
    pinned: "pinned: learn no more",
  },
  method: {
    refit: "refit: the safe default",
    frozen: "frozen: do not learn",
    "retrain-heads": "retrain-heads: train the last layers",
    "retrain-all": "retrain-all: train the whole model",
  },
  expected_mix: { "": "unknown", even: "all equally common", sources: "as in training" },
};
const LISTED = "listed"; // shares that were given class by class

/** @param {StreamReport} stream @returns {Record<string, string>} */
const asTyped = ({ mode, method, expected_mix: mix, max_error: error }) => ({
  mode,
  method,
  expected_mix: mix && typeof mix === "object" ? LISTED : (mix ?? ""),
  max_error: error === null ? "" : String(Number((100 * error).toPrecision(6))),
});

/** @param {{stream: StreamReport, onChange: () => void}} props */
export function SettingsForm({ stream, onChange }) {
  const [draft, setDraft] = useState(/** @type {Record<string, string>} */ ({}));
  const [saved, action] = [asTyped(stream), useAction()];
  const changes = Object.entries(draft).filter(([name, value]) => value !== saved[name]);
  /** @param {string} name */
  const field = (name) => ({
    id: name,
    value: draft[name] ?? saved[name],
    onInput: (/** @type {any} */ event) => setDraft({ ...draft, [name]: event.target.value }),
  });
  /** @param {string} name @param {Record<string, string>} choices */
  const menu = (name, choices) =>
    html`<select ...${field(name)}>${Object.entries(choices).map(([value, text]) => html`<option value=${value}>${text}</option>`)}</select>`;

  /** @param {Event} event */
  const save = (event) => {
    event.preventDefault();
    const forgets = changes.some(([name]) => name === "method");
    if (forgets && !confirm(`Another method forgets what ${nameOf(stream)} has learnt. Go on?`)) return;
    action.run(async () => {
      if (!changes.length) return "Nothing has changed.";
      const typed = changes.map(([name, value]) => [
        name,
        (name === "max_error" ? Number(value) / 100 : value) || null,
      ]);
      await call("PUT", streamPath(stream), Object.fromEntries(typed));
      setDraft({});
      onChange();
      return "Saved.";
    });
  };
  const reset = () => {
    if (!confirm(`Forget what ${nameOf(stream)} has learnt? Its settings and past predictions stay.`)) return;
    action.run(async () => {
      await call("POST", streamPath(stream, "/reset"));
      onChange();
      return "The stream has been reset.";
    });
  };
  /** @type {Record<string, string>} */
  const ownMix = saved.expected_mix === LISTED ? { [LISTED]: "as listed by class" } : {};
  return html`
    <${Card} title="Settings" about=${stream.locked ? "An operator has locked this stream, so only an operator can change it." : ""}>
      <form class="settings" onSubmit=${save}>
        <label for="mode">Mode</label> ${menu("mode", CHOICES.mode)}
        <label for="method">Method</label> ${menu("method", CHOICES.method)}
        <label for="expected_mix">Classes here are</label> ${menu("expected_mix", { ...CHOICES.expected_mix, ...ownMix })}
        <label for="max_error">Errors allowed, %</label>
        <input ...${field("max_error")} type="number" min="0.01" max="99" step="any" placeholder="any" />
        <p class="muted">With a limit on errors, the answers that labels cannot vouch for are sent to a person.</p>
        <div class="row">
          <button class="primary">Save</button>
          ${changes.length > 0 && html`<button type="button" onClick=${() => setDraft({})}>Discard</button><span class="muted">Not saved yet</span>`}
          <button type="button" class="last" onClick=${reset}>Reset the stream</button>
        </div>
      </form>
      <${Outcome} ...${action} />
    <//>`;
}
