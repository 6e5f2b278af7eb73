"""mxcast as one of transformers' quantizers. Importing this registers it."""

from . import extension_points  # noqa: F401
from .config import MxcastConfig
from .quantizer import attach

__all__ = ["MxcastConfig", "attach"]
