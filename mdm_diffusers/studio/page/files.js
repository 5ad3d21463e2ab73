// The user's files. The browser keeps a copy of each, so that neither a restart nor a change on the disk affects the work.

import { element, reporting } from "./dom.js";

const outcome = request => new Promise((resolve, reject) => {
  request.onsuccess = request.oncomplete = () => resolve(request.result);
  request.onerror = request.onabort = () => reject(new Error(`This browser cannot keep the file: ${request.error?.message}`));
});

const opening = indexedDB.open("mdm-studio");
opening.onupgradeneeded = () => opening.result.createObjectStore("files");
const database = outcome(opening), store = async mode => (await database).transaction("files", mode).objectStore("files");

export const newId = () => [...crypto.getRandomValues(new Uint8Array(16))].map(byte => byte.toString(16).padStart(2, "0")).join("");

// Keep a copy, and return the { id, name } by which the record refers to it.
export async function keepFile(blob, name = blob.name, id = newId()) {
  const bytes = await blob.arrayBuffer(), files = await store("readwrite");
  files.put({ name, bytes, time: Date.now() }, id);
  await outcome(files.transaction);
  return { id, name };
}

export async function keptFile(id) {
  const kept = await outcome((await store("readonly")).get(id));
  if (!kept) throw new Error("A file of this work is no longer in the browser. Add it again.");
  return new File([kept.bytes], kept.name);
}

// The ids of the kept files that `value` refers to, and of the others.
export async function filesOf(value) {
  const text = JSON.stringify(value), ids = await outcome((await store("readonly")).getAllKeys());
  return { used: ids.filter(id => text.includes(id)), unused: ids.filter(id => !text.includes(id)) };
}

// Delete what `value` does not refer to, but for new files, which another tab may be about to use.
export async function forgetUnused(value) {
  for (const id of (await filesOf(value)).unused) {
    const files = await store("readwrite");
    if (Date.now() - (await outcome(files.get(id)))?.time > 3_600_000) files.delete(id);
  }
}

export function saveFile(blob, name) {
  const href = URL.createObjectURL(blob);
  element("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// Pairs of a path and a file, for a dropped file or for all that is in a dropped folder.
async function unfolded(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...ends) => entry.file(...ends))]];
  const reader = entry.createReader(), found = [];
  for (let batch; (batch = await new Promise((...ends) => reader.readEntries(...ends))).length;) {
    for (const each of batch) found.push(...await unfolded(each));
  }
  return found;
}

// Call `take` with the pairs of a path and a file that are chosen in `input`, or dropped on it.
export function onFiles(input, take) {
  input.onchange = reporting(() => {
    const chosen = [...input.files].map(file => [file.webkitRelativePath || file.name, file]);
    input.value = ""; // so that choosing the same file again is a change too
    return chosen.length && take(chosen);
  });
  input.ondrop = reporting(async ({ dataTransfer }) => {
    const dropped = await Promise.all([...dataTransfer.items].filter(item => item.kind === "file").map(item => {
      const entry = item.webkitGetAsEntry(), file = item.getAsFile();
      return entry?.isDirectory ? unfolded(entry) : [[file.name, file]];
    }));
    if (!dropped.flat().length) throw new Error("No file was dropped.");
    await take(dropped.flat());
  });
}

// A file that misses its box would otherwise replace the page.
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, event => {
  event.target.closest?.(".drop")?.classList.toggle("over", type === "dragover");
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
});
