"""The addresses of the live page."""

import io
from typing import Any

import flask
from werkzeug.exceptions import HTTPException

from ..answers import not_undone
from ..arguments import check_max_error
from ..dataset import LABELS, REPORT
from ..writers import spreadsheets
from ..writers.cards import button_classes, card, describe_answer, encode_picture
from ..writers.pages import SHARED_SCRIPTS, SHARED_STYLES, TEMPLATES, joined, policy_source
from ..writers.report import render_report
from .access import Access
from .lists import find_answers, suggested_changes
from .messages import MAX_ROWS, Message
from .session import Session

MAX_REQUEST_BYTES = 64_000
_PAGE_SIZE = 24  # of a list. So many rows can be accepted at once, and should all have been seen.
_MAX_CHANGES = 200
_PICTURE, _THUMBNAIL = 1280, 256

_SCRIPT = joined(*SHARED_SCRIPTS, "connection.js", "lists.js", "live.js")
_STYLE = joined(*SHARED_STYLES, "live.css")
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src {policy_source(_SCRIPT)}; "
        f"style-src {policy_source(_STYLE)}; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}

routes = flask.Blueprint("review", __name__)


def make_app(session: Session, access: Access) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, SESSION=session, ACCESS=access)
    app.register_blueprint(routes)
    return app


def _session() -> Session:
    return flask.current_app.config["SESSION"]


def _message() -> Message:
    return Message(flask.request.get_json(), len(_session().store.analysis.data))


@routes.before_app_request
def _check_access() -> None:
    """The token is in no cookie, which a browser would also send to this host's other ports."""
    request, access = flask.request, flask.current_app.config["ACCESS"]
    host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
    if not access.knows_host(host):
        flask.abort(403, "This server does not go by that name. Use the address that it printed.")
    if origin not in (None, f"http://{host}", f"https://{host}"):
        flask.abort(403, "Requests from other sites are refused.")
    if not access.accepts(request.args.get("token", ""), is_opening=request.path == "/"):
        flask.abort(403, "Open the whole address that noisyt review printed, with its token.")


@routes.after_app_request
def _add_headers(response: flask.Response) -> flask.Response:
    response.headers.update(_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


@routes.app_errorhandler(HTTPException)
@routes.app_errorhandler(ValueError)
@routes.app_errorhandler(OSError)
def _explain(error: Exception) -> flask.Response:
    """A page gives up an answer on the status 422, and sends it again on any other."""
    if isinstance(error, HTTPException):
        return flask.Response(error.description, error.code, mimetype="text/plain")
    status = 422 if isinstance(error, ValueError) else 503
    return flask.Response(str(error).encode(errors="replace"), status, mimetype="text/plain")


@routes.get("/")
def _page() -> bytes:
    session = _session()
    findings, data = session.findings, session.store.analysis.data
    start = {
        "token": flask.current_app.config["ACCESS"].token,
        "audit": session.identity,
        "hasPictures": bool(data.images),
        "buttons": button_classes(session.store.analysis),
        "classes": findings.names,
    }
    page = TEMPLATES.get_template("live.html").render(
        findings.overview, folder=str(session.folder), start=start, script=_SCRIPT, style=_STYLE
    )
    return page.encode(errors="backslashreplace")


@routes.post("/answer")
def _answer() -> dict[str, Any]:
    return {"remark": _session().answer(_message().action())}


@routes.post("/next")
def _next_rows() -> dict[str, Any]:
    """Without a reviewer, this gives only the figures. Its cards have nobody's answers."""
    session, message = _session(), _message()
    shown, rows = message.rows(), []
    if message.text("reviewer"):
        rows = session.rows_for(message.reviewer(), shown, message.count("nMore", MAX_ROWS))
    status, review = session.status(), session.findings.review
    cards = [card(review, row) for row in rows if row not in shown]
    return {"rows": rows, "cards": cards, "status": status, "panel": session.panel}


def _answered_card(row: int) -> dict[str, Any]:
    session = _session()
    with session.store.lock:
        verdict = session.store.verdicts.get(row)
        history = list(session.store.histories.get(row, []))
    standing = verdict.standing if verdict else []
    replaced = [describe_answer(one) for one in not_undone(history) if one not in standing]
    more = {"replaced": replaced, "nSeen": len(history)}
    return card(session.findings.review, row, verdict) | more


def _listed(rows: list[int], message: Message) -> dict[str, Any]:
    start = message.count("start", 10**9)
    cards = list(map(_answered_card, rows[start : start + _PAGE_SIZE]))
    return {"cards": cards, "total": len(rows), "size": _PAGE_SIZE}


@routes.post("/list/rows")
def _rows() -> dict[str, Any]:
    return _listed(_message().rows(), _message())


@routes.post("/list/answers")
def _answers() -> dict[str, Any]:
    message = _message()
    arguments = message.text("kind"), message.reviewer(), message.text("query")
    return _listed(find_answers(_session().store, *arguments), message)


@routes.post("/list/suggestions")
def _suggestions() -> dict[str, Any]:
    message, changes = _message(), suggested_changes(_session())
    listed = list(changes)[:_MAX_CHANGES]
    wanted = message.content.get("change")
    chosen = next((n for n, (given, to) in enumerate(listed) if [list(given), to] == wanted), 0)
    rows = changes[listed[chosen]] if listed else []
    counts = [
        {"given": given, "suggested": to, "n": len(changes[given, to])} for given, to in listed
    ]
    return _listed(rows, message) | {"changes": counts, "chosen": chosen}


@routes.post("/list/outliers")
def _outliers() -> dict[str, Any]:
    return _listed(list(_session().findings.outliers), _message())


@routes.post("/list/duplicates")
def _duplicates() -> dict[str, Any]:
    return _listed(_session().findings.duplicates.ravel().tolist(), _message())


@routes.get("/picture/<int:row>")
def _picture(row: int) -> flask.Response:
    images = _session().store.analysis.data.images or []
    size = _THUMBNAIL if "small" in flask.request.args else _PICTURE
    if row >= len(images) or not (picture := encode_picture(images[row], row, size)):
        flask.abort(404, "That row has no picture that can be read.")
    headers = {"Cache-Control": "private, max-age=600"}  # as it is fetched before it is shown
    return flask.Response(picture[0], mimetype=picture[1], headers=headers)


def _download(content: bytes, name: str) -> flask.Response:
    response = flask.send_file(io.BytesIO(content), as_attachment=True, download_name=name)
    response.headers["Cache-Control"] = "no-store"
    return response


@routes.get(f"/{LABELS}")
def _labels() -> flask.Response:
    table = spreadsheets.labels_table(_session().update())
    return _download(spreadsheets.table_csv(table), LABELS)


@routes.get(f"/{REPORT}")
def _report() -> flask.Response:
    findings = _session().update()
    return _download(render_report(findings, findings.summary, [], _session().identity), REPORT)


@routes.post("/target")
def _target() -> dict[str, Any]:
    _session().set_target(check_max_error(_message().content.get("maxError")))
    return {}


@routes.post("/stop")
def _stop() -> flask.Response:
    response = flask.jsonify({})
    response.call_on_close(_session().stopped.set)
    return response
