"""The part of the recorder that runs within the program. It uses only the standard library.

`callbacks` hears the driver's calls through CUPTI. `modules` knows the cubin of each kernel,
`memory` finds a launch's buffers and its tables, and `log` writes each distinct launch down.
"""

SCRATCH = "GPUSIM_RECORD"
"""The environment variable with the folder for the logs. Its `SETTINGS` are in JSON."""
SETTINGS = "settings.json"
