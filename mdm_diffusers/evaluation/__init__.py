"""Metrics, judges and geometric action tests."""
