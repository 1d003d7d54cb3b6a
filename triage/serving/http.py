"""The desk's HTTP interface. Docstrings here are its OpenAPI page."""

import secrets
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Annotated, Any, Literal

from fastapi import Body, Depends, FastAPI, HTTPException, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Field, FiniteFloat, StringConstraints

from datamodules.config import Section
from datamodules.errors import InputError
from triage.serving.desk import ConflictError, Desk, UnknownItemError
from triage.serving.log_output import write_log

MAX_BYTES, MAX_ITEMS = 16 * 2**20, 1000
"""Of one request."""
_STATUS: dict[type, int] = {UnknownItemError: 404, ConflictError: 409}

Name = Annotated[str, StringConstraints(strip_whitespace=True)]
Cell = str | bool | int | FiniteFloat | None
_LIST = Body(embed=True, min_length=1, max_length=MAX_ITEMS)


class Truth(Section):
    id: Name
    label: str | bool | FiniteFloat = Field(description="A class, or in regression a number.")


class Answer(Truth):
    reviewer: Name = ""


def build_app(desk: Desk, token: str | None = None, hosts: list[str] | None = None) -> FastAPI:
    """`hosts` are the only names under which it answers, so that no web page can reach it under its own."""

    async def authorise(given: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> None:
        if not secrets.compare_digest(given.credentials.encode(), str(token).encode()):
            raise HTTPException(401, "The token is wrong.", {"WWW-Authenticate": "Bearer"})

    app = FastAPI(
        title="lightning-triage",
        description=f"A request holds at most {MAX_ITEMS:,} entries and {MAX_BYTES // 2**20} MiB.",
        dependencies=[Depends(authorise)] if token else [],
        exception_handlers={InputError: _refusal, RequestValidationError: _refusal},
        max_body_size=MAX_BYTES,
        redoc_url=None,
    )
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
    example = {"id": "A-17"} | dict.fromkeys(desk.schema.inputs)

    @app.post("/decisions")
    def decide(
        items: Annotated[
            list[dict[str, Cell]], Body(embed=True, min_length=1, max_length=MAX_ITEMS, examples=[[example]])
        ],
    ) -> JSONResponse:
        """Decide on items. Each has an `id` and the run's input columns, with an image in base64."""
        return JSONResponse({"decisions": desk.decide(items)})

    @app.get("/pending")
    def pending(
        reviewer: str | None = None,
        after: Annotated[int, Query(ge=0, lt=2**63, description="The last `number` of the page before.")] = 0,
        limit: Annotated[int, Query(ge=1, le=MAX_ITEMS)] = 100,
    ) -> JSONResponse:
        """What waits for an answer and for whom, the oldest first. An empty reviewer is anyone."""
        return JSONResponse({"pending": desk.pending(reviewer, after, limit)})

    @app.post("/answers")
    def answer(answers: Annotated[list[Answer], _LIST]) -> JSONResponse:
        """Take what people said. Each item's decision comes back with its best label, and `defer` 1 to ask again."""
        return JSONResponse({"decisions": desk.answer([(each.id, each.reviewer, each.label) for each in answers])})

    @app.post("/truths", status_code=204)
    def set_truths(truths: Annotated[list[Truth], _LIST]) -> None:
        """Record what turned out to be so, for the log's `truth` column."""
        desk.set_truths([(each.id, each.label) for each in truths])

    @app.get("/log")
    def log(
        format: Literal["csv", "parquet"] = "parquet" if desk.schema.kind == "image" else "csv",
    ) -> StreamingResponse:
        """Every item and answer, for `triage evaluate` and `triage train`."""
        if format == "csv" and desk.schema.kind == "image":
            raise InputError("CSV cannot hold images. Ask for format=parquet.")
        file: Any = TemporaryFile()  # noqa: SIM115
        write_log(desk.records.log(), desk.schema, file, format == "parquet")
        kind = "text/csv" if format == "csv" else "application/vnd.apache.parquet"
        return StreamingResponse(
            _blocks(file), headers={"Content-Disposition": f"attachment; filename=log.{format}"}, media_type=kind
        )

    @app.get("/health")
    def health() -> dict[str, Any]:
        """Counts, and whether the latest items are above the threshold at another rate than held-out ones were."""
        return desk.health()

    return app


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**20), b"")


async def _refusal(request: Request, error: Exception) -> JSONResponse:
    """One line. FastAPI's own reply would send the whole input back."""
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return JSONResponse({"detail": f"{'.'.join(map(str, problem['loc'][:4]))}: {problem['msg']}."}, 422)
    return JSONResponse({"detail": str(error)}, _STATUS.get(type(error), 422))
