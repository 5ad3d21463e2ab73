"""The mannequin, pictures, video and the web player."""
