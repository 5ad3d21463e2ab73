// The download is what the stage shows. Only the formats and options that can work are offered.

import { notify, reporting, setOptions, ui, update } from "./dom.js";
import { saveFile } from "./files.js";
import { blendOf, recipeOf, subjectOf } from "./recipe.js";
import { ask } from "./server.js";
import { settled, stage } from "./stage.js";
import { blendLabel } from "./styles.js";
import { change, shownWork, state } from "./work.js";

let isExporting = false;

// The record's options, as far as the format and the character allow them.
function optionsOf(work) {
  const formats = stage.figure.formats.filter(each => !each.problem), isSet = work.mode === "set" && work.scope === "set";
  const format = formats.find(each => each.extension === work.format) ?? formats.find(each => each.holdsCharacter);
  return { isSet, format, rootMotion: work.rootMotion && format.takesRootMotion };
}

const firstBytes = (text, count) => text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(count)).read);

function nameOf(work, isSet) {
  const recipe = recipeOf(work);
  const subject = isSet ? "clips" : stage.motion.name ?? subjectOf(recipe);
  const styles = blendLabel(isSet ? recipe.blend : blendOf(recipe));
  const words = [firstBytes(subject, 60), firstBytes(styles, 30), recipe.seed].join(" ").toLowerCase();
  return (words.match(/[\p{L}\p{M}\d]+(-[\p{L}\p{M}\d]+)*/gu) ?? ["motion"]).join("_").replace(/^a_person_/, "");
}

export function showDownload() {
  update(ui.download, { disabled: isExporting, textContent: isExporting ? "Exporting…" : "Download" });
  if (!stage.figure) return;
  const { isSet, format, rootMotion } = optionsOf(state.work), { elements } = ui.export;
  setOptions(elements.format, stage.figure.formats.map(({ extension, problem, holdsCharacter, holdsSet }) => {
    const note = problem ?? [!holdsCharacter && "mannequin", isSet && !holdsSet && "a ZIP"].filter(Boolean).join(", ");
    return [extension, extension.slice(1).toUpperCase() + (note && ` (${note})`), Boolean(problem)];
  }));
  elements.format.value = format.extension;
  Object.assign(elements.rootMotion, { disabled: !format.takesRootMotion, checked: rootMotion });
}

ui.export.onsubmit = reporting(async () => {
  change();
  isExporting = true;
  try {
    showDownload();
    if (!await settled()) return; // the stage says why
    const work = shownWork(), { character, hands, fps, inPlace } = work, { isSet, format, rootMotion } = optionsOf(work);
    const name = nameOf(work, isSet), naming = { fileName: name + format.extension, clipName: stage.motion.name };
    const body = { recipe: recipeOf(work), character: character?.id, hands, isSet, fps, inPlace, rootMotion, ...naming };
    const file = await ask("export", body, { warn: text => notify(text, "warning") });
    saveFile(file, isSet && !format.holdsSet ? `${name}.zip` : naming.fileName);
  } finally {
    isExporting = false;
    showDownload();
  }
});
