// The stage and the keyboard. `game.paused` and `game.step` let a test drive it at a fixed rate.

const ACTIONS = { Space: "jump", KeyJ: "punch", KeyK: "kick", KeyL: "slash", KeyR: "roll" };
const renderer = new THREE.WebGLRenderer({ canvas: document.querySelector("canvas"), antialias: true });
const camera = new THREE.PerspectiveCamera(45), timer = new THREE.Timer(), keys = new Set();
const sun = new THREE.DirectionalLight(0xffffff, 2);
const stage = new THREE.Scene().add(sun, new THREE.HemisphereLight(0xffffff, 0x667788, 1.5), floor());
stage.background = new THREE.Color(0xeef1f6);
stage.fog = new THREE.Fog(stage.background, 6, 25);
sun.position.set(1, 3, -2);

function floor() {
  const tiles = Object.assign(document.createElement("canvas"), { width: 128, height: 128 }), brush = tiles.getContext("2d");
  for (const [x, y] of [[0, 0], [0, 1], [1, 0], [1, 1]]) {
    brush.fillStyle = x === y ? "#dfe4ec" : "#b9c2d0";
    brush.fillRect(64 * x, 64 * y, 64, 64);
  }
  const map = Object.assign(new THREE.CanvasTexture(tiles), { wrapS: THREE.RepeatWrapping, wrapT: THREE.RepeatWrapping });
  map.repeat.set(400, 400);
  map.colorSpace = THREE.SRGBColorSpace;
  return new THREE.Mesh(new THREE.PlaneGeometry(400, 400, 40, 40).rotateX(-Math.PI / 2), new THREE.MeshBasicMaterial({ map }));
}

const axis = (plus, minus) => keys.has(plus) - keys.has(minus);
const game = {
  paused: false,
  step(seconds) {
    const run = keys.has("ShiftLeft") || keys.has("ShiftRight");
    this.hero?.update(seconds, { ahead: axis("KeyW", "KeyS"), left: axis("KeyA", "KeyD"), turn: axis("ArrowLeft", "ArrowRight"), run });
  },
  draw() {
    if (this.hero) {
      const { body } = this.hero;
      camera.position.set(-0.5, 1.2, -2.4).multiplyScalar(this.height).applyQuaternion(body.quaternion).add(body.position);
      camera.lookAt(body.position.x, 0.6 * this.height, body.position.z);
    }
    renderer.setSize(innerWidth, innerHeight, false);
    camera.aspect = innerWidth / innerHeight;
    camera.updateProjectionMatrix();
    renderer.render(stage, camera);
  },
};

document.querySelector("input").addEventListener("change", async ({ target }) => {
  const status = document.querySelector("[role=status]");
  try {
    const hero = new Controller(await new THREE.GLTFLoader().parseAsync(await target.files[0].arrayBuffer(), ""));
    hero.body.traverse(part => (part.frustumCulled = false));
    game.hero?.body.removeFromParent();
    Object.assign(game, { hero, height: new THREE.Box3().setFromObject(hero.body).max.y });
    stage.add(hero.body);
    status.textContent = "";
  } catch (error) {
    status.textContent = error.message;
  }
  target.blur(); // or Space would open the file dialog again
});
addEventListener("keydown", ({ code }) => {
  keys.add(code);
  game.hero?.perform(ACTIONS[code]);
});
addEventListener("keyup", ({ code }) => keys.delete(code));
addEventListener("blur", () => keys.clear());

renderer.setAnimationLoop(time => {
  const seconds = Math.min(timer.update(time).getDelta(), 0.1);
  if (game.paused) return;
  game.step(Math.max(seconds, 0));
  game.draw();
});
