"""`python -m jaxbounds` is the `jaxbounds` command."""

import sys

from jaxbounds._cli import main

if __name__ == "__main__":
    sys.exit(main())
