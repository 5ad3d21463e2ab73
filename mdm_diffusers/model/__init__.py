"""The MDM transformer."""
