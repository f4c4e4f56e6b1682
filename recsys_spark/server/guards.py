"""Checks of every request, and error responses and logs that never quote one."""

import json
import logging
import traceback
from contextvars import ContextVar

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recsys_spark import run_log

MAX_REQUEST_BYTES = 2**20
MAX_REPORTED_ERRORS = 10
MAX_LOCATION_LENGTH = 50

_is_in_request: ContextVar[bool] = ContextVar("is_in_request", default=False)


def redact_request_record(record: logging.LogRecord) -> bool:
    """Replace the text of a record that is logged during a request, which it may quote, with its source location."""
    if _is_in_request.get():
        record.msg = f"{record.funcName} ({record.filename}:{record.lineno}) logged a message during a request"
        record.args = record.exc_info = None
    return True


class RequestGuard:
    """ASGI middleware that limits the size of a body, chunked or not, and keeps request data out of the log."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app
        run_log.log.addFilter(redact_request_record)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        body = bytearray()
        message: Message = {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
            if len(body) > MAX_REQUEST_BYTES:
                detail = f"The request body exceeds {MAX_REQUEST_BYTES:,} bytes. Send fewer ids."
                return await create_error_response(413, detail)(scope, receive, send)
        pending = [message | {"body": bytes(body)}]  # type: ignore[operator]

        async def replay_body() -> Message:
            return pending.pop() if pending else await receive()

        try:
            await self._call_with_redacted_log(scope, replay_body, send)
        except Exception as error:  # The message is not logged, since it may quote the request.
            run_log.log.error(
                "%s in a request:\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            )
            await create_error_response(500, "Internal server error.")(scope, receive, send)

    async def _call_with_redacted_log(self, scope: Scope, receive: Receive, send: Send) -> None:
        token = _is_in_request.set(True)
        try:
            await self.app(scope, receive, send)
        finally:
            _is_in_request.reset(token)


def create_error_response(status_code: int, detail: object) -> Response:
    """Return `detail` as ASCII-only JSON, which can encode any text that it quotes."""
    return Response(json.dumps({"detail": detail}), status_code, media_type="application/json")


def report_validation_error(_: Request, error: Exception) -> Response:
    """Return the location and the cause of each error, without the values of the request."""
    assert isinstance(error, RequestValidationError)
    details = [
        {"loc": [str(part)[:MAX_LOCATION_LENGTH] for part in entry["loc"]], "msg": entry["msg"], "type": entry["type"]}
        for entry in error.errors()[:MAX_REPORTED_ERRORS]
    ]
    return create_error_response(422, details)


async def reject_ignored_parameters(request: Request) -> None:
    """Raise a validation error for a query parameter that would be ignored: any of a POST, or a repeated one."""
    for name in request.query_params:
        if request.method == "POST":
            cause = "POST takes no query parameters. Move it to the JSON body."
        elif len(request.query_params.getlist(name)) > 1:
            cause = "The parameter is repeated. Give it once."
        else:
            continue
        raise RequestValidationError([{"loc": ("query", name), "msg": cause, "type": "extra_forbidden"}])
