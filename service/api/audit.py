"""The log of who changed how a server answers."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from fastapi import Request

from .guard import caller_of

T = TypeVar("T")

logger = logging.getLogger("acclimate")


async def audited(
    change: Awaitable[T], request: Request, subject: str, action: str, facts: Callable[[T], dict[str, Any]]
) -> T:
    """It is logged even if the caller leaves before the reply."""

    async def then_logged() -> T:
        result = await change
        fields = {"caller": caller_of(request).name} | facts(result)
        in_words = json.dumps(fields, ensure_ascii=False)
        logger.info("%s %s: %s", subject, action, in_words, extra={"fields": {"action": action} | fields})
        return result

    return await asyncio.shield(then_logged())
