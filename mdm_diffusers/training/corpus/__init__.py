"""The open corpus: from public mocap and game clips, and our catalogue of them, to what `mdm-open` learns from."""
