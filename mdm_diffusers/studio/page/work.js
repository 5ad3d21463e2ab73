// The one record of the user's work. The form, the stage, the download and the saved file all derive from it.
// It is plain JSON, in which a file is { id, name } and numbers are text, as typed. The browser keeps it between visits.

import { notify } from "./dom.js";

const KEY = "mdm-studio-1-", MAX_UNDO = 100, MAX_TAKES = 500;

// Each list's blank row. A row's `style` is null for the picked styles, or else strengths by style.
const ROWS = {
  waypoints: { x: "0", z: "0", time: "", facing: "" },
  segments: { prompt: "a person walks forward", seconds: "", style: null },
  clips: {
    name: "clip", prompt: "", style: null, seed: "0", seconds: "", loop: false, speed: "", variants: "1", start: "", end: "",
    direction: "", mirror: "", source: "", hands: "", in_place: "", root_motion: "",
  },
  sourceFiles: { id: "", name: "", clips: [] },
  lessonFiles: { id: "", name: "", clips: [], clip: "" },
};

const BLANK = {
  mode: "action", prompt: "a person walks forward", seconds: "", seed: "0", tempo: "", blend: {},
  choices: [], // seeds that are shown side by side
  speed: "",
  waypoints: [{}, { z: "2" }],
  segments: [{ seconds: "4" }, { prompt: "a person jumps" }],
  source: null, // a file with its `clips`, or the `recipe` of an earlier take with a `name`
  sourceClip: "", keep: "", keyframes: [], editPrompt: "", isEdited: false,
  clips: [
    { name: "idle", prompt: "a person stands still", loop: true, speed: "0" },
    { name: "walk", prompt: "a person walks forward", loop: true, speed: "1.2" },
  ],
  sourceFiles: [], // which the set's clips may be made from
  row: 0, variant: 0, // the clip of the set that is on the stage
  character: null, hands: "",
  format: ".glb", fps: "30", inPlace: false, rootMotion: false, scope: "set",
  lessonFiles: [], lessonName: "", teaches: "style", action: "", steps: "",
};

// `value` with every field of `blank`, and in its shape, whatever was stored or opened.
function conformed(value, blank) {
  return Object.fromEntries(Object.entries(blank).map(([field, usual]) => {
    const given = value?.[field], fits = typeof given === typeof usual && Array.isArray(given) === Array.isArray(usual);
    const kept = fits ? given ?? structuredClone(usual) : structuredClone(usual);
    return [field, blank === BLANK && field in ROWS ? kept.map(row => conformed(row, ROWS[field])) : kept];
  }));
}

export const asWork = value => conformed(value, BLANK);
export const asRow = (list, value) => conformed(value, ROWS[list]);

// `work` is the record, `undo` and `redo` are its other versions, and `beforeDraft` is it without what is being typed.
// What was made stays out of Undo's reach: the recipes of the `takes` that were drawn, the user's own `styles`, and the
// training `run`. Each group is stored apart, so that a tab which adds a take does not write over another's typing.
const GROUPS = { work: { work: {}, beforeDraft: null, undo: [], redo: [] }, takes: { takes: [] }, styles: { styles: [] }, run: { run: null } };
const stored = {}, listeners = [];
export const state = {};

const textOf = group => JSON.stringify(Object.fromEntries(Object.keys(GROUPS[group]).map(field => [field, state[field]])));

function load(group) {
  Object.assign(state, structuredClone(GROUPS[group]), JSON.parse(localStorage.getItem(KEY + group)));
  state.work = asWork(state.work);
  stored[group] = textOf(group);
}
Object.keys(GROUPS).forEach(load);

// Call `listener` after each change, and once at the start.
export const watch = listener => listeners.push(listener);

// The record without what is still being typed. This is what the stage shows and the download holds.
export const shownWork = () => state.beforeDraft ?? state.work;

// If the browser's storage is full, the oldest steps of Undo make room.
function store() {
  try {
    for (const group in GROUPS) {
      const text = textOf(group);
      if (text !== stored[group]) localStorage.setItem(KEY + group, text);
      stored[group] = text;
    }
  } catch {
    if (state.undo.splice(0, Math.ceil(state.undo.length / 4)).length) store();
    else notify("This browser cannot keep your work over a reload, because its storage is full. Use Save.");
  }
}

// Keep and show any change to `state`.
export function commit() {
  store();
  for (const listener of listeners) listener();
}

// Apply `edit` to a copy of the record. A draft is kept too, but reaches the stage and Undo only with the next change.
export function change(edit = () => {}, isDraft = false) {
  const before = shownWork(), work = structuredClone(state.work);
  edit(work);
  work.row = Math.max(0, Math.min(work.row, work.clips.length - 1));
  [state.work, state.beforeDraft] = [work, isDraft ? before : null];
  if (!isDraft && JSON.stringify(work) !== JSON.stringify(before)) {
    [state.undo, state.redo] = [[...state.undo, before].slice(-MAX_UNDO), []];
  }
  commit();
}

// "undo" or "redo".
export function step(from) {
  change();
  if (!state[from].length) return;
  state[from === "undo" ? "redo" : "undo"].push(state.work);
  state.work = asWork(state[from].pop());
  commit();
}

export function addTakes(recipes) {
  const known = new Set(state.takes.map(take => JSON.stringify(take)));
  const added = recipes.filter(recipe => known.size < known.add(JSON.stringify(recipe)).size);
  state.takes = [...state.takes, ...added].slice(-MAX_TAKES);
  if (added.length) commit();
}

// `name`, with a number if it is taken.
export function freeName(name, taken) {
  const used = new Set(taken.map(each => each.toLowerCase()));
  let free = name;
  for (let number = 2; used.has(free.toLowerCase()); number++) free = `${name}${number}`;
  return free;
}

// Every tab shows the same work.
addEventListener("storage", ({ key, newValue }) => {
  const group = key?.slice(KEY.length);
  if (!(newValue && key.startsWith(KEY) && group in GROUPS)) return;
  load(group);
  commit();
});
