"""The fields of a record, as its stored layout names them."""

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
