// The clip set: a button for each clip, the fields of the one on the stage, and its manifest.

import { button, fill, notify, reporting, setOptions, ui, update } from "./dom.js";
import { keepFile, onFiles, saveFile } from "./files.js";
import { readClipFile } from "./form.js";
import { addClip, addSourceFiles, randomSeed, recipeOf } from "./recipe.js";
import { ask } from "./server.js";
import { player, settled, stage } from "./stage.js";
import { allStyles } from "./styles.js";
import { asRow, change, state, watch } from "./work.js";

function play(row, variant = 0) {
  if (player) player.frame = 0;
  change(work => Object.assign(work, { row, variant, choices: [] }));
}

// A file's clips, as a manifest names them.
const sourcesIn = ({ name, clips }) => clips.length > 1 ? clips.map(clip => `${name}#${clip}`) : [name];

// A select's own choices, the names that it may refer to, and its present value, should that be none of them.
function offer(column, own, names) {
  const choices = new Map([...own, ...names.map(name => [name, name])]), value = state.work.clips[state.work.row][column];
  setOptions(ui.clip.elements[column], [...choices.has(value) ? choices : choices.set(value, value)]);
}

watch(() => {
  const { clips, row, variant } = state.work, others = clips.filter((_, index) => index !== row).map(({ name }) => name);
  fill(ui["clip-list"], clips, (chip, { name }, index) => {
    update(chip, { textContent: name || "…", ariaPressed: index === row, onclick: () => play(index) });
  }, button);
  if ((ui.clip.hidden = !clips.length)) return;
  for (const column of ["start", "end"]) offer(column, [["", "any pose"]], others);
  offer("mirror", [["", "no"], ["yes", "itself"]], others);
  offer("source", [["", "its action"]], [...state.work.sourceFiles.flatMap(sourcesIn), ...stage.figure?.clips ?? [], ...others]);
  const { root_motion } = ui.clip.elements, hasRoot = stage.figure?.formats.some(each => each.holdsCharacter && each.takesRootMotion);
  root_motion.disabled = !hasRoot && !clips[row].root_motion;
  const variants = stage.motion?.variants ?? [];
  ui.variants.hidden = variants.length < 2;
  fill(ui["variant-list"], variants, (chip, { name, seed }, index) => {
    update(chip, { textContent: `${name} · seed ${seed}`, ariaPressed: index === variant, onclick: () => play(row, index) });
  }, button);
});

ui["keep-variant"].onclick = reporting(async () => await settled() && change(work => {
  Object.assign(work.clips[work.row], { seed: stage.motion.variants[work.variant].seed, variants: "1" });
  work.variant = 0;
}));

async function openManifest(file) {
  const rows = await ask("read_manifest", { id: file?.id, styles: allStyles(), sourceFiles: state.work.sourceFiles });
  change(work => Object.assign(work, { clips: rows.map(row => asRow("clips", row)), row: 0, variant: 0, choices: [] }));
  notify(`The set now has these ${rows.length} clips. Undo brings back those before.`, "warning");
}

ui["add-clip"].onclick = () => {
  change(work => addClip(work, { name: "clip", prompt: "a person waves", seed: randomSeed() }));
  ui.clip.elements.name.select();
};
ui["copy-clip"].onclick = () => change(work => addClip(work, work.clips[work.row]));
ui["remove-clip"].onclick = () => change(work => {
  work.clips.splice(work.row, 1);
  work.variant = 0;
});
onFiles(ui["source-files"], async found => {
  const files = [];
  for (const [, file] of found) files.push(await readClipFile(file));
  change(work => addSourceFiles(work, files));
  notify(`${files.map(({ name }) => name).join(", ")} can now be chosen under Made from, and named in a manifest.`, "warning");
});
ui.starter.onclick = reporting(() => openManifest());
onFiles(ui.manifest, async ([[, file]]) => openManifest(await keepFile(file)));
ui["save-manifest"].onclick = reporting(async () => {
  change();
  const body = { recipe: recipeOf(state.work), styles: allStyles() };
  saveFile(await ask("write_manifest", body, { warn: text => notify(text, "warning") }), "clips.csv");
});
