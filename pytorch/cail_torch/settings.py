"""Environment variables. docs/pytorch.md describes them."""

import os

_WORDS = {
    **dict.fromkeys(("1", "on", "y", "yes", "true", "enabled"), True),
    **dict.fromkeys(("0", "off", "n", "no", "false", "disabled"), False),
}


def is_on(name: str, default: bool = False) -> bool:
    value = os.environ.get(name, "").strip().lower()
    if value and value not in _WORDS:
        raise ValueError(f"{name}={os.environ[name]}: expected 1 or 0")
    return _WORDS.get(value, default)
