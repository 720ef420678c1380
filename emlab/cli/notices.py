"""What any command may have to say while the user waits."""

import functools
import sys


@functools.cache  # says it once, however many kernels and workers compile
def announce_compiling() -> None:
    print("Compiling kernels for this model; later runs load them from a cache.", file=sys.stderr)
