// Compresses a GLB's meshes with Draco, in place.
const { NodeIO } = require("@gltf-transform/core"), { KHRDracoMeshCompression } = require("@gltf-transform/extensions");
require("draco3dgltf").createEncoderModule().then(async encoder => {
  const io = new NodeIO().registerExtensions([KHRDracoMeshCompression]).registerDependencies({ "draco3d.encoder": encoder });
  const document = await io.read(process.argv[2]);
  document.createExtension(KHRDracoMeshCompression).setRequired(true);
  await io.write(process.argv[2], document);
});
