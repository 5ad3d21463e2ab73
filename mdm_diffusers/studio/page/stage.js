// The stage shows the record: its motion on its character, beside the source, the unstyled take or other takes.

import { Actor } from "./player/actor.js";
import { Player } from "./player/player.js";
import { button, element, notify, ui } from "./dom.js";
import { asTake, recipeOf, seeded, sourceRecipe, withSeed } from "./recipe.js";
import { ask, patiently } from "./server.js";
import { blendLabel, interruptThumbnail } from "./styles.js";
import { addTakes, change, commit, shownWork, watch } from "./work.js";

// What the server has said of the character, and of the motion on the stage.
export const stage = { figure: null, motion: null, isRefused: false };
export let player;
try {
  player = new Player(ui.stage);
} catch (error) {
  notify(`${error.message} Downloads still work.`);
}

let actor, actorId, lastPlan, run = new AbortController(), drawn;
let made = new Map(); // the motions on the stage, by recipe, which the next plan may show again

// Resolves once the stage shows the record as it is now, or has refused it. True if it shows it.
export async function settled() {
  for (let waited; waited !== drawn;) await (waited = drawn);
  return !stage.isRefused;
}

// The recipes to show side by side, and which of them is the record's own.
function planOf(work) {
  const recipe = recipeOf(work), { character, hands, inPlace, choices } = work, styles = blendLabel(work.blend);
  const plan = (views, main = views.length - 1) => ({ views, main, options: { character: character?.id, hands, inPlace } });
  if (work.mode === "edit" && !work.isEdited) return plan([{ recipe, label: "Source, not yet edited" }]);
  const chosen = choices.indexOf(seeded(recipe).seed);
  if (chosen >= 0) return plan(choices.map(seed => ({ recipe: withSeed(recipe, seed), seed })), chosen);
  if (work.mode === "edit") return plan([{ recipe: sourceRecipe(work), label: "Source" }, { recipe, label: styles || "Edited" }]);
  if (work.mode === "set" || work.mode === "timeline" || !styles) return plan([{ recipe, label: styles || "Unstyled" }]);
  return plan([{ recipe: { ...recipe, blend: {} }, label: "Unstyled" }, { recipe, label: styles }]);
}

function captionOf({ label, seed }, motion, isMain) {
  const properties = { ariaBusy: !motion, className: isMain ? "own" : "" };
  if (seed === undefined) return element("b", { textContent: motion?.name ?? label, ...properties });
  const keep = () => change(work => [seeded(work).seed, work.choices] = [seed, []]);
  return button(`Keep seed ${seed}`, keep, properties);
}

// A big dot for each waypoint, and a line of small ones for its facing.
const marksOf = ({ waypoints = [] }) => waypoints.flatMap(({ x, z, facing }) => {
  const reaches = facing ? [0.06, 0.09, 0.12, 0.15, 0.18].map(share => share * actor.height) : [], angle = facing * Math.PI / 180;
  return [[+x, 0.06, +z], ...reaches.map(reach => [+x + reach * Math.sin(angle), 0.022, +z + reach * Math.cos(angle)])];
});

function draw({ views, main }, motions) {
  const { recipe } = views[main], { starts, fps } = motions[main];
  const shown = views.map((view, index) => ({
    clip: motions[index] && (motions[index].clip ??= actor.clipOf(motions[index])),
    caption: captionOf(view, motions[index], index === main),
  }));
  player.onframe = seconds => {
    const segment = recipe.segments?.[starts.findLastIndex(start => start < seconds + 0.5 / fps)];
    if (!segment || views.length > 1) return;
    shown[main].caption.textContent = [segment.prompt, blendLabel(segment.style ?? recipe.blend)].filter(Boolean).join(" · ");
  };
  const keyframes = recipe.keep === "keyframes" ? recipe.keyframes.map(frame => frame / fps) : [];
  return player.show(actor, shown, { main, marks: marksOf(recipe), ticks: [...starts.slice(1), ...keyframes] });
}

async function loadFigure(character, signal) {
  const figure = await ask("describe_character", { character }, { signal });
  const glb = player && await (await ask("character_glb", { character }, { signal })).arrayBuffer();
  const loaded = player && await Actor.load(glb, figure.stance).catch(error => {
    throw new Error(`The stage cannot draw this character: ${error.message}`);
  });
  signal.throwIfAborted();
  [stage.figure, actor, actorId, made] = [figure, loaded, character, new Map()];
  if (actor?.warning) notify(actor.warning, "warning");
}

const say = (text, kind = "error") => Object.assign(ui.message, { textContent: text, className: kind });

// Draws the record's own motion, and leaves those beside it to follow.
async function showPlan(plan, signal) {
  const { views, main, options } = plan, { character } = options, motions = [];
  const bodies = views.map(({ recipe }) => ({ recipe, ...options })), keys = bodies.map(body => JSON.stringify(body));
  const fetchMotion = async index => {
    const body = bodies[index], key = keys[index], warnings = [];
    const motion = made.get(key) ?? { ...await ask("preview", body, { signal, warn: text => warnings.push(text) }), warnings };
    signal.throwIfAborted();
    made.set(key, motions[index] = motion);
    if (index === main || "seed" in views[index]) addTakes([asTake(body.recipe)]);
  };
  if (!stage.figure || character !== actorId) await loadFigure(character, signal);
  try {
    await fetchMotion(main);
  } catch (error) {
    if (player && player.actor !== actor && !signal.aborted) player.show(actor, [{ clip: new THREE.AnimationClip() }]);
    throw error;
  }
  stage.motion = motions[main];
  ui.stage.classList.toggle("refused", stage.isRefused = false);
  say(stage.motion.warnings.join("\n"), "warning");
  made = new Map(keys.filter(key => made.has(key)).map(key => [key, made.get(key)]));
  if (!player) return;
  keys.forEach((key, index) => motions[index] = made.get(key));
  await draw(plan, motions);
  (async () => {
    for (const index of [...views.keys()].filter(each => !motions[each])) {
      await patiently(() => fetchMotion(index));
      draw(plan, motions);
    }
  })().catch(error => {
    if (signal.aborted) return;
    for (const caption of ui.stage.querySelectorAll(".views [aria-busy=true]")) caption.ariaBusy = false;
    say(`The motion beside this one cannot be made. ${error.message}`, "warning");
  });
}

watch(() => {
  const plan = planOf(shownWork());
  if (JSON.stringify(plan) === lastPlan) return;
  lastPlan = JSON.stringify(plan);
  run.abort();
  interruptThumbnail();
  const { signal } = run = new AbortController();
  [ui.stage.ariaBusy, stage.isRefused] = [true, false];
  const refuse = error => {
    if (signal.aborted) return;
    ui.stage.classList.toggle("refused", stage.isRefused = true);
    say(error.message);
  };
  drawn = patiently(() => showPlan(plan, signal), refuse).catch(refuse).then(() => {
    if (signal.aborted) return;
    commit();
    ui.stage.ariaBusy = false;
  });
});
