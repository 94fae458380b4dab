import { POINTS, drawBars, drawLines, element, percent } from "./charts.js";

const PAGE = 500; // streams that are read
const SHOWN = 24; // of those, the worst first
const STATES = ["fallen back", "shifted", "familiar", "new"];
const POLL_MILLISECONDS = 1000;
const SHIFTED = 5; // as in the alert rules
const FEW_LABELS = 20;
const SETTLED = 32; // images, before a stream's signs mean anything

const byId = (id) => document.getElementById(id);
const cards = new Map(); // by a stream's address
const pageStarts = [""];
let model, nextPage, lastAnswer, pollFailed;

async function call(method, path, body) {
  const key = sessionStorage.getItem("key");
  const headers = key ? { Authorization: `Bearer ${key}` } : {};
  if (body instanceof File) headers["Content-Type"] = "application/octet-stream";
  else if (body) body = JSON.stringify(body);
  const reply = await fetch(path, { method, headers, body }).catch(() => {
    throw new Error("The server does not answer. The figures here are the last that it gave.");
  });
  const content = await reply.json();
  byId("sign-in").hidden = reply.status !== 401;
  if (reply.status === 401) {
    document.querySelector("main").hidden = true;
    throw new Error(key ? "That API key is not known." : "");
  }
  if (!reply.ok) throw new Error(content.error.message);
  return content;
}

/** Handles an event, and shows what went wrong. */
function on(target, type, action) {
  target.addEventListener(type, async (event) => {
    event.preventDefault();
    byId("problem").textContent = "";
    try {
      await action(event);
    } catch (error) {
      byId("problem").textContent = error.message;
    }
  });
}

function address(stream, route = "") {
  return `v1/streams/${encodeURIComponent(stream.name)}${route}?owner=${encodeURIComponent(stream.owner)}`;
}

const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const nameOf = (stream) => (stream.owner === "local" ? stream.name : `${stream.owner} / ${stream.name}`);

function stateOf(stream) {
  if (stream.fallen_back) return "fallen back";
  return stream.images < SETTLED ? "new" : stream.shift > SHIFTED ? "shifted" : "familiar";
}

/** Sums the streams up, and returns those to show. */
function chosen(streams) {
  const wanted = byId("filter").value.trim().toLowerCase();
  const found = streams.filter((stream) => nameOf(stream).toLowerCase().includes(wanted));
  const troubles = STATES.slice(0, 2).map((state) => `${streams.filter((s) => stateOf(s) === state).length} ${state}`);
  const cut = found.length > SHOWN ? [`showing the ${SHOWN} worst`] : [];
  byId("summary").textContent = [counted(streams.length, "stream"), ...troubles, ...cut].join(" · ");
  return found.sort((a, b) => STATES.indexOf(stateOf(a)) - STATES.indexOf(stateOf(b))).slice(0, SHOWN);
}

function showModel() {
  const { backbone, fingerprint, runtime, validation } = model;
  const facts = [backbone, `${runtime.precision} on ${runtime.device}`, validation ? `${percent(validation.accuracy)} on validation` : "imported"];
  byId("identity").textContent = [...facts, fingerprint].join(" · ");
  for (const part of ["classes", "domains"]) {
    byId(part).replaceChildren(...model[part].map((name) => element("li", { textContent: name })));
  }
  byId("truth").replaceChildren(...model.classes.map((name) => new Option(name, name)));
}

function newCard(stream) {
  const view = byId("stream").content.firstElementChild.cloneNode(true);
  const name = nameOf(stream);
  const [mode, reset] = [view.querySelector(".mode"), view.querySelector(".reset")];
  view.querySelector(".name").textContent = view.ariaLabel = name;
  mode.ariaLabel = `Mode of ${name}`;
  reset.ariaLabel = `Reset ${name}`;
  const card = { view, history: [], option: new Option(name, address(stream, "/predict")), changed: 0 };
  on(mode, "change", async () => {
    card.changed = Infinity;
    await call("PUT", address(stream), { mode: mode.value }).finally(() => (card.changed = performance.now()));
  });
  on(reset, "click", async () => {
    if (confirm(`Forget what ${name} has learnt?`)) await call("POST", address(stream, "/reset"));
  });
  return card;
}

function showStream(card, stream, asked) {
  const part = (selector) => card.view.querySelector(selector);
  card.history = [...card.history.slice(1 - POINTS), stream];
  const past = (field) => card.history.map((report) => report[field]);

  part(".badge").textContent = part(".badge").dataset.state = stateOf(stream);
  const counts = [counted(stream.images, "image"), counted(stream.labels, "label")];
  part(".counts").textContent = [stream.method, ...counts, ...(stream.locked ? ["locked"] : [])].join(" · ");
  if (asked > card.changed) part(".mode").value = stream.mode; // an older report must not undo a choice

  const { recent_frozen_accuracy: frozen, estimated_accuracy: estimate, estimated_accuracy_range: range } = stream;
  const measured = stream.labels < FEW_LABELS ? null : stream.recent_accuracy;
  part(".accuracy b").textContent = (measured ?? estimate) === null ? "–" : percent(measured ?? estimate);
  part(".accuracy span").textContent = measured === null ? `estimated${range ? `, ${range.map(percent).join(" to ")}` : ""}` : `against ${percent(frozen)} frozen`;
  const lines = { frozen: past("recent_frozen_accuracy"), estimate: past("estimated_accuracy") };
  drawLines(part(".accuracy svg"), { ...lines, adapted: past("recent_accuracy") }, 0.7, 1, (v) => `${Math.round(100 * v)}%`);
  for (const [sign, digits, high] of [["shift", 1, 2 * SHIFTED], ["entropy", 2, 1]]) {
    part(`.${sign} b`).textContent = stream[sign]?.toFixed(digits) ?? "–";
    drawLines(part(`.${sign} svg`), { [sign]: past(sign) }, 0, high, (v) => v.toFixed(digits - 1));
  }
}

async function refresh() {
  if (!model) {
    model = await call("GET", "v1/model");
    showModel();
  }
  const [asked, start] = [performance.now(), pageStarts.at(-1)];
  const { streams, next } = await call("GET", `v1/streams?limit=${PAGE}&after=${encodeURIComponent(start)}`);
  if (start !== pageStarts.at(-1)) return;
  const listed = new Map(chosen(streams).map((stream) => [address(stream), stream]));
  for (const [key, card] of cards) {
    if (listed.has(key)) continue;
    card.view.remove();
    if (!card.option.selected) card.option.remove();
    cards.delete(key);
  }
  const focused = document.activeElement; // a card that moves would lose it
  [...listed].forEach(([key, stream], place) => {
    if (!cards.has(key)) {
      cards.set(key, newCard(stream));
      byId("target").add(cards.get(key).option);
    }
    const [card, there] = [cards.get(key), byId("streams").children[place] ?? null];
    if (card.view !== there) byId("streams").insertBefore(card.view, there);
    showStream(card, stream, asked);
  });
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
  nextPage = next;
  byId("next").hidden = next === null;
  byId("previous").hidden = pageStarts.length === 1;
  byId("overview").hidden = !(byId("no-streams").hidden = streams.length > 0);
  document.querySelector("main").hidden = false;
}

async function poll() {
  const start = performance.now();
  try {
    if (byId("sign-in").hidden && !document.hidden) {
      await refresh();
      if (pollFailed) byId("problem").textContent = "";
      pollFailed = false;
    }
  } catch (error) {
    byId("problem").textContent = error.message;
    pollFailed = true;
    model = null; // the server may come back with another bundle
  }
  setTimeout(poll, Math.max(POLL_MILLISECONDS, 5 * (performance.now() - start))); // a long list is read less often
}

async function predict(file) {
  if (!file) return;
  byId("answer").hidden = byId("preview").hidden = true;
  const query = `explain=true&top_k=5&ref=${encodeURIComponent(file.name)}`;
  const path = byId("target").value ? `${byId("target").value}&${query}` : `v1/predict?${query}`;
  [lastAnswer] = (await call("POST", path, file)).predictions;
  const { label, frozen_label: frozen, probabilities, heads } = lastAnswer;
  URL.revokeObjectURL(byId("preview").src);
  byId("preview").src = URL.createObjectURL(file);
  byId("verdict").textContent = label === frozen ? label : `${label} (frozen: ${frozen})`;
  const largestFirst = (rows) => rows.sort((a, b) => b[1] - a[1]);
  drawBars(byId("chances"), largestFirst(Object.entries(probabilities)));
  drawBars(byId("weights"), largestFirst(heads.map((head) => [head.domain ?? "(pooled)", head.weight])).slice(0, 8));
  byId("truth").value = label;
  byId("labelled").textContent = "";
  byId("answer").hidden = false;
}

on(byId("sign-in"), "submit", async () => {
  if (/[^!-~]/.test(byId("key").value.trim())) throw new Error("That has a character that no key has. Copy it again.");
  sessionStorage.setItem("key", byId("key").value.trim());
  await refresh();
  byId("key").value = "";
});
on(byId("file"), "change", ({ target }) => predict(target.files[0]).finally(() => (target.value = "")));
on(document.body, "drop", (event) => predict(event.dataTransfer.files[0]));
on(document.body, "dragover", () => {});
on(byId("preview"), "load", ({ target }) => (target.hidden = false));
on(byId("labelling"), "submit", async () => {
  const { results } = await call("POST", "v1/labels", { labels: [{ id: lastAnswer.id, true_label: byId("truth").value }] });
  const said = { applied: "Counted, and the stream has learnt from it.", recorded: "Counted." };
  byId("labelled").textContent = said[results[0].status] ?? "The server no longer has that prediction.";
});
on(byId("filter"), "input", refresh);
on(byId("next"), "click", () => (nextPage !== pageStarts.at(-1) && pageStarts.push(nextPage), refresh()));
on(byId("previous"), "click", () => (pageStarts.length > 1 && pageStarts.pop(), refresh()));
poll();
