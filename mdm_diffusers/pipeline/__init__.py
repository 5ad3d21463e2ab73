"""The diffusers pipeline, its adapters and their style tokens."""
