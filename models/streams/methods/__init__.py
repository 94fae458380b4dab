"""The ways in which a stream learns."""

from ...classifier.bundle import Bundle
from ...schemas.stream_settings import StreamSettings
from ..labels import Lessons
from .contract import Method
from .refit import Refit
from .retrain_heads import HeadsStudent
from .retraining import Retraining


def new_method(bundle: Bundle, settings: StreamSettings, lessons: Lessons, device: str) -> Method | None:
    match settings.method:
        case "frozen":
            return None
        case "refit":
            return Refit(bundle, settings, lessons)
        case "retrain-heads":
            return Retraining(bundle, settings, lessons, HeadsStudent(bundle.heads))
        case "retrain-all":
            from .retrain_all import NetworkStudent  # the one method that needs torch

            return Retraining(bundle, settings, lessons, NetworkStudent(bundle, device))
