"""The `overhand` command."""

import os
import signal
import sys

from overhand import _native


def main() -> int:
    # The command hears Ctrl-C itself.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A cluster's launcher starts its processes with these words.
    return _native.main([sys.executable, os.path.abspath(sys.argv[0])], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
