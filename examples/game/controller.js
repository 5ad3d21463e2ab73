// A third-person character, moved by the clips of the starter set and by nothing else.

const FADE_SECONDS = 0.3, TURN_RATE = 2.5;
const PASSING = 0.25; // the phase of a stride at which the feet are side by side, as they are in the idle

class Controller {
  #phase = PASSING; // shared by all gaits: they start as the left foot lands, so they blend without slipping
  #action = null; // the one-shot that is playing
  #fade = {};
  #feet = [];
  #floor; // the height of a foot's bone as it stands
  #sole; // by how much a foot has to rise to bear less of the weight

  constructor({ scene, animations }) {
    this.body = new THREE.Group().add(scene);
    this.body.updateMatrixWorld(true);
    this.mixer = new THREE.AnimationMixer(scene);
    this.clips = new Map(animations.map(clip => [clip.name, this.#prepared(clip)]));
    this.idle = this.clips.get("idle");
    if (!this.idle || !(this.clips.get("walk")?.travel.length() > 0.01)) {
      throw new Error("The file needs the starter's clips, exported without --in-place.");
    }
    this.idle.weight = 1;
    this.#pose();
    const place = bone => bone.getWorldPosition(new THREE.Vector3()), moved = new Set(animations.flatMap(clip => clip.tracks).map(track => track.name));
    const bones = scene.getObjectsByProperty("isBone", true).filter(bone => moved.has(`${bone.name}.quaternion`));
    const height = Math.max(...bones.map(bone => place(bone).y)), onSide = side => bones.filter(bone => side * place(bone).x > 0.02 * height);
    this.#feet = [1, -1].map(side => onSide(side).reduce((low, bone) => (place(bone).y < place(low).y ? bone : low)));
    this.#floor = place(this.#feet[0]).y;
    this.#sole = 0.01 * height;
  }

  // A clip that ends in its first pose has moved only by its travel. That is taken out, to move the body instead.
  #prepared(clip) {
    const travel = new THREE.Vector3();
    for (const { name, times, values } of clip.tracks.filter(track => track.name.endsWith(".position"))) {
      const moved = new THREE.Vector3().fromArray(values, values.length - 3).sub(new THREE.Vector3().fromArray(values));
      times.forEach((time, key) => moved.toArray().forEach((part, axis) => (values[3 * key + axis] -= (part * time) / clip.duration)));
      const { parent } = THREE.PropertyBinding.findNode(this.body, name.slice(0, -".position".length));
      moved.applyMatrix4(parent.matrixWorld.clone().setPosition(0, 0, 0));
      if (moved.length() > travel.length()) travel.copy(moved);
    }
    const player = this.mixer.clipAction(clip).setEffectiveTimeScale(0).play();
    return { name: clip.name, seconds: clip.duration, player, travel, weight: 0, isGait: /^(walk|run)(_|$)/.test(clip.name) };
  }

  // Start a one-shot, unless one is playing.
  perform(name) {
    if (this.#action || !this.clips.has(name)) return;
    this.#action = this.clips.get(name);
    this.#action.player.time = 0;
  }

  // The weights of the two gaits whose directions are on each side of `angle`, in radians to the left of ahead.
  #gaits(family, angle) {
    const around = [...this.clips.values()]
      .filter(clip => clip.isGait && clip.name.startsWith(family))
      .map(clip => ({ clip, gap: THREE.MathUtils.euclideanModulo(Math.atan2(clip.travel.x, clip.travel.z) - angle, 2 * Math.PI) }))
      .sort((a, b) => a.gap - b.gap);
    const left = around[0], right = around.at(-1), share = left.gap / (left.gap + 2 * Math.PI - right.gap);
    return new Map([[right.clip, share], [left.clip, around.length > 1 ? 1 - share : 1]]);
  }

  update(seconds, { ahead, left, turn, run }) {
    const clips = [...this.clips.values()], family = run && this.clips.has("run") ? "run" : "walk";
    const isMoving = !this.#action && (ahead || left), aim = isMoving ? `${family} ${ahead} ${left}` : (this.#action ?? this.idle).name;
    if (aim !== this.#fade.aim) {
      const to = isMoving ? this.#gaits(family, Math.atan2(left, ahead)) : new Map([[this.#action ?? this.idle, 1]]);
      this.#fade = { aim, to, from: clips.map(clip => clip.weight), time: 0 };
    }
    const gait = value => clips.reduce((total, clip) => total + (clip.isGait && clip.weight * value(clip)), 0);
    const strides = gait(() => 1) && (seconds * gait(clip => 1 / clip.seconds)) / gait(() => 1);
    this.#phase = strides ? (this.#phase + strides) % 1 : PASSING;

    const step = new THREE.Vector3();
    for (const clip of clips) {
      const { player } = clip, before = player.time;
      if (clip.isGait) player.time = this.#phase * clip.seconds;
      else if (clip === this.idle) player.time = clip.weight ? (before + seconds) % clip.seconds : 0;
      else if (clip.weight) player.time = Math.min(before + seconds, clip.seconds - 1e-4);
      step.addScaledVector(clip.travel, clip.weight * (clip.isGait ? strides : (player.time - before) / clip.seconds));
    }
    if (this.#action && this.#action.player.time > this.#action.seconds - 1e-3) this.#action = null;
    this.body.position.add(step.applyQuaternion(this.body.quaternion));

    // Blending and turning would drag the foot that bears the body, so the body gives way instead.
    const before = this.#pose(), { from, to } = this.#fade;
    const share = THREE.MathUtils.smoothstep((this.#fade.time += seconds), 0, FADE_SECONDS);
    clips.forEach((clip, index) => (clip.weight = THREE.MathUtils.lerp(from[index], to.get(clip) ?? 0, share)));
    this.body.rotateY(turn * seconds * TURN_RATE * gait(() => 1));
    const after = this.#pose(), bearing = after.map(foot => Math.exp(-foot.y / this.#sole));
    const total = Math.max(bearing[0] + bearing[1], Math.exp(-this.#floor / this.#sole - 4));
    after.forEach((foot, side) => this.body.position.addScaledVector(before[side].sub(foot).setY(0), bearing[side] / total));
  }

  // Pose the skeleton, and return where its feet are.
  #pose() {
    for (const { player, weight } of this.clips.values()) player.weight = weight;
    this.mixer.update(0);
    return this.#feet.map(foot => foot.getWorldPosition(new THREE.Vector3()));
  }
}
