// Teaching a style or an action. The run is in the browser's record, and asking after it starts it if the server does not
// know it, so it outlives a reload, a lost connection and a restart.

import { notify, reporting, setOptions, sleep, ui, update } from "./dom.js";
import { keepFile, newId, onFiles } from "./files.js";
import { readClipFile } from "./form.js";
import { ask, patiently, settings } from "./server.js";
import { shelve, togglePick } from "./styles.js";
import { asRow, change, commit, state, watch } from "./work.js";

const STAGES = { waiting: "Waiting for another run to end…", preparing: "Preparing…" };
const say = text => ui.status.textContent = text;
let followed;

async function finish(run, notes) {
  const file = await keepFile(await patiently(() => ask("trained_adapter", run)), `${run.name}.safetensors`, run.id);
  const styles = await patiently(() => ask("read_style", file)), isBlending = Object.keys(state.work.blend).length > 0;
  shelve(styles);
  if (!isBlending) change(work => togglePick(work, styles[0].key));
  say(`Trained${isBlending ? ", and first among the styles" : ""}. ${run.action ? `Ask for it with “${run.action}”. ` : ""}${notes}`);
}

async function follow(run) {
  let warning = "";
  try {
    for (; state.run?.id === run.id; await sleep(300)) {
      const poll = () => state.run?.id !== run.id ? {} : ask("train", run, { warn: text => warning = text });
      const { stage, step, steps, report } = await patiently(poll, () => say("Waiting for the studio to answer…"));
      if (stage === "done") return await finish(run, `${warning}\n${report}`);
      if (state.run?.id !== run.id) break;
      if (step) ui.progress.value = step / steps;
      else ui.progress.removeAttribute("value");
      say(`${STAGES[stage] ?? `Step ${step} of ${steps}.`} ${warning}`);
    }
    say("Stopped.");
    await patiently(() => ask("stop_training", run));
  } catch (error) {
    say("");
    notify(error.message);
  } finally {
    if (state.run?.id === run.id) state.run = null;
    commit();
  }
}

// More files join those that are there. One whose path is taken goes in a folder of its own.
async function addFiles(found) {
  const isUsable = path => settings.lessonFormats.some(ending => path.toLowerCase().endsWith(ending)) && !/(^|\/)\./.test(path);
  const top = `${found[0][0].split("/")[0]}/`; // of one folder, the contents, since a metadata.csv counts only at the top
  if (found.every(([path]) => path.startsWith(top))) found = found.map(([path, file]) => [path.slice(top.length), file]);
  const usable = found.filter(([path]) => isUsable(path)), taken = new Set(state.work.lessonFiles.map(({ name }) => name.toLowerCase()));
  if (taken.size + usable.length > settings.maxFiles) throw new Error(`The studio trains on up to ${settings.maxFiles} files. For more, use mdm train.`);
  let folder = "";
  for (let number = 2; usable.some(([path]) => taken.has((folder + path).toLowerCase())); number++) folder = `${number}/`;
  const rows = [];
  for (const [path, file] of usable) rows.push(asRow("lessonFiles", await readClipFile(file, folder + path)));
  change(work => work.lessonFiles.push(...rows));
  const left = found.filter(([path]) => !isUsable(path)).map(([path]) => path);
  if (left.length) notify(`Left out ${left.length} file(s) that are not clips, such as ${left[0]}.`, "warning");
}

watch(() => {
  const { work: { lessonFiles, teaches }, run } = state;
  lessonFiles.forEach(({ name, clips }, index) => {
    const [label, , chooser] = ui["lesson-files"].children[index].children;
    update(label, { textContent: name, title: name });
    setOptions(chooser, [["", `All its ${clips.length} clips`], ...clips.map(clip => [clip])]);
    chooser.hidden = clips.length < 2;
  });
  ui.train.elements.action.parentElement.hidden = teaches !== "action";
  ui["clear-files"].hidden = !lessonFiles.length;
  [ui.start.hidden, ui.run.hidden, ui.start.disabled] = [Boolean(run), !run, !lessonFiles.length];
  if (!run || followed === run.id) return;
  followed = run.id;
  follow(run);
});

onFiles(ui["lesson-clips"], addFiles);
onFiles(ui["lesson-folder"], addFiles);
ui["clear-files"].onclick = () => change(work => work.lessonFiles = []);
ui.train.onsubmit = reporting(() => {
  const { lessonFiles: files, lessonName: name, teaches, action, steps } = state.work;
  if (state.run) return;
  state.run = { id: newId(), files, name, steps, action: teaches === "action" ? action || name : null };
  say("Sending the clips…");
  change();
});
ui.stop.onclick = () => {
  state.run = null;
  commit();
};
