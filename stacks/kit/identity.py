"""This package's version, its kind of build, and the agent string that it sends to peers."""

import importlib.metadata
from typing import Final

from parleymq.stacks.model import message

VERSION: Final = importlib.metadata.version("parleymq")
BUILD: Final = "interpreted" if str(message.__file__).endswith(".py") else "compiled"
AGENT: Final = f"parleymq/{VERSION}"
