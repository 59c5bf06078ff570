"""The model behind the Open Inference (KServe v2) protocol's HTTP routes."""

import json
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .errors import InputError, PackageError
from .files import NAME
from .model import Model
from .protocol import described, read_request, write_response

VERSION = "1"
_JSON_LENGTH = "Inference-Header-Content-Length"


def _check_model(request: Request) -> None:
    if (request.path_params["name"], request.path_params.get("version", VERSION)) != (NAME, VERSION):
        raise HTTPException(404, f"This server has only the model {NAME}, version {VERSION}.")


async def _body(request: Request, limit: int) -> bytes:
    if request.headers.get("Content-Encoding", "identity") != "identity":
        raise HTTPException(415, "Compressed requests are not read.")
    body, stated = bytearray(), request.headers.get("Content-Length", "")
    too_large = HTTPException(413, f"A request may hold {limit:,} bytes; --max-request-mb raises that.")
    if stated.isdecimal() and int(stated) > limit:
        raise too_large
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def _refusal(request: Request, error: Exception) -> Response:
    """Whatever went wrong, the protocol's error object."""
    status, text = 400 if isinstance(error, InputError) else 500, str(error) or type(error).__name__
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    return Response(json.dumps({"error": text}), status, media_type="application/json")


def application(model: Model, limit: int) -> Starlette:
    """`limit` is the largest request, in bytes."""

    async def about_server(request: Request) -> Response:
        return JSONResponse({"name": NAME, "version": VERSION, "extensions": ["binary_tensor_data"]})

    async def health(request: Request) -> Response:
        return JSONResponse({request.url.path.rpartition("/")[2]: True})

    async def ready(request: Request) -> Response:
        _check_model(request)
        return JSONResponse({"name": NAME, "ready": True})

    async def about_model(request: Request) -> Response:
        _check_model(request)
        tensors = {"inputs": described(model.inputs), "outputs": described(model.outputs)}
        return JSONResponse({"name": NAME, "versions": [VERSION], "platform": "max", **tensors})

    def answer(body: bytes, json_length: str | None) -> Response:
        inputs, wanted, echoed = read_request(body, json_length, model.inputs, model.outputs)
        head, tail = write_response(
            {"model_name": NAME, "model_version": VERSION, **echoed}, model(inputs), wanted
        )
        if not any(wanted.values()):
            return Response(head, media_type="application/json")
        return Response(head + tail, 200, {_JSON_LENGTH: str(len(head))}, "application/octet-stream")

    async def infer(request: Request) -> Response:
        _check_model(request)
        return await run_in_threadpool(answer, await _body(request, limit), request.headers.get(_JSON_LENGTH))

    routes = [Route("/v2", about_server), Route("/v2/health/live", health), Route("/v2/health/ready", health)]
    for path in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            Route(path, about_model),
            Route(f"{path}/ready", ready),
            Route(f"{path}/infer", infer, methods=["POST"]),
        ]
    handlers: dict[Any, Any] = dict.fromkeys((HTTPException, InputError, PackageError, Exception), _refusal)
    return Starlette(routes=routes, exception_handlers=handlers)
