"""A rig's animation to a `Motion`, and a `Motion` onto a rig."""
