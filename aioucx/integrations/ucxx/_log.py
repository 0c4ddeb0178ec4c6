"""The logger of ucxx, which its programs configure, and which shows a failed handler by default."""

import logging

log = logging.getLogger("ucx")
