"""The servers, the network between them, and the load that tests of routes and links are made of."""

import os

# Tests share a machine with each other's servers. This must be set before `support` is imported.
os.environ.setdefault("PATIENCE_S", "60")
