"""Calculators. A frequentist result is a statistic, its distribution, and a rule."""
