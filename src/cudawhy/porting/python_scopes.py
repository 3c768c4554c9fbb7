"""Where Python binds a name, and which of those bindings a use of it can see."""

from collections.abc import Iterable

from cudawhy.porting.syntax import Node, ancestors, field, kind, parts

COMPREHENSIONS = ("list_comprehension", "set_comprehension", "dictionary_comprehension", "generator_expression")
_WITH_A_BODY = ("function_definition", "lambda", "class_definition")
_GROUPS = ("pattern_list", "tuple_pattern", "list_pattern", "tuple", "list", "expression_list")
_STARRED = ("list_splat_pattern", "dictionary_splat_pattern", "splat_pattern")
_PARAMETERS = ("parameters", "lambda_parameters", "typed_parameter")
_TARGET_FIELDS = {
    **dict.fromkeys(("assignment", "augmented_assignment", "for_statement", "for_in_clause"), "left"),
    **dict.fromkeys(("function_definition", "class_definition", "named_expression"), "name"),
    **dict.fromkeys(("default_parameter", "typed_default_parameter"), "name"),
}


def binder_of(node: Node) -> Node | None:
    """What assigns to, defines or deletes this name, attribute or element. Imports are not covered."""
    while (parent := node.parent) and parent.type in (*_GROUPS, *_STARRED, "parenthesized_expression"):
        node = parent
    if parent is None:
        return None
    if parent.type in _TARGET_FIELDS:
        return parent if field(parent, _TARGET_FIELDS[parent.type]) == node else None
    if parent.type in ("except_clause", "as_pattern"):  # Python 2's `except A, name`, and a case's `as name`
        return parent if node != parts(parent)[0] else None
    captures = parent.type == "dotted_name" and kind(parent.parent) == "case_pattern" and len(parts(parent)) == 1
    binds = parent.type in (*_PARAMETERS, "as_pattern_target", "delete_statement", "case_pattern")
    return parent if binds or captures else None


def is_variable(name: Node) -> bool:
    """And not an attribute, a keyword or a part of an import."""
    parent = name.parent
    if kind(parent) in ("dotted_name", "aliased_import"):
        return binder_of(name) is not None
    return name != field(parent, "name" if kind(parent) == "keyword_argument" else "attribute")


def _holds(outer: Node | None, node: Node) -> bool:
    return outer is not None and outer.start_byte <= node.start_byte < outer.end_byte


def scopes_of(node: Node) -> list[Node]:
    """Those in which a name at this place is looked up, from the nearest to the module."""
    binder = kind(binder_of(node))
    found: list[Node] = []
    for one in ancestors(node):
        if one.type in COMPREHENSIONS:
            first = next((part for part in parts(one) if part.type == "for_in_clause"), None)
            within = binder != "named_expression" and not _holds(field(first, "right"), node)
        elif one.type in _WITH_A_BODY:
            within = _holds(field(one, "body"), node) or ("parameter" in binder and not found)
        else:
            within = one.parent is None
        if within and not (found and one.type == "class_definition"):
            found.append(one)
    return found or [node]


class Variables:
    """All the variables of one name in a file."""

    def __init__(self, mentions: Iterable[Node], imports: Iterable[Node]) -> None:
        self.mentions = list(filter(is_variable, mentions))
        declared = {scopes_of(one)[0]: kind(one.parent) for one in self.mentions if _declares(one)}
        self._global = {scope for scope, how in declared.items() if how == "global_statement"}
        bindings = [*filter(binder_of, self.mentions), *imports]
        self._local = {scopes_of(one)[0] for one in bindings} - declared.keys()
        self._bindings: dict[Node, list[Node]] = {}
        for one in bindings:
            self._bindings.setdefault(self.home(one), []).append(one)

    def home(self, use: Node) -> Node:
        scopes = scopes_of(use)
        nearest = next((one for one in scopes if one in self._local or one in self._global), None)
        return nearest if nearest in self._local and nearest else scopes[-1]

    def bindings(self, use: Node) -> list[Node]:
        return self._bindings.get(self.home(use), []) if self._bindings else []


def _declares(name: Node) -> bool:
    return kind(name.parent) in ("global_statement", "nonlocal_statement")
