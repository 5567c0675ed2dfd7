"""The peers' end of `rig.Peer`."""

import json
import sys
from collections.abc import Callable
from typing import Any


def serve(*functions: Callable[..., Any]) -> None:
    by_name = {function.__name__: function for function in functions}
    for line in sys.stdin:
        name, arguments = json.loads(line)
        print("answer", json.dumps(by_name[name](**arguments)), flush=True)
