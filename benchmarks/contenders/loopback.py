"""The settings that every benchmark makes before it imports Ray."""

import os
from pathlib import Path


def keep_ray_on_loopback(home: str) -> None:
    """Left alone, a Ray head asks cloud metadata addresses where it runs, and reports home."""
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    os.environ.update(
        HOME=home,
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
