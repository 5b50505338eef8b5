"""Upgrades of the state of earlier saved-fit formats."""

import json
import re
from typing import Any

from heldout.fitted.saving.codec import DISCARDED_FIELD
from heldout.state import get_package_name


def parse_state(state: bytes, format_version: int) -> Any:
    """Return the JSON data of a file's state, in the current format."""
    return json.loads(state, object_hook=_upgrade_format_1 if format_version == 1 else None)


def _upgrade_format_1(data: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored class names. Each of heldout's tags is that name in snake case."""
    match data:
        case {"class": "heldout.guard.linkage:PersonProfiles", "state": dict(state)}:
            return {"tuple": list(state.values())}
        case {"class": str(name), "state": dict(state)}:
            if (package := get_package_name(name)) in ("heldout", "heldout_plugins"):
                tag = re.sub(r"(?<=.)(?=[A-Z])", "_", name.partition(":")[2].lstrip("_")).lower()
                if tag == "fingerprints":
                    state = {DISCARDED_FIELD if k == "profiles" else k: v for k, v in state.items()}
                return {"class": f"{package}:{tag}", "state": state}
    return data
