// Plays a .vrma on a .vrm with three-vrm. Prints the humanoid's bones as 4 x 4 world matrices at 20 fps, as JSON.
import { readFileSync } from "node:fs";
import { VRMLoaderPlugin, VRMUtils } from "@pixiv/three-vrm";
import { VRMAnimationLoaderPlugin, createVRMAnimationClip } from "@pixiv/three-vrm-animation";
import { AnimationMixer } from "three";
import { GLTFLoader } from "three/addons/loaders/GLTFLoader.js";

const loader = new GLTFLoader();
loader.register((parser) => new VRMLoaderPlugin(parser));
loader.register((parser) => new VRMAnimationLoaderPlugin(parser));
const read = async (path) => (await loader.parseAsync(new Uint8Array(readFileSync(path)).buffer, "")).userData;
const [{ vrm }, { vrmAnimations }] = await Promise.all(process.argv.slice(2).map(read));
VRMUtils.rotateVRM0(vrm);
vrm.lookAt = undefined;

const clip = createVRMAnimationClip(vrmAnimations[0], vrm);
const mixer = new AnimationMixer(vrm.scene);
mixer.clipAction(clip).play();
const world = {};
for (let time = 0; time < clip.duration - 0.01; time += 0.05) {
  mixer.setTime(time);
  vrm.humanoid.update();
  vrm.scene.updateMatrixWorld(true);
  for (const { node } of Object.values(vrm.humanoid.rawHumanBones)) {
    (world[node.name] ??= []).push(node.matrixWorld.toArray());
  }
}
console.log(JSON.stringify(world));
