"""What programs rely on. A release may add lines to surface.txt, and may never change or remove one."""

import inspect
import re
from pathlib import Path

import typer

import acclimate
from acclimate.cli.main import app
from acclimate.models.stream_settings import StreamSettings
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
    for name, command in typer.main.get_command(app).commands.items():
        yield from (f"command {name} {option}" for parameter in command.params for option in parameter.opts)


def routes(http):
    description = http.get("/openapi.json").json()
    for path, methods in description["paths"].items():
        for method, route in methods.items():
            yield f"route {method.upper()} {path}"
            yield from (f"route {method.upper()} {path} {p['name']}" for p in route.get("parameters", ()))
    for name, schema in description["components"]["schemas"].items():
        yield from (f"field {name}.{field}" for field in schema["properties"] if "ValidationError" not in name)


def metrics(http):
    return (f"metric {line}" for line in re.findall(r"# TYPE (acclimate_.*)", http.get("/metrics").text))


def test_the_public_surface_is_the_pinned_one(model, client, http):
    found = {*python_names(model, client), *commands(), *routes(http), *metrics(http)}
    assert sorted(found) == PINNED.read_text().splitlines()
