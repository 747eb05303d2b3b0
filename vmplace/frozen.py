"""`@frozen`: a frozen dataclass that costs little to define, for the types that every plan loads.

`@dataclass(frozen=True)` compiles six methods for each class at every start, which would be a
quarter of the time of a small plan. Here `dataclass` only collects the fields, and the methods are
closures. `fields`, `replace` and type checkers treat the result as any other dataclass.
"""

from collections.abc import Callable, Sequence
from dataclasses import MISSING, Field, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

_Class = TypeVar("_Class", bound=type)


def _frozen(cls: Any) -> Any:
    declared = fields(dataclass(init=False, repr=False, eq=False)(cls))
    names = [f.name for f in declared if f.compare]
    compared = attrgetter(*names)

    def equals(self: object, other: object) -> Any:
        return compared(self) == compared(other) if type(self) is type(other) else NotImplemented

    cls.__init__, cls.__eq__, cls.__repr__ = _initialiser(cls, declared), equals, _describe
    cls.__setattr__ = cls.__delattr__ = _refuse_change
    if "__hash__" not in vars(cls):
        cls.__hash__ = lambda self: hash(compared(self))
    return cls


def _initialiser(cls: type, declared: Sequence[Field[Any]]) -> Callable[..., None]:
    defaults = {f.name: f.default for f in declared}
    required = [f.name for f in declared if f.default is f.default_factory is MISSING]
    factories = {f.name: f.default_factory for f in declared if f.default_factory is not MISSING}
    check = getattr(cls, "__post_init__", None)

    def initialise(self: object, /, *in_order: object, **given: object) -> None:
        count = len(in_order) + len(given)
        given.update(zip(defaults, in_order, strict=False))
        values = defaults | given
        if len(given) < count or len(values) > len(defaults):
            raise TypeError(f"{cls.__name__} takes each of these once: {', '.join(defaults)}")
        for name in required:
            if name not in given:
                raise TypeError(f"{cls.__name__} needs a value for {name}")
        for name, make in factories.items():
            if name not in given:
                values[name] = make()
        object.__setattr__(self, "__dict__", values)
        if check:
            check(self)

    return initialise


def _describe(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _refuse_change(self: object, name: str, *_: object) -> NoReturn:
    raise FrozenInstanceError(f"cannot change field {name!r}")


if TYPE_CHECKING:  # Python 3.10 has no dataclass_transform
    from typing_extensions import dataclass_transform

    @dataclass_transform(frozen_default=True, field_specifiers=(field,))
    def frozen(cls: _Class) -> _Class:
        """Make a class a frozen dataclass."""

else:
    frozen = _frozen
