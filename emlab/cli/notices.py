"""What any command may have to say while the user waits."""

import functools
import sys


@functools.cache  # says it once, however many kernels and workers compile
def announce_compiling() -> None:
    print("Compiling emlab's kernels; later runs load them from the cache.", file=sys.stderr)
