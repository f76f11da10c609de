"""Refuses a user's component with a member that was meant as a hook, and that nothing would use."""

import difflib
import functools
import inspect
import sys
import types
from collections.abc import Iterator

from fedopt.errors import InputError
from fedopt.registry import is_built_in


def _names_in(member: object) -> Iterator[str]:
    """Those that a function's or class's code mentions."""
    if isinstance(member, types.CodeType):
        yield from member.co_names
        for constant in member.co_consts:
            yield from [constant] if isinstance(constant, str) else _names_in(constant)
    elif isinstance(member, type):
        for inner in vars(member).values():
            yield from () if isinstance(inner, type) else _names_in(inner)
    else:
        for wrapped in ("__code__", "__func__", "fget", "func"):
            if isinstance(member, _CALLABLES) and hasattr(member, wrapped):
                yield from _names_in(getattr(member, wrapped))


_CALLABLES = (types.FunctionType, classmethod, staticmethod, property, functools.cached_property)


def _is_like_a_hook(member: object) -> bool:
    """Only fedopt has a client or a server to call it with."""
    if not inspect.isfunction(member):
        return False
    return list(inspect.signature(member).parameters)[1:2] in (["client"], ["server"])


@functools.lru_cache(256)
def check(cls: type) -> None:
    own = [
        base
        for base in cls.__mro__
        if not is_built_in(base) and base.__module__ not in ("abc", "builtins")
    ]
    ours = {name for base in cls.__mro__ if base not in own for name in vars(base)}
    hooks = sorted(name for name in ours if not name.startswith("_"))
    taken = ours | set(getattr(cls, "__dataclass_fields__", ()))
    modules = [vars(sys.modules[b.__module__]) for b in own if b.__module__ in sys.modules]
    neighbours = [
        member
        for module in modules
        for member in module.values()
        if isinstance(member, type | types.FunctionType) and member.__module__ == module["__name__"]
    ]
    used = {name for member in (*own, *neighbours) for name in _names_in(member)}
    for base in own:
        for name, member in vars(base).items():
            if name.startswith("_") or name in taken or name in used:
                continue
            nearest = difflib.get_close_matches(name, hooks, 1, 0.8)
            if nearest or _is_like_a_hook(member):
                methods = [hook for hook in hooks if _is_like_a_hook(getattr(cls, hook))]
                hint = (
                    f"Did you mean `{nearest[0]}`?"
                    if nearest
                    else f"The hooks are {', '.join(methods)}."
                )
                raise InputError(
                    f"{cls.__name__} has `{name}`, which neither fedopt nor its own code uses. "
                    f"{hint} If it is your own helper, call it `_{name}`."
                )
