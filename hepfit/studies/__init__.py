"""Procedures built on fits and calculators."""
