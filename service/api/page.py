"""The live page: static files, which call the same routes as any client."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

FILES = {"/": "index.html", "/page.css": "page.css", "/page.js": "page.js", "/charts.js": "charts.js"}
_FOLDER = Path(__file__).parent.parent / "console"
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}


def page_routes() -> APIRouter:
    router = APIRouter(include_in_schema=False)

    def add(path: str, name: str) -> None:
        kind = "text/javascript" if name.endswith(".js") else None  # Windows would guess otherwise
        router.get(path)(lambda: FileResponse(_FOLDER / name, headers=_HEADERS, media_type=kind))

    for path, name in FILES.items():
        add(path, name)
    return router
