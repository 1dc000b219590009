"""Starting and stopping the server of a live review."""

import errno
import logging
import socket
import threading
import warnings
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from ..._inputs.parameters import check_number
from ..._utils.messages import import_optional
from ..dataset import DEFAULT_PORT, RECORD
from .access import Access
from .session import OLD_FILES, Session

if TYPE_CHECKING:
    from ..audit import Audit

_LOCK = ".review.lock"
_N_THREADS = 12  # so that answers need not wait for a grid of pictures
_LOOP_SECONDS = 0.2  # after which the loop sees that it should stop


def listen(host: str, port: int | None) -> socket.socket:
    """Take the port, and check the extra, before any slow work."""
    for module in ("flask", "waitress"):
        import_optional(module, "review")
    check_number(port, "port or --port", 0, 65535, integer=True, optional=True)
    if not (isinstance(host, str) and host):
        raise ValueError(f"host or --host must be a name or an address; got {host!r:.60}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    if port is None:
        # A browser keeps unsent answers by port, so the same one is best after a restart.
        with suppress(OSError):
            return socket.create_server((host, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((host, port or 0), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise OSError(f"The port {port} is in use. Choose another with --port.") from None
        raise OSError(f"Can't listen on {host}: {error.strerror or error}.") from None


def _address(host: str, port: int) -> str:
    name = socket.gethostname() if host in ("0.0.0.0", "::") else host
    return f"http://[{name}]:{port}/" if ":" in name else f"http://{name}:{port}/"


@contextmanager
def _only_review_of(folder: Path) -> Iterator[None]:
    """Two servers would give out the same rows. The lock ends with its process."""
    lock = filelock.FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise OSError(f"{folder} is being reviewed already. Use that review's address.") from None
    try:
        yield
    finally:
        lock.release()


def refuse_second_review(folder: Path) -> None:
    """Raise the error before anything is fitted or written."""
    if (folder / _LOCK).exists():
        with _only_review_of(folder):
            pass


def serve(
    audit: "Audit",
    folder: Path,
    listener: socket.socket,
    host: str,
    *,
    browser: bool,
    overwrite: bool,
) -> None:
    """Serve an audit until that is stopped or interrupted, and keep it saved in the folder."""
    from .app import make_app  # which needs the extra

    refuse_second_review(folder)
    if not (audit._saved and audit._saved[0] == folder and (folder / RECORD).exists()):
        audit.save(folder, overwrite=overwrite)
    # Threads that read pictures at once can leave the filters of warnings changed.
    with _only_review_of(folder), warnings.catch_warnings():
        session = Session(audit, folder, overwrite=overwrite)
        bound_address, port = listener.getsockname()[:2]
        access, address = Access(host, bound_address), _address(host, port)
        worker = threading.Thread(target=session.keep_up, daemon=True)
        worker.start()
        try:
            print(f"The answers are kept in {folder}. Stop with Ctrl-C, or under Results, at")
            print(f"{address}?token={access.token}", flush=True)
            if not access.is_local:
                print(
                    "Whoever has that address can join. The traffic is not encrypted.", flush=True
                )
            if browser:  # which may not return until it is closed
                opening = f"{address}?token={access.opening_token}"
                threading.Thread(target=webbrowser.open, args=[opening], daemon=True).start()
            _run(make_app(session, access), listener, session.stopped)
        except KeyboardInterrupt:
            pass
        finally:
            session.stopped.set()
            worker.join()
        try:
            session.update()
            session.save()
        except OSError as error:
            raise OSError(f"{OLD_FILES}: {error}") from error


def _run(app: Any, listener: socket.socket, stopped: threading.Event) -> None:
    """As ``waitress.serve``, which can only be stopped by an interrupt."""
    import waitress
    from waitress import wasyncore

    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # which reports every short wait
    channels: dict[int, Any] = {}
    server = waitress.create_server(
        app,
        map=channels,
        sockets=[listener],
        threads=_N_THREADS,
        max_request_body_size=app.config["MAX_CONTENT_LENGTH"],
        max_request_header_size=app.config["MAX_CONTENT_LENGTH"],
    )
    try:
        while not stopped.is_set():
            wasyncore.loop(timeout=_LOOP_SECONDS, map=channels, count=1)
    finally:
        server.task_dispatcher.shutdown()
        wasyncore.close_all(channels)
