"""record, replay and bridge, which tbctl hands to `python3 -m tensorbroker`."""

import sys

from ._commands.main import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
