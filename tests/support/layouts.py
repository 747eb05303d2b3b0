"""The fields of a record, as its stored layout names them, and the values that a document lost."""

import dataclasses


def stored_fields(kind, layout):
    """Each field with its dataclass. A part that the layout stores flat gives its own fields."""
    parts = {name.rpartition(".")[0] for name in layout.fields.values()} if layout else ()
    found = {}
    for field in dataclasses.fields(kind):
        if field.name in parts:
            inner = dataclasses.fields(field.type)
            found |= {f"{field.name}.{member.name}": (field.type, member) for member in inner}
        else:
            found[field.name] = kind, field
    return found


def lost(old, new, path=""):
    """The values of an old JSON document that a new one lacks or has changed. It may have more."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [p for key in old for p in lost(old[key], new.get(key, ...), f"{path}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [p for i, item in enumerate(old) for p in lost(item, new[i], f"{path}[{i}]")]
    return [] if old == new else [path]
