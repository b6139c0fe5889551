"""The whole GPU: dispatch, the event loop, and the device that SimPy drives."""
