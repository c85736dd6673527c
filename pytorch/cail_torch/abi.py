"""The part of cail.h and cail-profile.h that the backend uses."""

import ctypes
import functools
import shutil
from ctypes import POINTER, c_bool, c_char, c_int, c_int64, c_size_t, c_ssize_t, c_uint64, c_void_p
from enum import IntEnum
from pathlib import Path
from typing import Any

SONAME = "libcail-client.so.0"


class Collective(IntEnum):
    ALLREDUCE = 0
    ALLTOALL = 1
    BCAST = 2
    REDUCE = 3
    ALLGATHER = 4
    REDUCE_SCATTER = 5
    GATHER = 6
    SCATTER = 7
    BARRIER = 8
    ALLGATHERV = 9
    ALLTOALLV = 10


class Type(IntEnum):
    INT8 = 0
    UINT8 = 1
    INT16 = 2
    INT32 = 4
    INT64 = 6
    FLOAT = 8
    DOUBLE = 9
    HALF = 10
    BFLOAT16 = 11


class Op(IntEnum):
    SUM = 0
    PROD = 1
    MIN = 2
    MAX = 3
    BAND = 7
    BOR = 8
    BXOR = 9


class Cause(IntEnum):
    DRAINED = 1
    DAEMON_LOST = 2
    LINK_LOST = 3
    MISMATCH = 6


class Bypass(IntEnum):
    TOO_LARGE = 1
    TYPE = 2
    NO_DAEMON = 6
    REFUSED = 7
    RESCUED = 10
    DRAINING = 13
    COMPARED = 15


class Profiling(IntEnum):
    SAMPLE = 0
    REPORT = 1
    COMPARE = 2


class Remedy(IntEnum):
    NONE = 0
    REPEAT = 1
    SHARE_PREFIX = 2
    KEEP_PREFIX = 3
    EXCHANGE_SUFFIXES = 4
    INPUT_LOST = 5
    GIVE_UP = 6


class Failure(ctypes.Structure):
    _fields_ = (
        ("message", c_char * 256),
        ("cause", c_int),
        ("finished_bytes", c_size_t),
        ("input_lost", c_bool),
        ("buffer_unsafe", c_bool),
    )


class Block(ctypes.Structure):
    _fields_ = (("offset", c_ssize_t), ("bytes", c_size_t))


class Call(ctypes.Structure):
    _fields_ = (
        ("collective", c_int),
        ("send", c_void_p),
        ("recv", c_void_p),
        ("count", c_size_t),
        ("type", c_int),
        ("op", c_int),
        ("root", c_int),
        ("send_blocks", POINTER(Block)),
        ("recv_blocks", POINTER(Block)),
    )


Allgather = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_void_p)


class GroupSpec(ctypes.Structure):
    _fields_ = (
        ("rank", c_int),
        ("size", c_int),
        ("allgather", Allgather),
        ("idle", c_void_p),
        ("arg", c_void_p),
        ("tuning", c_void_p),
    )


class Rescue(ctypes.Structure):
    _fields_ = (
        ("remedy", c_int),
        ("cause", c_int),
        ("failed_rank", c_int),
        ("source", c_int),
        ("prefix_bytes", c_size_t),
    )


Damage = c_int64 * 8


class TimedCall(ctypes.Structure):
    _fields_ = (
        ("collective", c_int),
        ("reason", c_int),
        ("native", c_bool),
        ("synchronises", c_bool),
        ("one_node", c_bool),
        ("site_is_text", c_bool),
        ("site", ctypes.c_char_p),
        ("bytes", c_size_t),
        ("began", c_uint64),
        ("ended", c_uint64),
        ("explain", c_void_p),
        ("arg", c_void_p),
    )


Maximum = ctypes.CFUNCTYPE(c_int, POINTER(c_int64), c_size_t, c_void_p)


class TimelineSpec(ctypes.Structure):
    _fields_ = (
        ("id", c_uint64),
        ("size", c_int),
        ("lasts", c_bool),
        ("maximum", Maximum),
        ("arg", c_void_p),
    )


_OUT = POINTER(c_void_p)
# The result, and then the arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "cail_last_failure": (POINTER(Failure),),
    "cail_connect": (c_int, c_void_p, _OUT),
    "cail_connect_or_start": (c_int, _OUT),
    "cail_connected": (c_bool, c_void_p),
    "cail_disconnect": (None, c_void_p),
    "cail_count_bypass": (None, c_void_p, c_int, c_int),
    "cail_group_create": (c_int, c_void_p, POINTER(GroupSpec), _OUT),
    "cail_group_free": (None, c_void_p),
    "cail_group_nodes": (c_int, c_void_p),
    "cail_group_set_timeout": (None, c_void_p, c_uint64),
    "cail_group_set_stream": (None, c_void_p, c_void_p),
    "cail_group_give_way": (None, c_void_p, c_bool),
    "cail_run": (c_int, c_void_p, POINTER(Call)),
    "cail_start": (c_int, c_void_p, POINTER(Call), _OUT),
    "cail_wait": (c_int, c_void_p),
    "cail_enqueue": (c_int, c_void_p, POINTER(Call), c_void_p, _OUT),
    "cail_queued_wait": (c_int, c_void_p),
    "cail_queued_copy": (c_int, c_void_p, c_void_p, c_void_p, c_size_t),
    "cail_set_fatal_handler": (None, c_void_p),
    "cail_queued_release": (None, c_void_p),
    "cail_damage_assess": (None, POINTER(Failure), c_int, c_size_t, c_bool, POINTER(Damage)),
    "cail_damage_plan": (None, POINTER(Damage), c_int, c_size_t, POINTER(Rescue)),
    "cail_profile_start": (c_int, c_int, c_int, c_int),
    "cail_profile_clock": (c_uint64,),
    "cail_profile_holds_back": (c_bool, c_uint64, ctypes.c_uint32),
    "cail_profile_take": (c_int, _OUT, POINTER(c_size_t)),
    "cail_queued_times": (None, c_void_p, POINTER(c_uint64), POINTER(c_uint64)),
    "cail_group_maximum": (c_int, c_void_p, POINTER(c_int64), c_size_t),
    "cail_timeline_new": (c_int, POINTER(TimelineSpec), _OUT),
    "cail_timeline_free": (None, c_void_p),
    "cail_timeline_add": (ctypes.c_uint, c_void_p, POINTER(TimedCall), c_void_p),
    "cail_report_open": (c_int, ctypes.c_char_p, _OUT),
    "cail_report_add": (None, c_void_p, ctypes.c_char_p, c_size_t),
    "cail_report_close": (c_int, c_void_p),
}


def _find() -> str:
    """The library of the tree whose cailrun is in PATH, or else the one that the loader finds."""
    if program := shutil.which("cailrun"):
        prefix = Path(program).resolve().parent.parent
        for folder in "lib", "lib64":
            if (prefix / folder / SONAME).exists():
                return str(prefix / folder / SONAME)
    return SONAME


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions release the interpreter's lock. Raises OSError."""
    try:
        loaded = ctypes.CDLL(_find())
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(loaded, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise OSError(f"{error}; install this release of CAIL, with its bin/ in PATH") from None
    # It needs no interpreter's lock, and prints what each thread is doing.
    loaded.cail_set_fatal_handler(ctypes.pythonapi.Py_FatalError)
    return loaded
