"""The program of a background driver, which reads its job from a pipe. Its argument names the job for `ps`."""

import signal
import sys

from distkernels.runtime import shipping

signal.signal(signal.SIGTERM, signal.default_int_handler)
if packed := sys.stdin.buffer.read():
    shipping.call(packed)
