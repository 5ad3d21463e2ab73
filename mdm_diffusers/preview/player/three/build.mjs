// Bundles the parts of three.js that the player and the example game use, as classic scripts, which also load from file://.
// three.min.js defines THREE. Each decoder is a script of its own, which adds itself to THREE.decoders.

import { readFileSync } from "node:fs";
import { build } from "esbuild";

const CORE = `
  AmbientLight AnimationClip AnimationMixer AnimationUtils Box3 BoxGeometry BufferAttribute BufferGeometry CanvasTexture
  Color CylinderGeometry DirectionalLight DoubleSide Euler Fog GridHelper Group HemisphereLight LoopOnce LoopRepeat
  MathUtils Matrix4 Mesh MeshBasicMaterial MeshLambertMaterial MeshStandardMaterial Object3D PerspectiveCamera
  PlaneGeometry Points PointsMaterial PropertyBinding Quaternion QuaternionKeyframeTrack RepeatWrapping SRGBColorSpace
  Scene ShaderMaterial SphereGeometry Timer Vector2 Vector3 VectorKeyframeTrack WebGLRenderer`;

const draco = (file, type) =>
  `"data:${type};base64,${readFileSync(`node_modules/three/examples/jsm/libs/draco/gltf/${file}`, "base64")}"`;

const BUNDLES = {
  three: `
    export { ${CORE.trim().split(/\s+/)} } from "three";
    export { OrbitControls } from "three/addons/controls/OrbitControls.js";
    export { DRACOLoader } from "three/addons/loaders/DRACOLoader.js";
    export { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";
    export const decoders = {};`,
  draco: `
    THREE.decoders.draco = new THREE.DRACOLoader().setDecoderPath({
      js: ${draco("draco_wasm_wrapper.js", "text/javascript")}, wasm: ${draco("draco_decoder.wasm", "application/wasm")} });`,
  meshopt: `
    import { MeshoptDecoder } from "three/addons/libs/meshopt_decoder.module.js";
    THREE.decoders.meshopt = MeshoptDecoder;`,
};
const NOTICES = {
  three: "three.js. Copyright 2010-2026 three.js authors. MIT licence.",
  draco: "The Draco decoder. Copyright The Draco Authors. Apache licence 2.0.",
  meshopt: "The meshoptimizer decoder. Copyright 2016-2026 Arseny Kapoulkine. MIT licence.",
};

for (const [name, contents] of Object.entries(BUNDLES)) {
  await build({
    stdin: { contents, resolveDir: "." },
    outfile: `${name}.min.js`,
    globalName: name === "three" ? "THREE" : undefined,
    banner: { js: `/*! ${NOTICES[name]} */` },
    define: { "import.meta.url": '"file:///"' }, // DRACOLoader's default paths, which are never used
    legalComments: "none",
    bundle: true,
    minify: true,
  });
}
