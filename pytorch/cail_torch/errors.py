"""What the backend tells its user when something fails."""

import logging
import os
from typing import NoReturn

from torch.distributed import DistBackendError

from . import settings

_log = logging.getLogger("cail_torch")


class Disagreement(DistBackendError):
    """Every rank has refused the same call, so the group is still in step."""


class OutageWarning:
    """A job warns once. So ranks tell each other whether it was `given`, and one of them speaks."""

    given = False

    @classmethod
    def give(cls, message: str, speaks: bool) -> None:
        if speaks and not cls.given and settings.is_on("CAIL_WARN", default=True):
            _log.warning("[cail WARN] %s", message)
        cls.given = True


def log_error(message: str) -> None:
    _log.error("[cail ERROR] %s", message)


def end_process(why: str) -> NoReturn:
    """For where no exception could keep the program from using a wrong result."""
    _log.critical("[cail ERROR] ending the process, because %s", why)
    os._exit(1)
