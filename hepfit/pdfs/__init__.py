"""Shapes and their composition."""
