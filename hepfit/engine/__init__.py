"""Arrays only: derivatives, the minimiser and batches. Knows no physics."""
