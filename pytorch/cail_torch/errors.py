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
    """
    A job warns once. So ranks tell each other whether it was `given`, and if not, one of them
    speaks. It does so even if it has since heard of another, which may be leaving it to this one.
    """

    given = False
    _spoken = False

    @classmethod
    def give(cls, message: str, speaks: bool) -> None:
        cls.given = True
        if speaks and not cls._spoken and settings.is_on("CAIL_WARN", default=True):
            cls._spoken = True
            _log.warning("[cail WARN] %s", message)


def log_error(message: str) -> None:
    _log.error("[cail ERROR] %s", message)


def end_process(why: str) -> NoReturn:
    """For where no exception could keep the program from using a wrong result."""
    _log.critical("[cail ERROR] ending the process, because %s", why)
    os._exit(1)
