"""What this code is called."""

import os

from agent_neo import __version__

RELEASE_VARIABLE = "NEO_RELEASE"
#: Two releases may share a version, so the launcher gives each its full name.
RELEASE_NAME = os.environ.get(RELEASE_VARIABLE, __version__)
