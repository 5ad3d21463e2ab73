// A recipe is the part of the record that decides one motion. The server makes a motion from it, and from nothing else
// but the character.

import { asRow, freeName } from "./work.js";

const FIELDS = {
  action: ["prompt", "seconds", "seed"],
  edit: ["source", "sourceClip", "editPrompt", "keep", "keyframes", "seed"],
  path: ["prompt", "waypoints", "seed"],
  loop: ["prompt", "seconds", "speed", "seed"],
  timeline: ["segments", "seed"],
  set: ["clips", "row", "variant", "hands"],
};

export const sourceRecipe = ({ source, sourceClip }) => source?.recipe ?? { mode: "file", source, sourceClip };

export function recipeOf(work) {
  if (work.mode === "edit" && !work.isEdited) return sourceRecipe(work);
  const fields = ["mode", ...FIELDS[work.mode] ?? [], "blend", ...["edit", "set"].includes(work.mode) ? [] : ["tempo"]];
  const recipe = Object.fromEntries(fields.map(field => [field, work[field]]));
  const isUsed = ({ name }) => work.clips.some(({ source }) => source === name || source.startsWith(`${name}#`));
  return work.mode === "set" ? { ...recipe, sourceFiles: work.sourceFiles.filter(isUsed) } : recipe;
}

// What holds the seed: the record or a recipe itself, or in a set the row that is on the stage.
export const seeded = recipe => recipe.mode === "set" ? recipe.clips[recipe.row] ?? {} : recipe;

export function withSeed(recipe, seed) {
  const copy = structuredClone(recipe);
  seeded(copy).seed = seed;
  return copy;
}

export const randomSeed = () => String(Math.floor(Math.random() * 1e6));

// The strengths of its styles; in a set, those of the row that is on the stage.
export const blendOf = recipe => seeded(recipe).style ?? recipe.blend;

// A recipe as the list of takes keeps it: of a set, only the one clip, with its styles.
export function asTake(recipe) {
  const { mode, variant, sourceFiles } = recipe;
  return mode === "set" ? { mode, clips: [{ ...seeded(recipe), style: blendOf(recipe) }], row: 0, variant, sourceFiles } : recipe;
}

// Bring a take back into the record. In a set, it takes the place of the clip of its name, and the others stay as they are.
export function restore(work, take) {
  work.choices = [];
  if (take.mode === "file") return Object.assign(work, take, { mode: "edit", isEdited: false });
  if (take.mode !== "set") return Object.assign(work, structuredClone(take), { isEdited: true });
  const clip = asRow("clips", take.clips[0]), at = work.clips.findIndex(({ name }) => name === clip.name);
  if (!work.clips[at]?.style && JSON.stringify(clip.style) === JSON.stringify(work.blend)) clip.style = null;
  Object.assign(work, { mode: "set", row: at < 0 ? work.clips.length : at, variant: take.variant });
  work.clips[work.row] = clip;
  addSourceFiles(work, take.sourceFiles);
}

// A file takes the place of one of the same name.
export function addSourceFiles(work, files) {
  work.sourceFiles = [...new Map([...work.sourceFiles, ...files].map(file => [file.name, file])).values()];
}

export const addClip = (work, row) => {
  const name = freeName(row.name, work.clips.map(clip => clip.name));
  [work.row, work.variant] = [work.clips.push(asRow("clips", { ...row, name })) - 1, 0];
};

// What a recipe makes, in a few words.
export function subjectOf(recipe) {
  const { mode, prompt, source } = recipe, clip = recipe.sourceClip || source?.name.replace(/\.\w+$/, "");
  if (mode === "set") return seeded(recipe).name;
  if (mode === "timeline") return recipe.segments.map(segment => segment.prompt).join(", ");
  if (mode === "file" || mode === "edit") return mode === "file" ? clip : `${clip} (edit)`;
  return mode === "action" ? prompt : `${prompt} (${mode})`;
}
