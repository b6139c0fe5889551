"""What applies when the user does not choose."""

DEFAULT_ARCH = "h100"
