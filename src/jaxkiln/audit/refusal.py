"""Why a wheel cannot be inspected. Each message goes on from the wheel's name."""


class DamagedError(Exception):
    cause = "bad-wheel"
    remedy = "download, copy or build that wheel again."


class OversizedError(DamagedError):
    cause = "wheel-too-large"
    remedy = "no JAX wheel is like that: do not install it, and check where it came from."
