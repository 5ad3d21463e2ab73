"""Clip data sets, the loss and one training loop, with the style and base recipes on top."""
