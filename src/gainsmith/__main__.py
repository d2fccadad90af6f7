"""`python -m gainsmith`."""

import sys

from gainsmith.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
