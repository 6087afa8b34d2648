"""Whether a long-lived process leaks."""

import statistics
from typing import NamedTuple

from processes import descriptor_count, private_megabytes

# Calls come and go even between faults, and malloc's arenas take time to fill.
SPARE_DESCRIPTORS = 8
SPARE_MEMORY = 1.25
SPARE_MEGABYTES = 16


class Reading(NamedTuple):
    megabytes: float
    descriptors: float


class Gauge:
    def __init__(self, pid):
        self.pid = pid
        self.readings = []
        self.limit = None

    def read(self):
        self.readings.append(Reading(private_megabytes(self.pid), descriptor_count(self.pid)))

    def set_limit(self):
        """By the most that it has taken so far."""
        peak = Reading(*map(max, zip(*self.readings, strict=True)))
        self.limit = Reading(
            peak.megabytes * SPARE_MEMORY + SPARE_MEGABYTES, peak.descriptors + SPARE_DESCRIPTORS
        )

    def is_within_limit(self):
        return all(now <= most for now, most in zip(self.readings[-1], self.limit, strict=True))

    def history(self, spans):
        """The medians of so many equal spans of its life."""
        length = len(self.readings) // spans
        parts = (self.readings[n * length : (n + 1) * length] for n in range(spans))
        return [Reading(*map(statistics.median, zip(*part, strict=True))) for part in parts if part]
