"""The library's messages name Python arguments; on the command line they must name flags."""

from __future__ import annotations

import re
import shlex

from pyrobic.cli.flags import FITTING, MODEL, READING

_FLAGS = {name: name.replace("_", "-") for name in (*READING, *MODEL, *FITTING, "family", "observed_rate")}
_FLAGS["n_classes"] = "classes"

_QUOTED = r"'[^']*'"
_ARGUMENT = re.compile(
    rf"(?<![\w'/.-])(?P<name>{'|'.join(sorted(_FLAGS, key=len, reverse=True))})"
    rf"(?:(?P<equals>=)(?P<value>{_QUOTED}|\w+)?|(?![\w'/-]|\.\w))"
)


def with_flags(message: str) -> str:
    """``message`` with ``header=False`` as ``--no-header``, ``margins='rows'`` as ``--margins rows``, and so on."""
    return _ARGUMENT.sub(_as_flag, message)


def _as_flag(match: re.Match[str]) -> str:
    flag, value = _FLAGS[match["name"]], match["value"]
    if not match["equals"] and "_" not in match["name"]:  # an ordinary word
        return match[0]
    if value in (None, "True", "False"):
        return f"--{'no-' * (value == 'False')}{flag}"
    if value == "None":
        return f"--{flag} {'auto' if flag == 'classes' else 'none'}"
    text = value.strip("'")
    return f"--{flag} {shlex.quote(text)}"
