"""What a motion is: the skeleton, features, kinematics and clean-up. Tensors in, tensors out."""
