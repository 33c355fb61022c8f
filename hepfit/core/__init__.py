"""Observables, parameters, expressions, data and errors."""
