"""Channels, samples, modifiers and constraints; the model; and its likelihood."""
