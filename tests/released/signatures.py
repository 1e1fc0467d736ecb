"""Functions and classes as plain data, to compare with what a release offered."""

import inspect


def parameters(function):
    """Each parameter's name, kind and default. A default of None here means that it is required."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def accepts(function, released):
    """Whether every call that fitted the `released` parameters fits `function`, with the same meaning."""
    now = parameters(function)
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(released):
        if name not in by_name:
            return False
        new_place, new_kind, new_default = by_name.pop(name)
        if kind != "KEYWORD_ONLY" and (new_place, new_kind) != (place, kind):
            return False
        if default is not None and new_default != default:
            return False
    return all(default is not None or kind.startswith("VAR_") for _, kind, default in by_name.values())
