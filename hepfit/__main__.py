"""`python -m hepfit`."""

import sys

from hepfit.cli import main

if __name__ == "__main__":
    sys.exit(main())
