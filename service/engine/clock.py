"""The time by which things expire. What has expired cannot be brought back, so it doubts the system's clock."""

import logging
import time

DOUBT_SECONDS = 86_400  # a jump that is longer than this is believed once it has lasted this long

logger = logging.getLogger("acclimate")


class DoubtingClock:
    def __init__(self, last_known: float | None) -> None:
        """From the time of the store's last event, so that a wrong clock at the start is doubted too."""
        self._believed_at = time.monotonic()
        self._offset = (last_known or time.time()) - self._believed_at
        self._doubting = False

    def now(self) -> float:
        wall, ticks = time.time(), time.monotonic()
        jump = wall - ticks - self._offset
        doubting = abs(jump) > DOUBT_SECONDS and ticks < self._believed_at + DOUBT_SECONDS
        if not doubting:
            self._offset, self._believed_at = wall - ticks, ticks
        elif jump > 0 and not self._doubting:
            logger.warning("The clock has moved on by %.0f days. Retention will believe it in a day", jump / 86_400)
        self._doubting = doubting
        return min(wall, ticks + self._offset)
