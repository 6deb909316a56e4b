"""Includes point one way: base < address < transport < proto < the top level < device and bootstrap."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import PurePosixPath

from checks import ROOT, run_checks
from includes import included_by

HEIGHTS = {"base": 0, "address": 1, "transport": 2, "proto": 3, "top": 4, "device": 5, "bootstrap": 5}
# Within proto/. Whatever is not named here is a protocol.
PROTOCOL = 2
PROTO_HEIGHTS = (dict.fromkeys(("select", "settings", "match"), 0) | dict.fromkeys(("core", "types", "wire"), 1)
                 | dict.fromkeys(("rails", "offload", "calls", "ucx", "device"), 3) | {"protocol_list": 4})
UMBRELLA = "ucxx/ucxx.hpp"
# cuda.hpp has no code. It brings the protocols for device memory, which no other program should have to compile.
BUNDLED = ("ucxx/transport/cuda.hpp", "ucxx/proto/device/equip.hpp")

# Says whether a header (the first argument) may include another.
Rule = Callable[[str, str], bool]


def layer(header: str) -> str:
    """A folder that is not a layer of its own belongs to the top level."""
    folder = header.split("/")[1]
    return folder if folder in HEIGHTS else "top"


def transport(header: str) -> str:
    """The transport that transport/NAME.hpp or transport/NAME/* is part of. Other headers there are shared."""
    if not header.startswith("ucxx/transport/"):
        return ""
    name = PurePosixPath(header.split("/")[2]).stem
    named = name in ("self", "shm", "tcp", "verbs", "cuda") or (ROOT / "include/ucxx/transport" / name).is_dir()
    return name if named else ""


def points_down(header: str, included: str) -> bool:
    if header == UMBRELLA or (header, included) == BUNDLED or not included.startswith("ucxx/"):
        return True
    return layer(header) == layer(included) or HEIGHTS[layer(included)] < HEIGHTS[layer(header)]


def points_down_in_proto(header: str, included: str) -> bool:
    if not header.startswith("ucxx/proto/") or not included.startswith("ucxx/proto/"):
        return True
    own, other = (PROTO_HEIGHTS.get(PurePosixPath(name.split("/")[2]).stem, PROTOCOL) for name in (header, included))
    return other <= own


def keeps_transports_apart(header: str, included: str) -> bool:
    return layer(header) != "transport" or transport(included) in ("", transport(header))


def names_no_transport(header: str, included: str) -> bool:
    return header == UMBRELLA or layer(header) not in ("proto", "top") or not transport(included)


def avoids_the_os(header: str, included: str) -> bool:
    return layer(header) != "address" or not (included.endswith(".h") or included == "ucxx/base/descriptor.hpp")


def is_for_asio(header: str) -> bool:
    return header == "ucxx/asio.hpp" or transport(header) == "tcp"


def confines_boost(header: str, included: str) -> bool:
    """Nor may it arrive through another header: it takes seconds to compile, and users need not have it."""
    return is_for_asio(header) or not (included.startswith("boost/") or is_for_asio(included))


def uses_the_full_path(_header: str, included: str) -> bool:
    """The other rules could not follow a quoted or relative include."""
    return not included.startswith('"') and ".." not in included


# Each rule comes with an include that it must refuse, so that one which stopped matching would not pass.
RULES: dict[str, tuple[Rule, str, str]] = {
    "a layer includes only those below it": (points_down, "ucxx/proto/a.hpp", "ucxx/config.hpp"),
    "so does a layer within proto/": (points_down_in_proto, "ucxx/proto/core/a.hpp", "ucxx/proto/tagged/service.hpp"),
    "no transport includes another": (keeps_transports_apart, "ucxx/transport/shm/a.hpp", "ucxx/transport/self.hpp"),
    "protocols and the top level name no transport": (names_no_transport, "ucxx/a.hpp", "ucxx/transport/shm.hpp"),
    "the address codec includes nothing of the OS": (avoids_the_os, "ucxx/address/a.hpp", "unistd.h"),
    "only the TCP transport and asio.hpp include Boost": (confines_boost, "ucxx/a.hpp", "boost/asio.hpp"),
    "includes give the full path in angle brackets": (uses_the_full_path, "ucxx/a.hpp", '"b.hpp'),
}


def violations(rule: Rule, *refused: str) -> str:
    if rule(*refused):
        return "the rule lets {} include {}".format(*refused)
    found = []
    for path in sorted((ROOT / "include/ucxx").rglob("*.hpp")):
        header = path.relative_to(ROOT / "include").as_posix()
        found += [f"{header} includes {name}" for name in included_by(header) if not rule(header, name)]
    return "\n".join(found)


if __name__ == "__main__":
    sys.exit(run_checks({name: partial(violations, *rule) for name, rule in RULES.items()}))
