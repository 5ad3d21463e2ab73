// The player: clips of one actor side by side, with one clock and one orbit. It draws only while something changes.

import { Scenery } from "./scenery.js";

const LAPS_SHOWN = 4; // of a loop's path, on each side of the actor
const CONTROLS = `
  <div class="screen"><canvas role="img" aria-label="The motion"></canvas><div class="views"></div></div>
  <footer>
    <div class="track"><input id="scrub" type="range" value="0" aria-label="Frame"><div id="ticks"></div></div>
    <button id="play" type="button"></button>
    <span id="clock"></span>
    <small id="scale"></small>
    <label><input id="follow" type="checkbox" checked> Follow</label>
    <select id="rate" aria-label="Playback speed">
      <option value="0.25">0.25×<option value="0.5">0.5×<option value="1" selected>1×<option value="2">2×
    </select>
  </footer>`;

const { clamp } = THREE.MathUtils;
const geometryOf = points => new THREE.BufferGeometry().setFromPoints(points);

// A clip, ready to draw: its poses, the path of its hips, and the smooth track that the camera follows.
function viewOf(actor, clip, marks) {
  const keys = Math.max(1, ...clip.tracks.map(track => track.times.length)), loop = Boolean(clip.userData.loop);
  const frames = keys - loop, fps = Math.round(1000 * (keys - 1) / clip.duration) / 1000 || 20, pose = actor.poser(clip);
  const hips = Array.from({ length: keys }, (_, key) => (pose(key / fps), actor.hips.getWorldPosition(new THREE.Vector3())));
  const stride = hips[loop ? frames : 0].clone().sub(hips[0]).setY(0), laps = loop * LAPS_SHOWN, span = Math.round(fps / 2);
  const path = Array.from({ length: 2 * laps + 1 }).flatMap((_, lap) =>
    hips.slice(0, frames).map(point => point.clone().addScaledVector(stride, lap - laps)));
  const standing = Math.min(hips[0].y, 0.6 * actor.height), track = hips.map((_, key) => {
    const at = key + laps * frames, near = path.slice(Math.max(at - span, 0), at + span + 1);
    const mean = near.reduce((sum, point) => sum.add(point), new THREE.Vector3()).divideScalar(near.length);
    return mean.setY(0.47 * actor.height + Math.max(mean.y - standing - 0.15 * actor.height, 0));
  });
  const dotted = { path: geometryOf(path.map(point => point.setY(0.014))), marks: geometryOf(marks) };
  return { pose, frames, fps, loop, stride, track, ...dotted };
}

export class Player {
  frame = 0;
  onframe = () => {}; // called with the playhead's seconds, after each picture
  #laps = 0;
  #views = [];
  #orbit = new THREE.PerspectiveCamera();
  #scenery;
  #ui;
  #main;
  #playing;
  #before;
  #request;

  // Throws if the browser has no WebGL 2.
  constructor(element) {
    element.classList.add("player");
    element.insertAdjacentHTML("afterbegin", CONTROLS);
    const parts = [...element.querySelectorAll(":scope > footer [id]")].map(part => [part.id, part]);
    const ui = this.#ui = { ...Object.fromEntries(parts), canvas: element.querySelector("canvas"), views: element.querySelector(".views") };
    try {
      this.#scenery = new Scenery(ui.canvas);
    } catch {
      throw new Error("The 3D view needs WebGL 2, which is off in this browser.");
    }
    this.#orbit.position.setFromSphericalCoords(2.6, 1.36, 0.55);
    const limits = { enablePan: false, minDistance: 0.6, maxDistance: 15, maxPolarAngle: Math.PI / 2 };
    Object.assign(new THREE.OrbitControls(this.#orbit, ui.canvas), limits).addEventListener("change", () => this.#redraw());
    ui.scrub.oninput = () => this.seek(ui.scrub.valueAsNumber);
    ui.play.onclick = () => this.#setPlaying(!this.#playing);
    ui.follow.onchange = () => this.#redraw();
    ui.canvas.addEventListener("webglcontextrestored", () => this.#redraw());
    new ResizeObserver(() => this.#redraw()).observe(ui.canvas);
    this.#listenToKeys();
    this.#setPlaying(!matchMedia("(prefers-reduced-motion)").matches);
  }

  // Show `views` of the actor, each with a `clip` (or none yet) and a `caption` element. The clock is that of views[main].
  // `marks` are dots on the floor, as [x, size, z], and `ticks` are seconds to mark on the scrubber.
  // The promise is kept once they are drawn.
  show(actor, views, { main = 0, marks = [], ticks = [] } = {}) {
    const ui = this.#ui, points = marks.map(mark => new THREE.Vector3(...mark));
    if (actor !== this.actor) this.#scenery.setActor(actor);
    for (const view of this.#views) for (const geometry of [view?.path, view?.marks]) geometry?.dispose();
    this.#views = views.map(({ clip }) => clip && viewOf(actor, clip, points));
    const { frames, fps } = this.#main = this.#views[main];
    this.frame = Math.min(this.frame, ui.scrub.max = frames - 1);
    ui.views.dataset.count = views.length;
    ui.views.replaceChildren(...views.map(({ caption = "" }) => {
      const cell = document.createElement("div");
      cell.append(caption);
      return cell;
    }));
    ui.ticks.replaceChildren(...ticks.map(seconds => {
      const tick = document.createElement("i");
      tick.style.left = `${100 * seconds * fps / (frames - 1)}%`;
      return tick;
    }));
    ui.scale.textContent = `Squares are ${this.#scenery.square} m`;
    this.#redraw();
    return new Promise(resolve => document.hidden ? resolve() : requestAnimationFrame(resolve));
  }

  get actor() {
    return this.#scenery.actor;
  }

  seek(frame) {
    this.frame = clamp(frame, 0, this.#ui.scrub.max);
    this.#setPlaying(false);
  }

  #setPlaying(playing) {
    this.#ui.play.textContent = (this.#playing = playing) ? "Pause" : "Play";
    this.#redraw();
  }

  #redraw() {
    this.#request ??= requestAnimationFrame(now => this.#draw(now));
  }

  #draw(now) {
    this.#request = null;
    if (!this.#main) return;
    const ui = this.#ui, { frames, fps } = this.#main;
    if (this.#playing) this.frame += clamp(now - (this.#before ?? now), 0, 250) / 1000 * fps * ui.rate.value;
    if (ui.follow.checked) this.#laps += Math.floor(this.frame / frames);
    this.frame %= frames;
    this.#before = this.#playing ? now : null;
    const whole = ui.scrub.value = Math.floor(this.frame), screen = ui.canvas.getBoundingClientRect();
    ui.clock.textContent = `${(whole / fps).toFixed(2)} s · ${whole + 1} / ${frames}`;
    this.#scenery.clear(screen.width, screen.height);
    this.#views.forEach((view, index) => {
      const { left, bottom, width, height } = ui.views.children[index].getBoundingClientRect();
      if (view) this.#drawView(view, [left - screen.left, screen.bottom - bottom, width, height]);
    });
    this.onframe(this.frame / fps);
    if (this.#playing) this.#redraw();
  }

  // A view that is shorter than the main one holds its last pose, unless it is a loop.
  #drawView(view, box) {
    const { track, path, marks, stride, loop, frames, fps } = view, main = this.#main;
    const played = (this.frame + loop * this.#laps * main.frames) * (fps / main.fps);
    const at = loop ? played % frames : Math.min(played, frames - 1), key = Math.floor(at);
    if (this.#ui.follow.checked || !view.target) view.target = track[key].clone().lerp(track[key + 1] ?? track[key], at - key);
    view.pose(at / fps);
    const travelled = stride.clone().multiplyScalar(Math.floor(played / frames));
    this.#scenery.draw(box, { target: view.target, orbit: this.#orbit.position, path, marks, travelled });
  }

  // Space plays and the arrow keys step, unless they are meant for a field, or for a control that was reached with Tab.
  #listenToKeys() {
    let isTabbing = false;
    addEventListener("pointerdown", () => isTabbing = false, true);
    const onKey = event => {
      const { key, target, type } = event, step = { ArrowLeft: -1, ArrowRight: 1 }[key];
      isTabbing ||= key === "Tab";
      const isTyping = target.matches("textarea, input:not([type=radio], [type=checkbox], [type=range], [type=file])");
      const isOwn = step ? target.matches("select, input:not(#scrub)") : isTabbing && target.matches("button, select, summary, input:not(#scrub)");
      if (!(step || key === " ") || isTyping || isOwn || event.altKey || event.ctrlKey || event.metaKey) return;
      event.preventDefault();
      if (type === "keyup") return;
      if (step) this.seek(Math.floor(this.frame) + step);
      else if (!event.repeat) this.#setPlaying(!this.#playing);
    };
    for (const type of ["keydown", "keyup"]) addEventListener(type, onKey);
  }
}
