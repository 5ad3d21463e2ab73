// A GLB as someone on the stage: stood upright on the floor, and posed by clips.

const { AnimationClip, Box3, CylinderGeometry, GLTFLoader, Group, Matrix4, Mesh, MeshLambertMaterial, PropertyBinding } = THREE;
const { QuaternionKeyframeTrack, Vector3, VectorKeyframeTrack } = THREE;
const MAX_METALNESS = 0.4; // the stage has no surroundings to mirror, so pure metal would be black

export const fromBase64 = text => Uint8Array.fromBase64?.(text) ?? Uint8Array.from(atob(text), letter => letter.charCodeAt(0));

export class Actor {
  // `hips` is a node's index, and `placement` the matrix that stands the scene on the floor, facing +Z.
  // `size` is its legs' length as a multiple of a person's.
  static async load(glb, stance) {
    const noTexture = { load: (url, onLoad, onProgress, onError) => onError(new Error("KTX2 is not decoded")) };
    const loader = new GLTFLoader().setDRACOLoader(THREE.decoders.draco).setMeshoptDecoder(THREE.decoders.meshopt);
    const gltf = await loader.setKTX2Loader(noTexture).parseAsync(glb, "");
    return new Actor(gltf, await gltf.parser.getDependencies("node"), stance);
  }

  #bindings = new Map();

  constructor(gltf, nodes, { hips, placement, size }) {
    Object.assign(this, { nodes, hips: nodes[hips], clips: gltf.animations, root: new Group() });
    const hasKtx2 = gltf.parser.json.extensionsUsed?.includes("KHR_texture_basisu");
    this.warning = hasKtx2 ? "The preview leaves out this character's KTX2 textures. Its file keeps them." : "";
    this.root.add(gltf.scene ?? nodes[0]).applyMatrix4(new Matrix4().fromArray(placement));
    if (!this.root.getObjectByProperty("isMesh", true)) this.#addBones();
    this.root.updateMatrixWorld(true);
    this.root.traverse(object => {
      if (object.isLight) object.visible = false;
      if (!object.material) return;
      object.frustumCulled = false; // its bounds are those of the rest pose
      object.material.metalness &&= Math.min(object.material.metalness, MAX_METALNESS);
      // FBX files often call a whole body transparent, and its far side would then be drawn over its near one.
      if (object.material.transparent) Object.assign(object.material, { depthWrite: true, alphaTest: 0.1 });
    });
    this.height = Math.max(new Box3().setFromObject(this.root).getSize(new Vector3()).y, 1.7 * size);
  }

  // A file with no mesh, such as a BVH skeleton, is drawn as its bones.
  #addBones() {
    const material = new MeshLambertMaterial({ color: 0x3a96d6 }), up = new Vector3(0, 1, 0);
    const radius = 0.03 * Math.max(...this.nodes.map(node => node === this.hips ? 0 : node.position.length()));
    for (const { parent, position } of this.nodes.filter(node => this.hips.getObjectById(node.parent?.id))) {
      const length = position.length(), bone = new Mesh(new CylinderGeometry(radius, 2 * radius, length, 8).translate(0, length / 2, 0), material);
      if (length) parent.add(bone);
      bone.quaternion.setFromUnitVectors(up, position.clone().normalize());
    }
  }

  // A clip from base64 arrays of float32, (nodes, keys, 4) and (nodes, keys, 3). A loop's last key is its first, a cycle later.
  clipOf({ nodes, rotations, translations, fps, loop }) {
    [rotations, translations] = [rotations, translations].map(text => new Float32Array(fromBase64(text).buffer));
    const keys = rotations.length / nodes.length / 4, times = Float32Array.from({ length: keys }, (_, key) => key / fps);
    const row = (array, index, width) => array.subarray(index * keys * width, (index + 1) * keys * width);
    const tracks = nodes.flatMap((node, index) => [
      new QuaternionKeyframeTrack(`${this.nodes[node].uuid}.quaternion`, times, row(rotations, index, 4)),
      new VectorKeyframeTrack(`${this.nodes[node].uuid}.position`, times, row(translations, index, 3)),
    ]);
    return Object.assign(new AnimationClip("", -1, tracks), { userData: { loop } });
  }

  // A function that gives the actor its pose at a time in the clip. A mixer would not do, as several clips are shown at once.
  poser(clip) {
    const channels = clip.tracks.map(track => [this.#binding(track), track.createInterpolant()]);
    return seconds => {
      for (const { binding, rest } of this.#bindings.values()) binding.setValue(rest, 0);
      for (const [{ binding }, values] of channels) binding.setValue(values.evaluate(seconds), 0);
    };
  }

  #binding(track) {
    if (!this.#bindings.has(track.name)) {
      const binding = new PropertyBinding(this.root, track.name), rest = new Float32Array(track.getValueSize());
      binding.getValue(rest, 0);
      this.#bindings.set(track.name, { binding, rest });
    }
    return this.#bindings.get(track.name);
  }

  dispose() {
    this.root.removeFromParent().traverse(({ geometry, material, skeleton }) => {
      const textures = Object.values(material ?? {}).filter(value => value?.isTexture);
      for (const resource of [geometry, material, skeleton, ...textures]) resource?.dispose();
    });
  }
}
