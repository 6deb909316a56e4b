"""The library's public names: those in namespace ucxx, outside ucxx::impl."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from checks import ROOT
from installation import HEADERS

PUBLIC_NAMESPACE = re.compile(
    r"^namespace (ucxx::(?:inline v1|device)\b(?![\w:]*impl)[\w: ]*?) \{$(.*?)^\}  // namespace \1$",
    re.MULTILINE | re.DOTALL)
INNER_NAMESPACE = re.compile(r"^(namespace (\w+) \{)$(.*?)^\}  // namespace \2$", re.MULTILINE | re.DOTALL)
# clang-format starts each declaration of a namespace in the first column.
TYPE_NAME = re.compile(r"^(?:class|struct|enum(?: class)?|concept|using|namespace) (?:\[\[\w+\]\] |UCXX_\w+ )?(\w+)",
                       re.MULTILINE)
VALUE_NAME = re.compile(r"^(?!class|struct|enum|concept|using|namespace|template|static_assert)[\w\[][^(={\n]* (\w+)"
                        r"(?:\(|\{| =)", re.MULTILINE)
NOT_CODE = re.compile(r'//.*|/\*[\s\S]*?\*/|^#include.*|"(?:\\.|[^"\\\n])*"', re.MULTILINE)


@dataclass(frozen=True)
class Name:
    scope: str  # The innermost namespace that a user writes.
    word: str


def declared_in(scope: str, body: str) -> Iterator[Name]:
    for _, inner, text in INNER_NAMESPACE.findall(body):
        yield from declared_in(inner, text)
    own = INNER_NAMESPACE.sub(r"\1", body)
    yield from (Name(scope, word) for word in TYPE_NAME.findall(own) + VALUE_NAME.findall(own))


def public_names() -> dict[Name, str]:
    """Each with a header that declares it."""
    names = {name: header for header in HEADERS
             for path, body in PUBLIC_NAMESPACE.findall((ROOT / "include" / header).read_text("utf-8"))
             for name in declared_in(path.replace("::inline v1", "").split("::")[-1], body)}
    known = {Name("ucxx", "wait_all"), Name("ucxx", "any_tag"), Name("device", "level"), Name("pack_flag", "all")}
    assert known <= names.keys(), "the search for public names misses some"
    return names


def names_used_by(source: str) -> set[Name]:
    """Many are also everyday words, so a bare one counts only in a file that opens its namespace."""
    code = NOT_CODE.sub("", source)
    opened = re.findall(r"\busing namespace (?:\w+::)*(\w+);", code)
    bare = set(re.findall(r"(?<![\w.:])(?<!->)\w+", code))
    return ({Name(*pair) for pair in re.findall(r"\b(\w+)::(?=(\w+))", code)}
            | {Name(scope, word) for scope in opened for word in bare})
