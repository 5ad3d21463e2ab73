// Binds each named control to the field of that name: of the record, of a row of one of its lists, or of the set's open clip.

import { button, element, fill, notify, reporting, setOptions, ui, update } from "./dom.js";
import { keepFile, onFiles } from "./files.js";
import { randomSeed, recipeOf, seeded, subjectOf } from "./recipe.js";
import { ask, settings } from "./server.js";
import { player, settled, stage } from "./stage.js";
import { allStyles, setStyleOptions, togglePick } from "./styles.js";
import { asRow, change, shownWork, state, watch } from "./work.js";

const SIDE_BY_SIDE = 4;

function placeOf(control) {
  const row = control.closest("[data-list] > *");
  return row ? [row.parentElement.dataset.list, [...row.parentElement.children].indexOf(row)] : [];
}

function holderOf(control, work) {
  const [list, index] = placeOf(control);
  return list ? work[list][index] : control.closest("#clip") ? work.clips[work.row] : work;
}

function read(control) {
  if (control.type === "checkbox") return control.checked;
  if (control.name === "style") return JSON.parse(control.value);
  return control.validity.badInput ? "not a number" : control.value;
}

function write(control, value) {
  if (control.type === "checkbox") control.checked = value;
  else if (control.type === "radio") control.checked = control.value === value;
  else if (control.name === "style") setStyleOptions(control, value), control.value = JSON.stringify(value);
  else if (read(control) !== value) control.value = value;
}

export function showFields() {
  for (const control of ui.panels.querySelectorAll("[name]")) {
    const holder = holderOf(control, state.work);
    if (holder) write(control, holder[control.name]);
  }
}

// Make the motion on the stage the source of an edit. It stays as it is until the user changes something.
function editStage(work) {
  const recipe = recipeOf(state.work);
  if (recipe.mode === "file" || (state.work.mode === "edit" && !state.work.isEdited)) return;
  Object.assign(work, { source: { recipe, name: subjectOf(recipe) }, sourceClip: "", keyframes: [], isEdited: false });
}

function addKeyframe(work) {
  work.keyframes = [...new Set([...work.keyframes, Math.floor(player?.frame ?? 0)])].sort((a, b) => a - b);
}

// What else a field's new value changes.
const EFFECTS = {
  mode(work) {
    work.choices = [];
    if (work.mode === "edit" && !stage.isRefused) editStage(work);
  },
  sourceClip: work => Object.assign(work, { keyframes: [], isEdited: false }),
  keep: work => work.keep === "keyframes" && !work.keyframes.length && addKeyframe(work),
  variants: work => work.variant = 0,
  name(work) {
    const before = shownWork().clips[work.row].name;
    if (work.clips.some(({ name }) => name === before) || !before) return;
    for (const clip of work.clips) {
      for (const column of ["start", "end", "mirror", "source"]) if (clip[column] === before) clip[column] = work.clips[work.row].name;
    }
  },
};

function onField({ target, type }) {
  const isDraft = type === "input";
  if (!target.name || (isDraft && !target.matches("textarea, [type=text], [type=number]"))) return;
  if (!isDraft) notify("");
  change(work => {
    holderOf(target, work)[target.name] = read(target);
    if (isDraft) return;
    work.isEdited ||= target.form === ui.shot && target.name !== "mode";
    EFFECTS[target.name]?.(work);
  }, isDraft);
}

// A change to the motion, which also applies an edit that is waiting.
const remake = edit => reporting(() => change(work => {
  work.isEdited = true;
  edit(work);
}));

// The buttons of a row.
const ROW_ACTIONS = { remove: null, up: -1, down: 1 };
function onRowButton({ target }) {
  const [list, index] = placeOf(target), action = Object.keys(ROW_ACTIONS).find(name => target.classList.contains(name));
  if (!list || !action) return;
  const to = index + ROW_ACTIONS[action], rows = target.closest("[data-list]").children;
  change(work => {
    const [row] = work[list].splice(index, 1);
    if (action !== "remove") work[list].splice(to, 0, row);
  });
  if (action !== "remove") rows[to].querySelector(`.${action}:enabled`)?.focus();
}

export async function readClipFile(file, name) {
  const kept = await keepFile(file, name);
  return { ...kept, clips: settings.clipHolders.some(ending => kept.name.toLowerCase().endsWith(ending)) ? await ask("list_clips", kept) : [] };
}

function showActions() {
  const taught = allStyles().filter(style => style.action).map(({ action }) => ({ name: action, group: "Taught" }));
  const actions = [...taught, ...settings.actions], groups = Object.entries(Object.groupBy(actions, ({ group }) => group));
  setOptions(ui.suggestions, actions.map(({ name }) => [name]));
  ui["known-actions"].hidden = !actions.length;
  fill(ui["known-actions"], [["", [{ name: "", text: "Pick a known action…" }]], ...groups], (group, [label, members]) => {
    update(group, { label });
    setOptions(group, members.map(({ name, text }) => [name, text]));
  }, () => element("optgroup"));
}

watch(() => {
  const { work } = state, clips = work.source?.clips ?? [];
  for (const part of document.querySelectorAll("[data-modes]")) update(part, { hidden: !part.dataset.modes.split(" ").includes(work.mode) });
  for (const list of document.querySelectorAll("[data-list]")) fill(list, work[list.dataset.list], (row, _, index) => {
    const [up, down] = row.querySelectorAll(".up, .down");
    if (up) [up.disabled, down.disabled] = [index === 0, index === work[list.dataset.list].length - 1];
  });
  update(ui["source-name"], { textContent: work.source?.name ?? "Drop a clip to edit" });
  setOptions(ui["source-clip"], clips.map(name => [name]));
  ui["source-clip"].parentElement.hidden = clips.length < 2;
  ui["edit-result"].disabled = !work.isEdited || stage.isRefused;
  ui.poses.hidden = work.keep !== "keyframes";
  fill(ui.keyframes, work.keyframes, (chip, frame, index) => {
    chip.textContent = `Frame ${frame + 1} ×`;
    chip.onclick = remake(work => work.keyframes.splice(index, 1));
  }, button);
  update(ui["character-name"], { textContent: work.character?.name ?? "Drop a rigged character" });
  ui.seed.classList.toggle("long", work.seed.length > 7);
  ui.hands.parentElement.hidden = !stage.figure?.hasFingers;
  ui.mannequin.hidden = !work.character;
  showActions();
});

ui.panels.addEventListener("input", onField);
ui.panels.addEventListener("change", onField);
ui.panels.addEventListener("click", () => notify(""), true);
ui.panels.addEventListener("click", onRowButton);
ui.shot.onsubmit = remake(() => {});
ui.shot.onkeydown = event => {
  if (event.key === "Enter" && event.target.matches("textarea") && !event.isComposing) ui.shot.onsubmit(event);
};
ui.reroll.onclick = remake(work => [seeded(work).seed, work.choices] = [randomSeed(), []]);
ui.several.onclick = remake(work => work.choices = [seeded(work).seed, ...Array.from({ length: SIDE_BY_SIDE - 1 }, randomSeed)]);
ui["known-actions"].onchange = remake(work => {
  const { value } = ui["known-actions"], teacher = allStyles().find(({ action }) => action === value);
  [work.prompt, ui["known-actions"].value] = [value, ""];
  if (teacher && !(teacher.key in work.blend)) togglePick(work, teacher.key);
});
ui["add-keyframe"].onclick = remake(addKeyframe);
ui["edit-result"].onclick = reporting(async () => await settled() && change(editStage));
ui["add-segment"].onclick = () => {
  change(work => work.segments.push(asRow("segments")));
  ui.segments.lastElementChild.querySelector("input").select();
};
ui.mannequin.onclick = () => change(work => work.character = null);

onFiles(ui.source, async ([[, file]]) => {
  const source = await readClipFile(file), own = source.clips.find(name => file.name.startsWith(`${name}.`));
  change(work => Object.assign(work, { source, sourceClip: own ?? source.clips[0] ?? "", keyframes: [], isEdited: false }));
});
onFiles(ui.character, async ([[, file]]) => {
  const character = await keepFile(file);
  await ask("describe_character", { character: character.id }, { warn: text => notify(text, "warning") });
  change(work => work.character = character);
});
