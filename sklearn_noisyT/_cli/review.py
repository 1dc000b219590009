"""``noisyt review``."""

import signal
from pathlib import Path
from typing import Any

from .. import Audit
from .._audit.arguments import check_max_error
from .._audit.dataset import RECORD, STATE
from .._audit.folder import default_folder
from .._audit.live.server import listen, refuse_second_review, serve
from .._audit.writers.outputs import earlier_target
from .._stored.audit_folder import read_first_folder

_FOR_A_FOLDER = ("data", "max_error", "overwrite", "verbose")
_FLAGS = {"labels": "LABELS", "random_state": "--seed"}


def _is_audit_folder(path: Path) -> bool:
    return (path / STATE).exists() or (path / RECORD).exists() or bool(read_first_folder(path))


def _load(arguments: dict[str, Any], defaults: dict[str, Any]) -> Audit:
    for name, value in arguments.items():
        if name not in _FOR_A_FOLDER and value != defaults[name]:
            flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
            raise ValueError(
                f"{arguments['data']} is an audit's folder, so {flag} does not apply. Give the "
                "data instead, and the folder as --out."
            )
    max_error = check_max_error(arguments["max_error"])
    audit = Audit.load(arguments["data"])
    if max_error is not None:
        audit._set_target(max_error)
    return audit


def run_review(
    host: str, port: int | None, no_browser: bool, defaults: dict[str, Any], **arguments: Any
) -> None:
    """``defaults`` has the value of each argument that is not given."""
    with listen(host, port) as listener:
        if arguments["out"] is None and _is_audit_folder(arguments["data"]):
            audit, folder = _load(arguments, defaults), arguments["data"]
        else:
            folder = arguments["out"] or default_folder(arguments["data"].absolute().name)
            refuse_second_review(folder)
            arguments["out"] = folder
            if arguments["max_error"] is None:  # as it may have been set on the page
                arguments["max_error"] = earlier_target(folder)
            audit = Audit(**arguments)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        serve(
            audit, folder, listener, host, browser=not no_browser, overwrite=arguments["overwrite"]
        )
    print(audit)
