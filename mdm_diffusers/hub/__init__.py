"""Fetching from the Hugging Face Hub, publishing to it, and cards."""
