"""Times tensorc beside its peers. Run `python -m benchmarks --help` at the top of the checkout."""

import os

# Otherwise ONNX Runtime starts an uploader as it is imported, here and in each child process.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
