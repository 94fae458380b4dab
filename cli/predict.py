"""`acclimate predict`."""

import os
from pathlib import Path
from typing import Any

from ..client import Client
from ..models.errors import AcclimateError
from ..models.files import images_under, portable

_AT_ONCE = 32


def predict_files(
    paths: list[Path], bundle: Path | None, url: str | None, api_key: str | None, stream: str | None, as_json: bool
) -> None:
    files = files_by_ref(paths)
    predictor = _predictor(bundle, url, api_key, stream)
    refs, width = list(files), max(len(ref) for ref in files)
    for start in range(0, len(refs), _AT_ONCE):
        part = refs[start : start + _AT_ONCE]
        for answer in predictor.predict([files[ref] for ref in part], refs=part):
            changed = f"  (frozen: {answer.frozen_label})" if answer.label != answer.frozen_label else ""
            changed += "  (not recorded: the store is failing)" if url and not answer.recorded else ""
            line = f"{answer.ref:<{width}}  {answer.confidence:6.1%}  {answer.label}{changed}"
            print(answer.model_dump_json() if as_json else line, flush=True)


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


def _predictor(bundle: Path | None, url: str | None, api_key: str | None, stream: str | None) -> Any:
    if url is not None and bundle is None:
        client = Client(url, api_key=api_key)
        return client if stream is None else client.stream(stream)
    if bundle is not None and url is None:
        from ..local import load

        return load(bundle) if stream is None else load(bundle).stream()
    raise AcclimateError("Give either --bundle, to predict here, or --url, to predict on a server.")
