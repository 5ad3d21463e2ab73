// The styles to pick from, and the blend of those that are picked. A style has a `key`, which the record refers to, and a
// `label`. The key of a user's own holds its file's id, so two styles of one name are never confused.

import { fill, notify, reporting, setOptions, sleep, ui, update } from "./dom.js";
import { keepFile, keptFile, onFiles, saveFile } from "./files.js";
import { ask, patiently, settings } from "./server.js";
import { change, commit, freeName, state, watch } from "./work.js";

// The user's styles that are not removed, or that `value` still refers to.
function ownStyles(value = state.work) {
  return state.styles.filter(({ key, isRemoved }) => !isRemoved || JSON.stringify(value).includes(key));
}

export const allStyles = () => [...ownStyles(), ...settings.styles];
const knownStyles = () => [...state.styles, ...settings.styles];
const styleOf = key => knownStyles().find(style => style.key === key) ?? { key, label: key, adapter: key };

// A removed style is kept for as long as Undo or a take can bring it back.
state.styles = ownStyles([state.work, state.undo, state.redo, state.takes]);

export const blendLabel = blend =>
  Object.entries(blend ?? {}).map(([key, strength]) => styleOf(key).label + (strength === 1 ? "" : ` ${strength}`)).join(" + ");

// The choices of a row's style, as JSON.
export function setStyleOptions(select, chosen) {
  const blends = [null, {}, ...allStyles().map(({ key }) => ({ [key]: 1 })), chosen];
  const labels = blends.map(blend => [JSON.stringify(blend), blend ? blendLabel(blend) || "No style" : "The picked styles"]);
  setOptions(select, [...new Map(labels)]);
}

// Put styles among the user's own, beside any of the same name.
export function shelve(styles) {
  for (const style of styles.filter(({ key }) => !state.styles.some(own => own.key === key))) {
    state.styles.unshift({ ...style, label: freeName(style.label, knownStyles().map(({ label }) => label)) });
  }
  commit();
}

// The styles of one adapter share its strength.
const siblings = (work, key) => Object.keys(work.blend).filter(other => styleOf(other).adapter === styleOf(key).adapter);

export function togglePick(work, key) {
  if (key in work.blend) delete work.blend[key];
  else work.blend[key] = work.blend[siblings(work, key)[0]] ?? 1;
  work.isEdited = true;
}

function setStrength(key, strength, isDraft) {
  change(work => {
    for (const other of siblings(work, key)) work.blend[other] = strength;
    work.isEdited = true;
  }, isDraft);
}

async function saveStyle(style) {
  saveFile(await keptFile(style.adapter), `${style.label}.safetensors`);
  style.isSaved = true;
  commit();
}

function removeStyle(style) {
  if (!style.isSaved && !confirm(`${style.label} has not been saved. Remove it?`)) return;
  style.isRemoved = true;
  change(work => {
    for (const blend of [work.blend, ...[...work.clips, ...work.segments].map(row => row.style)]) delete blend?.[style.key];
  });
}

// Thumbnails are fetched one by one, once in view, and only while the stage is not waiting for the model.
const thumbnails = new Map(), inView = new Set();
let isFetching, fetching;
const observer = new IntersectionObserver(entries => {
  for (const { target, isIntersecting } of entries) inView[isIntersecting ? "add" : "delete"](target);
  fetchThumbnails();
});

async function fetchThumbnails() {
  if (isFetching) return;
  isFetching = true;
  for (let key; (key = [...inView].find(tile => !thumbnails.has(tile.value))?.value);) {
    while (ui.stage.matches("[aria-busy=true], :has([aria-busy=true])")) await sleep(200);
    const { signal } = fetching = new AbortController();
    try {
      thumbnails.set(key, `url(${URL.createObjectURL(await patiently(() => ask("thumbnail", { key }, { signal })))})`);
    } catch {
      if (!signal.aborted) thumbnails.set(key, "none"); // picking the style shows what is wrong with it
    }
    showTiles();
  }
  isFetching = false;
}

export const interruptThumbnail = () => fetching?.abort();

function showTiles() {
  fill(ui.styles, allStyles(), (tile, { key, label, action }) => {
    update(tile, { value: key, title: action ?? label, ariaPressed: key in state.work.blend });
    tile.onclick = () => change(work => togglePick(work, key));
    tile.classList.toggle("own", state.styles.some(own => own.key === key));
    tile.querySelector("i").style.backgroundImage = thumbnails.get(key) ?? "";
    update(tile.querySelector("span"), { textContent: label });
    observer.observe(tile);
  });
}

watch(() => {
  showTiles();
  fetchThumbnails();
  fill(ui.blend, Object.entries(state.work.blend), (row, [key, value]) => {
    const [name, slider, output, remove] = row.children;
    name.textContent = slider.ariaLabel = styleOf(key).label;
    [slider.value, output.value] = [value, Number(value).toFixed(2)];
    slider.oninput = slider.onchange = ({ type }) => setStrength(key, slider.valueAsNumber, type === "input");
    remove.onclick = () => change(work => togglePick(work, key));
  });
  fill(ui.own, ownStyles(), ({ children: [save, remove] }, style) => {
    save.textContent = `${style.isSaved ? "Saved:" : "Save"} ${style.label}.safetensors`;
    [save.onclick, remove.onclick] = [reporting(() => saveStyle(style)), () => removeStyle(style)];
  });
});

onFiles(ui.adapter, async ([[, file]]) => {
  const styles = await ask("read_style", await keepFile(file), { warn: text => notify(text, "warning") });
  shelve(styles.map(style => ({ ...style, isSaved: true })));
  change(work => togglePick(work, styles[0].key));
});
