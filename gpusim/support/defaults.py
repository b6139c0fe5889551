"""The values that apply when the user does not choose."""

DEFAULT_ARCH = "h100"
