"""The version of gpusim, which the build reads from here."""

VERSION = "0.1.0"
