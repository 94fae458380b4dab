"""What programs rely on. A release may add lines to surface.txt, and may never change or remove one."""

import inspect
import re
from pathlib import Path

import typer

import acclimate
from acclimate.cli.main import app
from acclimate.models.bundle import Manifest
from acclimate.models.stream_settings import StreamSettings
from acclimate.service.api.shapes import Images, Labels, StreamChange
from acclimate.service.metrics.processes import joint_exposition
from acclimate.training.evaluation import Evaluation
from acclimate.training.settings import TrainingSettings

PINNED = Path(__file__).with_name("surface.txt")


def call(name, function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return f"python {name}{inspect.Signature(parameters)}"


def python_names(model, client):
    yield from (f"python acclimate.{name}" for name in acclimate.__all__)
    yield from (call(name, getattr(acclimate, name)) for name in ("Client", "load", "train"))
    objects = {
        "model": model,
        "model.stream()": model.stream(),
        "client": client,
        "client.stream()": client.stream("a"),
    }
    for title, one in objects.items():
        for name, member in inspect.getmembers(one):
            if not name.startswith("_"):
                yield call(f"{title}.{name}", member) if callable(member) else f"python {title}.{name}"
    yield from (f"python Prediction.{name}" for name in acclimate.Prediction.model_fields)
    yield from (f"training setting {name}" for name in TrainingSettings.model_fields)
    yield from (f"stream setting {name}" for name in StreamSettings.model_fields)


def commands():
    top = typer.main.get_command(app)
    for name, command in {"acclimate": top, **top.commands}.items():
        yield from (f"command {name} {option}" for parameter in command.params for option in parameter.opts)


def fields(name, schema):
    yield from (f"field {name}.{field}" for field in schema.get("properties", ()))
    for inner, part in schema.get("$defs", {}).items():
        yield from fields(inner, part)


def shapes():
    """What OpenAPI's components leave out: request bodies, and the JSON of `evaluate`, `inspect` and `/v1/model`."""
    for shape in (Images, Labels, StreamChange, Evaluation, Manifest):
        yield from fields(shape.__name__, shape.model_json_schema(mode="serialization"))


def routes(http):
    description = http.get("/openapi.json").json()
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            yield f"route {method.upper()} {path}"
            yield from (f"route {method.upper()} {path} {p['name']}" for p in route.get("parameters", ()))
    for name, schema in description["components"]["schemas"].items():
        if "ValidationError" not in name:
            yield from fields(name, schema)


def metrics(http):
    page = http.get("/metrics").text + joint_exposition({}, {}).decode()
    return (f"metric {line}" for line in re.findall(r"# TYPE (acclimate_.*)", page))


def test_the_public_surface_is_the_pinned_one(model, client, http):
    found = {*python_names(model, client), *commands(), *routes(http), *shapes(), *metrics(http)}
    assert sorted(found) == PINNED.read_text().splitlines()
