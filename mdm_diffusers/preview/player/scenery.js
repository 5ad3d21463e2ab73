// What is drawn around the actor: lights, a chequered floor, a shadow, the path of the hips, and marks on the floor.

const { BufferGeometry, DirectionalLight, DoubleSide, HemisphereLight, MeshBasicMaterial, PerspectiveCamera } = THREE;
const { PlaneGeometry, Points, Scene, ShaderMaterial, Vector2, WebGLRenderer } = THREE;
const BACKGROUND = 0xf4f6fa, ONTO_FLOOR = new THREE.Matrix4().set(1, 0.35, 0, 0, 0, 0, 0, 0, 0, -0.3, 1, 0, 0, 0, 0, 1);

const floorMaterial = () => new ShaderMaterial({
  depthTest: false,
  uniforms: { corner: { value: new Vector2() }, squares: { value: 1 } },
  vertexShader: `varying vec2 place;
    void main() { place = position.xz; gl_Position = projectionMatrix * modelViewMatrix * vec4(position, 1); }`,
  fragmentShader: `varying vec2 place; uniform vec2 corner; uniform float squares;
    void main() {
      vec2 wave = sin(3.14159265 * (place * squares + corner)), tile = clamp(wave / (fwidth(wave) + 1e-6), -1., 1.);
      float fade = 1. - smoothstep(.15, 1., length(place));
      gl_FragColor = vec4(mix(vec3(.957, .965, .98), vec3(.84, .867, .914), (.55 + .45 * tile.x * tile.y) * fade), 1);
    }`,
});

// Round dots on the floor. A point's y is its size, as a share of the actor's height.
const dots = colour => Object.assign(new Points(new BufferGeometry(), new ShaderMaterial({
  depthTest: false,
  uniforms: { pixels: { value: 1 } },
  vertexShader: `uniform float pixels;
    void main() {
      gl_Position = projectionMatrix * modelViewMatrix * vec4(position.x, 0, position.z, 1);
      gl_PointSize = position.y * pixels / gl_Position.w;
    }`,
  fragmentShader: `void main() { if (length(gl_PointCoord - .5) > .5) discard; gl_FragColor = vec4(vec3(${colour}) / 255., 1); }`,
})), { frustumCulled: false, renderOrder: 1 });

// Without one, antialiasing doubles the time that a picture takes.
function hasGpu() {
  const gl = document.createElement("canvas").getContext("webgl2"), info = gl.getExtension("WEBGL_debug_renderer_info");
  const name = gl.getParameter(info?.UNMASKED_RENDERER_WEBGL ?? gl.RENDERER);
  gl.getExtension("WEBGL_lose_context")?.loseContext();
  return !/swiftshader|llvmpipe|basic render/i.test(name);
}

export class Scenery {
  #ground = new Scene();
  #lit = new Scene();
  #floor = new THREE.Mesh(new PlaneGeometry(2, 2).rotateX(-Math.PI / 2), floorMaterial());
  #path = dots("244, 140, 66");
  #marks = dots("41, 115, 204");
  #shadow = new MeshBasicMaterial({ color: 0xb0bacc, depthTest: false, depthWrite: false, side: DoubleSide });
  #camera = new PerspectiveCamera();
  #shadowCamera = new PerspectiveCamera();
  #light = new DirectionalLight(0xffffff, 2);

  constructor(canvas) {
    this.renderer = Object.assign(new WebGLRenderer({ canvas, antialias: hasGpu() }), { autoClear: false });
    this.renderer.setClearColor(BACKGROUND);
    this.#floor.material.depthWrite = this.#path.material.depthWrite = this.#marks.material.depthWrite = false;
    this.#ground.add(this.#floor, this.#path, this.#marks);
    this.#lit.add(new HemisphereLight(0xffffff, 0x9aa3b6, 1.9), this.#light);
  }

  setActor(actor) {
    this.actor?.dispose();
    this.#lit.add((this.actor = actor).root);
    this.square = 10 ** Math.round(Math.log10(actor.height / 1.75)); // a metre, unless the file's unit is far from that
  }

  // Start a picture of so many CSS pixels.
  clear(width, height) {
    const { renderer } = this, size = renderer.getSize(new Vector2());
    if (size.x !== width || size.y !== height || renderer.getPixelRatio() !== devicePixelRatio) {
      renderer.setDrawingBufferSize(width, height, devicePixelRatio);
    }
    renderer.setScissorTest(false);
    renderer.clear();
    renderer.setScissorTest(true);
  }

  // Draw the actor as it is posed, into `box`: left, bottom, width and height. `orbit` is from the target to the eye, in
  // actor's heights. `path` and `marks` are geometries of dots. The floor has slid by `travelled`, a loop's earlier laps.
  draw(box, { target, orbit, path, marks, travelled }) {
    const { renderer, square, actor: { height } } = this, camera = this.#camera, aspect = box[2] / box[3], reach = 6 * height;
    const fov = 2 * Math.atan(0.3 / Math.min(1, 1.25 * aspect)) * 180 / Math.PI;
    Object.assign(camera, { aspect, fov, near: 0.05 * height, far: 100 * height }).updateProjectionMatrix();
    camera.position.copy(target).addScaledVector(orbit, height);
    camera.lookAt(target);
    camera.updateMatrixWorld();
    this.#light.position.set(-0.5, 0.6, 0.65).applyQuaternion(camera.quaternion);
    this.#floor.position.set(target.x, 0, target.z);
    this.#floor.scale.setScalar(reach);
    const { corner, squares } = this.#floor.material.uniforms;
    corner.value.set((target.x + travelled.x) / square % 2, (target.z + travelled.z) / square % 2);
    squares.value = reach / square;
    for (const [points, geometry] of [[this.#path, path], [this.#marks, marks]]) {
      points.geometry = geometry;
      points.material.uniforms.pixels.value = height * camera.projectionMatrix.elements[5] * box[3] * devicePixelRatio / 2;
    }
    this.#shadowCamera.copy(camera).projectionMatrix.multiply(camera.matrixWorldInverse).multiply(ONTO_FLOOR).multiply(camera.matrixWorld);

    renderer.setViewport(...box);
    renderer.setScissor(...box);
    renderer.render(this.#ground, camera);
    renderer.render(Object.assign(this.#lit, { overrideMaterial: this.#shadow }), this.#shadowCamera);
    renderer.render(Object.assign(this.#lit, { overrideMaterial: null }), camera);
  }
}
