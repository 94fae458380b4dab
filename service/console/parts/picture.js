// The pictures of past predictions: the server's thumbnails, or files in a folder that the user picks.

import { useEffect, useMemo, useState } from "preact/hooks";
import { call } from "../api.js";
import { html } from "../html.js";

const AHEAD = 4; // pictures that are fetched before their turn

/** @typedef {Map<string, File[]>} Folder Its files, by name. */

/** @param {{blob: Blob, alt: string}} props */
export function Picture({ blob, alt }) {
  const url = useMemo(() => URL.createObjectURL(blob), [blob]);
  const [broken, setBroken] = useState("");
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  if (broken === url) return html`<p class="picture muted">The browser cannot show this file.</p>`;
  return html`<img key=${url} class="picture" src=${url} alt=${alt} onError=${() => setBroken(url)} />`;
}

/** @param {string} path */
const portable = (path) => `/${path.normalize("NFC").replaceAll("\\", "/")}`;

/** @param {string} path */
const nameIn = (path) => portable(path).split("/").at(-1) ?? "";

/** @param {Iterable<File>} files @returns {Folder} */
function folderOf(files) {
  const folder = new Map();
  for (const file of files) folder.set(nameIn(file.name), [...(folder.get(nameIn(file.name)) ?? []), file]);
  return folder;
}

/**
 * The one file whose path ends as the ref does. A wrong picture would get a wrong label, so it never guesses.
 * @param {Folder} folder @param {string} ref @param {string} stream
 */
function fileFor(folder, ref, stream) {
  const fitting = (folder.get(nameIn(ref)) ?? []).filter((file) => {
    const [path, wanted] = [portable(file.webkitRelativePath), portable(ref)];
    return path.endsWith(wanted) || wanted.endsWith(path);
  });
  const inOwnFolder = fitting.filter((file) => portable(file.webkitRelativePath).includes(portable(`${stream}/`)));
  return [fitting, inOwnFolder].find((files) => files.length === 1)?.[0];
}

/**
 * Fetches those of the next few predictions. One is null if the server has none, and undefined until that is known.
 * @param {Prediction[]} next
 * @returns {Record<string, Blob | null | undefined>}
 */
function useThumbnails(next) {
  const [blobs, setBlobs] = useState(/** @type {Record<string, Blob | null>} */ ({}));
  const asked = useMemo(() => new Set(), []);
  useEffect(() => {
    for (const { id } of next.filter(({ id }) => !asked.has(id))) {
      /** @param {Blob | null} blob */
      const keep = (blob) => setBlobs((earlier) => ({ ...earlier, [id]: blob }));
      asked.add(id);
      call("GET", `v1/predictions/${id}/image`).then(keep, ({ status }) =>
        status === 404 ? keep(null) : asked.delete(id),
      );
    }
  });
  return blobs;
}

/**
 * That of the first prediction: the server's own, or else a file of the chosen folder.
 * @param {Prediction[]} todo @param {string} stream
 */
export function usePicture(todo, stream) {
  const [folder, setFolder] = useState(/** @type {Folder | null} */ (null));
  const [thumbnails, past] = [useThumbnails(todo.slice(0, AHEAD)), todo.at(0)];
  const thumbnail = past && thumbnails[past.id];
  return {
    blob: thumbnail === null && folder ? (fileFor(folder, past?.ref ?? "", stream) ?? null) : thumbnail,
    hasFolder: Boolean(folder),
    /** @param {Iterable<File>} files */
    chooseFolder: (files) => setFolder(folderOf(files)),
  };
}
