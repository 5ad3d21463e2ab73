// Undo, the list of takes, and the work as a file.

import { fill, notify, reporting, ui, update } from "./dom.js";
import { filesOf, keepFile, keptFile, onFiles, saveFile } from "./files.js";
import { asTake, blendOf, recipeOf, restore, seeded, subjectOf } from "./recipe.js";
import { blendLabel, shelve } from "./styles.js";
import { addTakes, asWork, change, state, step, watch } from "./work.js";
import { fromBase64 } from "./player/actor.js";

const FORMAT = "mdm-studio-work", VERSION = 1;

const base64 = blob => new Promise((resolve, reject) => {
  const reader = Object.assign(new FileReader(), { onload: () => resolve(reader.result.replace(/^.*?,/, "")), onerror: reject });
  reader.readAsDataURL(blob);
});

async function saveWork() {
  change();
  const { work, takes, styles } = state, files = {};
  for (const id of (await filesOf([work, takes, styles])).used) {
    const file = await keptFile(id);
    files[id] = { name: file.name, base64: await base64(file) };
  }
  saveFile(new Blob([JSON.stringify({ format: FORMAT, version: VERSION, work, takes, styles, files })]), "work.mdm.json");
}

// The two lines of a take in the list.
function describe(take) {
  const { seed, tempo } = seeded(take), details = [blendLabel(blendOf(take)), tempo && `tempo ${tempo}`, seed && `seed ${seed}`];
  return [subjectOf(take), details.filter(Boolean).join(" · ")];
}

// The file's takes and styles join those that are here, and Undo brings back the record that it replaces.
async function openWork([[name, file]]) {
  let saved, files;
  try {
    saved = JSON.parse(await file.text());
    files = Object.entries(saved.files).map(([id, each]) => [new Blob([fromBase64(each.base64)]), String(each.name), id]);
    [recipeOf(asWork(saved.work)), ...saved.takes].forEach(describe);
    if (saved.format !== FORMAT || !saved.styles.every(({ key, label }) => key.trim() && label.trim())) throw new Error();
  } catch {
    throw new Error(`${name} is not a whole file of the studio's work. A manifest is opened under Clip set.`);
  }
  if (saved.version > VERSION) throw new Error(`${name} is from a newer studio. Upgrade mdm-diffusers.`);
  for (const each of files) await keepFile(...each);
  shelve(saved.styles.toReversed());
  addTakes(saved.takes);
  change(work => Object.assign(work, asWork(saved.work)));
}

watch(() => {
  [ui.undo.disabled, ui.redo.disabled] = [!state.undo.length, !state.redo.length];
  const present = JSON.stringify(asTake(recipeOf(state.work)));
  fill(ui.takes, state.takes.toReversed(), (row, take) => {
    describe(take).forEach((textContent, index) => update(row.children[index], { textContent }));
    update(row, { ariaPressed: JSON.stringify(take) === present, onclick: () => change(work => restore(work, take)) });
  });
});

ui.undo.onclick = reporting(() => step("undo"));
ui.redo.onclick = reporting(() => step("redo"));
ui.new.onclick = () => {
  change(work => Object.assign(work, asWork()));
  notify("This is a blank start. Undo brings back your work.", "warning");
};
ui.save.onclick = reporting(saveWork);
onFiles(ui.open, openWork);
addEventListener("keydown", event => {
  const letter = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
  if ((letter !== "z" && letter !== "y") || event.target.matches("textarea, [type=text], [type=number]")) return;
  event.preventDefault();
  step(letter === "y" || event.shiftKey ? "redo" : "undo");
});
