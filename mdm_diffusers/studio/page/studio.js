// The controls. Whatever a visitor or the server wrote goes into the page as text, never as markup.

import { show } from "./stage.js";
import { ask, connect, remember } from "./visit.js";

const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map(element => [element.id, element]));
const button = (textContent, onclick) => Object.assign(document.createElement("button"), { type: "button", textContent, onclick });
const title = format => format.slice(1).toUpperCase();
const chips = new Map(), sliders = new Map(), saveButtons = new Map(), unsaved = new Set();
let settings, shown, jobs = Promise.resolve(), jobCount = 0, isPreviewDue = false, newFigure;

// An event handler that puts any error on the stage.
const reporting = action => async event => {
  event?.preventDefault();
  ui.message.textContent = "";
  try {
    await action(event);
  } catch (error) {
    ui.message.textContent = error.message;
  }
};

// What changes the stage runs in turn, so that a clip never meets another figure's mesh.
function inTurn(job) {
  ui.stage.ariaBusy = ++jobCount > 0;
  const result = jobs.then(job).finally(() => ui.stage.ariaBusy = --jobCount > 0);
  jobs = result.catch(() => {});
  return result;
}

async function render() {
  const blend = [...sliders].map(([name, row]) => [name, row.querySelector("input").value]);
  const fields = [...new FormData(ui.shot), ...blend.flatMap(([name, value]) => [["style", name], ["strength", value]])];
  const words = [ui.prompt.value, ...blend.map(([name]) => name), ui.seed.value].join(" ").toLowerCase();
  const clips = await ask("preview", fields);
  shown = { fields, name: words.match(/[a-z\d]+/g).join("_").replace(/^a_person_/, "").slice(0, 80) };
  ui.download.disabled = false;
  ui.message.textContent = clips.at(-1).warning ?? ui.message.textContent;
  const label = blend.map(([name, value]) => value === "1" ? name : `${name} ${value}`).join(" + ");
  await show(clips, ["Unstyled", label].slice(0, clips.length), newFigure);
  newFigure = null;
}

// Changes that come faster than the answers are drawn together.
async function preview() {
  if (isPreviewDue) return;
  isPreviewDue = true;
  await inTurn(() => {
    isPreviewDue = false;
    return render();
  });
}

function pick(name, isPicked) {
  chips.get(name).ariaPressed = isPicked;
  sliders.get(name)?.remove();
  sliders.delete(name);
  if (!isPicked) return;
  const row = ui.strength.content.firstElementChild.cloneNode(true), [label, input, output] = row.children;
  label.textContent = input.ariaLabel = name;
  input.max = settings.maxStrength;
  (input.oninput = () => output.value = input.valueAsNumber.toFixed(2))();
  input.onchange = reporting(preview);
  sliders.set(name, ui.blend.appendChild(row));
}

function offer(name) {
  if (chips.has(name)) return chips.get(name);
  const chip = button(name, reporting(() => {
    pick(name, !sliders.has(name));
    return preview();
  }));
  chip.ariaPressed = false;
  chips.set(name, chip);
  return ui.styles.appendChild(chip);
}

function save(blob, name) {
  const href = URL.createObjectURL(blob);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function addStyle(file, isSaved) {
  const name = await ask("add_style", [["file", file]]);
  remember(`style ${name}`, "add_style", [["file", file]]);
  offer(name).className = "own";
  [...sliders.keys()].forEach(other => pick(other, false));
  pick(name, true);
  if (!isSaved) {
    unsaved.add(name);
    saveButtons.get(name)?.remove();
    saveButtons.set(name, ui.own.appendChild(button(`Save ${name}.safetensors`, () => {
      save(file, `${name}.safetensors`);
      unsaved.delete(name);
    })));
  }
  await preview();
}

async function train() {
  ui.start.hidden = true;
  ui.status.textContent = "Sending the clips…";
  let status, ending = "";
  try {
    await ask("start_training", [...new FormData(ui.train)]);
    ui.run.hidden = false;
    while ((status = await ask("training_status")) && status.stage !== "done") {
      const { stage, step, steps, warning, error } = status;
      if (stage === "failed") throw new Error(error);
      if (step) ui.progress.value = step / steps;
      else ui.progress.removeAttribute("value");
      const words = { waiting: "Waiting for another run to end…", preparing: "Preparing…", training: `Step ${step} of ${steps}.` };
      ui.status.textContent = `${words[stage]} ${warning}`;
      await new Promise(resolve => setTimeout(resolve, 300));
    }
    ending = status ? `Trained. ${status.warning}` : "Stopped.";
    if (status) await addStyle(new File([await ask("trained_style")], "style.safetensors"), false);
  } finally {
    ui.status.textContent = ending;
    [ui.start.hidden, ui.run.hidden] = [false, true];
  }
}

const setCharacter = file => inTurn(async () => {
  const fields = file ? [["file", file]] : [];
  newFigure = await ask("set_character", fields);
  remember("character", "set_character", fields);
  ui.mannequin.hidden = !file;
  const fitting = file ? settings.characterFormats[file.name.match(/\.\w+$/)[0].toLowerCase()] : settings.formats;
  for (const option of ui.format.options) option.text = title(option.value) + (fitting.includes(option.value) ? "" : " (mannequin)");
  ui["character-name"].textContent = file?.name ?? "Drop a rigged character";
  await render();
});

// Take the file out of an input, so that choosing the same one again is a change too.
function takeFile(input) {
  const [file] = input.files;
  input.value = "";
  return file;
}

ui.shot.onsubmit = ui.seconds.onchange = reporting(preview);
ui.prompt.onkeydown = event => event.key === "Enter" && !event.isComposing ? ui.shot.onsubmit(event) : undefined;
ui.seconds.oninput = () => ui.length.value = `${ui.seconds.valueAsNumber.toFixed(1)} s`;
ui.reroll.onclick = reporting(() => {
  ui.seed.value = Math.floor(Math.random() * 1e6);
  return preview();
});
ui.character.onchange = reporting(() => setCharacter(takeFile(ui.character)));
ui.mannequin.onclick = reporting(() => setCharacter());
ui.adapter.onchange = reporting(() => addStyle(takeFile(ui.adapter), true));
ui.clips.onchange = () => ui["clip-names"].textContent = [...ui.clips.files].map(file => file.name).join(", ") || "Drop a few clips";
ui.train.onsubmit = reporting(train);
ui.stop.onclick = reporting(() => ask("stop_training"));
ui.export.onsubmit = reporting(async () => {
  const name = shown.name + ui.format.value;
  Object.assign(ui.download, { disabled: true, textContent: "Exporting…" });
  try {
    save(await ask("export", [...shown.fields, ...new FormData(ui.export), ["name", name]]), name);
  } finally {
    Object.assign(ui.download, { disabled: false, textContent: "Download" });
  }
});
ui.message.onclick = () => ui.message.textContent = "";

// A file that misses its box would otherwise replace the page.
for (const type of ["dragover", "dragleave", "drop"]) addEventListener(type, event => {
  event.target.closest?.(".drop")?.classList.toggle("over", type === "dragover");
  if (event.target.type !== "file" && event.dataTransfer.types.includes("Files")) event.preventDefault();
});
addEventListener("beforeunload", event => (unsaved.size || ui.start.hidden) && event.preventDefault());

reporting(async () => {
  ({ settings } = await connect());
  settings.styles.forEach(offer);
  ui.seconds.max = settings.maxSeconds;
  ui.seconds.oninput();
  ui.steps.value = settings.steps;
  ui.format.append(...settings.formats.map(format => new Option(title(format), format)));
  const drops = [[ui.character, Object.keys(settings.characterFormats), ""], [ui.clips, settings.clipFormats, " and any metadata.csv"]];
  for (const [input, formats, note] of drops) {
    input.accept = formats;
    const names = formats.filter(format => format !== ".csv").map(title);
    input.parentElement.querySelector("small").textContent = `${names.join(", ")}${note}\nUp to ${settings.maxBytes / 1e6} MB`;
  }
  await setCharacter();
})();
