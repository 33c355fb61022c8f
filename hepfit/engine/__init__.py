"""Arrays only: derivatives, the minimiser and batches. Knows no physics."""

import numpy as np

# Freeing one large block teaches glibc to keep freed memory instead of returning it to the system. Otherwise
# every temporary array of an evaluation is page-faulted in afresh, which can double the time of a fit.
np.empty(30 * 2**20, dtype=np.uint8)
