"""The adapter file, style tokens, loading and mixing."""
