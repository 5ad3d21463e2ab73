"""Rigs as their exporters name and write them."""

from dataclasses import replace

import numpy as np
from rig_generator import Z_UP, Spec, turn

LR, lr = ("L", "R"), ("l", "r")
HIK = "{}Shoulder {}Arm {}ForeArm {}Hand {}UpLeg {}Leg {}Foot {}ToeBase"
JOINTS = "{}Collar {}Shoulder {}Elbow {}Wrist {}Hip {}Knee {}Ankle {}Toe"
SMPL = "{}_Collar {}_Shoulder {}_Elbow {}_Wrist {}_Hip {}_Knee {}_Ankle {}_Foot"
SMPL_TRUNK = "Pelvis | Spine1 Spine2 Spine3 | Neck | Head"
TWO_SPINES = "Hips | Spine Spine1 | Neck | Head"
MIXAMO = Spec("Hips | Spine Spine1 Spine2 | Neck | Head", HIK)
RIGIFY = Spec(
    "spine | spine.001 spine.002 spine.003 | spine.004 spine.005 | spine.006",
    "shoulder.{} upper_arm.{} forearm.{} hand.{} thigh.{} shin.{} foot.{} toe.{}",
    LR, "DEF-{name}", unit=1, fps=24, rest="A", orders="XYZ", six_channels=True, world=Z_UP, extras="twists flat",
)  # fmt: skip

# fmt: off
_RIGS = {
    "cmu": Spec("Hips | LowerBack Spine Spine1 | Neck Neck1 | Head", HIK, unit=0.05644, fps=120, orders="ZYX",
                calibration=1, extras="zero_joints splayed"),
    "accad": Spec("Hips | ToSpine Spine Spine1 | Neck | Head", HIK, rest="bent"),
    "accad_short_spine": Spec(TWO_SPINES, HIK, fps=120, rest="bent"),
    "xsens": Spec("Hips | Chest Chest2 Chest3 Chest4 | Neck | Head", JOINTS, fps=40, orders="YXZ", calibration=1),
    "rokoko": replace(MIXAMO, fps=100, rest="X", orders="YXZ", extras="fingers"),
    "fair1": Spec("Hips | Spine Spine1 Spine2 Spine3 | Neck | Head", HIK, unit=0.036, world=Z_UP, orders="XYZ YXZ",
                  extras="palms"),
    "mixamo": replace(MIXAMO, name="mixamorig:{name}", orders="XYZ", extras="fingers end_joints"),
    "mixamo_metres": replace(MIXAMO, name="mixamorig7:{name}", unit=1, fps=60, orders="ZYX"),
    "lafan1": replace(MIXAMO, limbs=HIK.replace("Base", ""), name="{name}#{index}", rest="X", orders="ZYX"),
    "momask": replace(MIXAMO, limbs=HIK.replace("Base", ""), unit=1, fps=60, orders="ZYX", floor=0.8),
    "sfu": Spec(TWO_SPINES, HIK, unit=0.0254, fps=120, orders="XYZ", extras="palms zero_joints"),
    "brekel": Spec(TWO_SPINES, HIK.replace("{}ToeBase", "-"), six_channels=True, extras="fingers"),
    "kinect": Spec("Hip | ShoulderCenter | | Head", "- Shoulder{} Elbow{} Wrist{} Hip{} Knee{} Ankle{} -",
                   orders="ZYX", world=np.diag([-1, 1, 1]), floor=-1, extras="no_feet"),
    "kinect_facing_back": Spec("Hip | ShoulderCenter | | Head", "- Shoulder{} Elbow{} Wrist{} Hip{} Knee{} Ankle{} -",
                               orders="ZYX", world=turn(0, 180, 0), floor=-1),
    "bandai": Spec("Hips | Spine Chest | Neck | Head",
                   "Shoulder_{} UpperArm_{} LowerArm_{} Hand_{} UpperLeg_{} LowerLeg_{} Foot_{} Toes_{}",
                   LR, rest="X", six_channels=True, extras="static_root"),
    "mocopi": Spec(f"root | {' '.join(f'torso_{i}' for i in range(1, 8))} | neck_1 neck_2 | head",
                   "{}_shoulder {}_up_arm {}_low_arm {}_hand {}_up_leg {}_low_leg {}_foot {}_toes",
                   lr, fps=50, six_channels=True, calibration=1),
    "cmu_biped": Spec("Hips | lowerback Chest Chest2 | lowerneck Neck | Head", JOINTS, unit=0.05644, fps=120,
                      rest="down", orders="ZYX ZXY", extras="zero_joints splayed"),
    "mocap_bank": Spec("Hips | Chest Chest2 | Neck | Head", JOINTS.replace("{}Toe", "-"), rest="down"),
    "biovision": Spec("Hips | Chest | Neck | Head", "{}Collar {}UpArm {}LowArm {}Hand {}UpLeg {}LowLeg {}Foot -",
                      unit=0.0254, rest="down"),
    "smpl": Spec(SMPL_TRUNK, SMPL.lower(), fps=60, orders="ZYX", floor=0.8, extras="palms"),
    "smpl_fbx": Spec(SMPL_TRUNK, SMPL, LR, "m_avg_{name}", unit=1, fps=24, orders="XYZ", six_channels=True,
                     extras="static_root palms"),
    "makehuman": Spec("Root | Spine1 Spine2 Spine3 | Neck | Head",
                      "Clavicle_{} UpArm_{} LoArm_{} Hand_{} UpLeg_{} LoLeg_{} Foot_{} Toe_{}",
                      LR, unit=0.1, fps=24, orders="XYZ", world=Z_UP, extras="split_hips connectors"),
    "vrm": Spec("hips | spine chest upperChest | neck | head",
                "{}Shoulder {}UpperArm {}LowerArm {}Hand {}UpperLeg {}LowerLeg {}Foot {}Toes",
                ("left", "right"), unit=0.1, orders="YXZ", extras="displacement clothes"),
    "unreal": Spec("pelvis | spine_01 spine_02 spine_03 spine_04 spine_05 | neck_01 neck_02 | head",
                   "clavicle_{} upperarm_{} lowerarm_{} hand_{} thigh_{} calf_{} foot_{} ball_{}",
                   lr, rest="A", world=Z_UP, six_channels=True, extras="ik twist_leaves fingers prop"),
    "biped": Spec("Pelvis | Spine Spine1 Spine2 | Neck | Head",
                  "{}~Clavicle {}~UpperArm {}~Forearm {}~Hand {}~Thigh {}~Calf {}~Foot {}~Toe0",
                  LR, "Bip01 {name}", unit=0.0254, rest="A", world=Z_UP, six_channels=True, extras="biped static_root"),
    "rigify": RIGIFY,
    "character_creator": Spec("Hip | Waist Spine01 Spine02 | NeckTwist01 NeckTwist02 | Head",
                              "{}_Clavicle {}_Upperarm {}_Forearm {}_Hand {}_Thigh {}_Calf {}_Foot {}_ToeBase",
                              LR, "CC_Base_{name}", fps=60, rest="Y", extras="static_root split_hips twist_leaves"),
    "daz_genesis": Spec("hip | abdomenLower abdomenUpper chestLower chestUpper | neckLower neckUpper | head",
                        "{}Collar {}ShldrBend {}ForearmBend {}Hand {}ThighBend {}Shin {}Foot {}Toe",
                        lr, rest="A", orders="YZX XYZ", extras="split_hips twists fingers"),
    "perception_neuron": Spec("Hips | Spine Spine1 Spine2 Spine3 | Neck | Head", HIK.replace("{}ToeBase", "-"),
                              fps=125, orders="YXZ", six_channels=True, extras="fingers"),
    "optitrack": Spec("Hip | Ab Chest | Neck | Head", "{}Shoulder {}UArm {}FArm {}Hand {}Thigh {}Shin {}Foot {}Toe",
                      LR, "Armand R_{name}", fps=240),
    "vicon": Spec("root | lowerback upperback thorax | lowerneck upperneck | head",
                  "{}clavicle {}humerus {}radius {}wrist {}femur {}tibia {}foot {}toes",
                  lr, unit=0.001, fps=100, tilt=Z_UP, calibration=3),
    "blender_displaced": replace(MIXAMO, unit=1, fps=12, six_channels=True, extras="displacement"),
    "mmd": Spec("センター | 上半身 上半身2 | 首 | 頭",
                "{}肩 {}腕 {}ひじ {}手首 {}足 {}ひざ {}足首 {}つま先", ("左", "右"),
                unit=0.08, rest="A", world=np.diag([1, 1, -1]), extras="split_hips twists"),
}
# fmt: on
RIGS = {name: replace(spec, seed=seed) for seed, (name, spec) in enumerate(_RIGS.items(), start=1)}
