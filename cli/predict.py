"""`acclimate predict`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

from ..client import Client
from ..client.transport import in_requests
from ..models.errors import SERVE, AcclimateError, listed, needs
from ..models.images.files import images_under, portable
from ..models.images.inputs import image_name
from ..models.schemas.identity import checked_name
from ..models.schemas.prediction import Prediction
from ..training.progress import say, some
from .sheets import answer_sheet


def predict_files(
    paths: list[Path], source: Any, stream: str | None, per_folder: bool, as_json: bool, sheet: Path | None
) -> None:
    """`source` is a client or a model. A file that cannot be read holds up no other."""
    files = files_by_ref(paths)
    streams = _streams_by_folder(paths, files, stream) if per_folder else dict.fromkeys(files, stream)
    served, width = isinstance(source, Client), max(map(len, files))
    faults: list[str] = []
    last = None
    with answer_sheet(sheet) as add_row:
        try:
            for name, refs in groupby(files, streams.__getitem__):
                predictor = source if name is None else source.stream(name) if served else source.stream()
                for part in in_requests(_contents({ref: files[ref] for ref in refs}, faults)):
                    for last in _answers(predictor, part, faults):
                        add_row(name, last)
                        print(last.model_dump_json() if as_json else _line(last, width, served), flush=True)
        except AcclimateError as error:
            if last is None:
                raise
            raise listed(f"{error}\nThe files up to {last.ref} are done. Do not send them again.", faults) from None
    if faults:
        raise listed(f"{len(faults)} of the {len(files)} files got no answer. Do not send the others again.", faults)


def model_or_client(bundle: Path | None, url: str | None, api_key: str | None) -> Any:
    if url is not None and bundle is None:
        return Client(url, api_key=api_key)
    if bundle is not None and url is None:
        with needs("--bundle", SERVE):
            from ..local import load

        return load(bundle)
    raise AcclimateError("Give either --bundle, to predict here, or --url, to predict on a server.")


def files_by_ref(paths: list[Path]) -> dict[str, Path]:
    """In sorted order. A ref is the path from the deepest folder that holds all that was named."""
    for path in paths:
        if not path.exists():
            raise AcclimateError(f"There is no file or folder {path}. Check the path.")
    # Not `resolve`: a link's own name is the one that the user knows.
    named = [Path(os.path.normpath(path.absolute())) for path in paths]
    root = os.path.commonpath([path if path.is_dir() else path.parent for path in named])
    files = sorted(file for path in named for file in (images_under(path) if path.is_dir() else [path]))
    if not files:
        raise AcclimateError(f"There are no images in {', '.join(map(str, paths))}. Check the path.")
    names = (os.fsencode(file.relative_to(root)).decode(errors="backslashreplace") for file in files)
    return dict(zip(map(portable, names), files, strict=True))


def _streams_by_folder(paths: list[Path], refs: Iterable[str], stream: str | None) -> Mapping[str, str | None]:
    """Of one path only: `cards/*` would name other streams in a week with a single card."""
    if stream is not None:
        raise AcclimateError("Give either --stream, or --stream-per-folder to name each stream after its folder.")
    fix = "Name only the folder that holds one for each stream, or use --stream."
    if len(paths) > 1:
        raise AcclimateError(f"--stream-per-folder takes one path. {fix}")
    if loose := [ref for ref in refs if "/" not in ref]:
        raise AcclimateError(f"{loose[0]} is in no folder that could name its stream. {fix}")
    streams = {ref: checked_name(ref.partition("/")[0]) for ref in refs}
    say(f"Streams: {some(sorted(set(streams.values())))}")
    return streams


def _contents(files: dict[str, Path], faults: list[str]) -> Iterator[tuple[bytes, str]]:
    for ref, file in files.items():
        try:
            yield file.read_bytes(), ref
        except OSError as error:
            faults.append(f"{ref}: Cannot read it: {error.strerror}.")


def _answers(predictor: Any, part: list[tuple[bytes, str]], faults: list[str]) -> Iterator[Prediction]:
    """A refused request changes no stream, so its images can be sent again, one by one."""
    try:
        yield from predictor.predict([file for file, _ in part], refs=[ref for _, ref in part])
    except AcclimateError as error:
        if error.code not in ("bad_image", "too_large"):
            raise
        if len(part) > 1:
            for one in part:
                yield from _answers(predictor, [one], faults)
        else:
            [(_, ref)] = part
            faults.append(f"{ref}: " + str(error).replace(image_name(0, ref), "it"))


def _line(answer: Prediction, width: int, served: bool) -> str:
    notes = f"  (frozen: {answer.frozen_label})" if answer.label != answer.frozen_label else ""
    notes += f"  (review: {answer.review_reason})" if answer.review else ""
    notes += "  (not recorded: the store is failing)" if served and not answer.recorded else ""
    return f"{answer.ref:<{width}}  {answer.confidence:6.1%}  {answer.label}{notes}"
